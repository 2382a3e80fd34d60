"""Provider `ssh`: hosts that the user already has."""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from gpuyard.agent.wake import START_S
from gpuyard.errors import HostError, Refused, Unreachable
from gpuyard.node import hardware
from gpuyard.plan.offer import Offer
from gpuyard.pools.heartbeats import Hardware
from gpuyard.pools.settings import Settings, publish_settings
from gpuyard.providers.agent_upload import publish_agent
from gpuyard.providers.base import Check, Machine, Warn
from gpuyard.providers.key_files import key_files
from gpuyard.providers.stranded import warn_of_stranded
from gpuyard.remote.connection import Connection
from gpuyard.remote.dialer import Dialer
from gpuyard.remote.link import CALL_S, Link
from gpuyard.remote.route import find_route
from gpuyard.remote.share import LinkShare
from gpuyard.share import layout
from gpuyard.share.records import from_data
from gpuyard.share.secrets import ShareSecrets
from gpuyard.spec.problems import suggest
from gpuyard.spec.project import Target
from gpuyard.spec.ssh import Host, SshAccess, SshPool

DEFAULT_SHARE = "~/.local/share/gpuyard/share"
IDLE_S = 600.0
_REST_S = 60.0  # a host that failed is left alone for this long, since each try can hold the client up


class SshPoolClient:
    def __init__(self, target: Target, name: str, pool: SshPool, access: SshAccess, warn: Warn) -> None:
        self.name = name
        self._pool = pool
        self._warn = warn
        root = target.project.root if target.project else Path.cwd()
        identity, known_hosts = key_files(root, access.identity, access.known_hosts)
        share, share_seen = pool.share or DEFAULT_SHARE, threading.Event()
        self._links: dict[str, Link] = {}
        for host in pool.hosts:
            dialer = Dialer(functools.partial(find_route, host, identity, known_hosts), access.client, warn)
            self._links[Host.parse(host).node] = Link(dialer, share, len(pool.hosts) == 1, pool.python, share_seen)
        self._has_deployed = False
        self._failures: dict[str, tuple[HostError, float]] = {}
        self._share = LinkShare(list(self._links.values()), warn)
        self.share_id = f"{pool.hosts[0]}:{share}"
        self.secrets = ShareSecrets(self._share)

    @functools.cached_property
    def share(self) -> LinkShare:
        """On a host that has lost its mount the share looks new, and nothing must be written there."""
        if len(self._links) > 1 and not self._share.names(layout.AGENTS):
            agents = self._on_all(lambda _, link: link.call("names", layout.AGENTS))
            self._share.prefer([self._links[node] for node in agents if agents[node]])
        return self._share

    def connect_ahead(self) -> None:
        first, *others = self._links.values()
        first.open_ahead(*others)

    def offer(self) -> Offer:
        found = self._hardware
        if not found:
            raise next(iter(self._failures.values()))[0]
        faults = [error.message for error, _ in self._failures.values()]
        faults += [f"{node} is unusable: {one.problem}" for node, one in found.items() if one.problem]
        per_node = [one.resources(node, usable_only=False) for node, one in found.items() if not one.problem]
        return Offer(self.name, self._pool.runtime, per_node, faults=faults)

    def machines(self) -> list[Machine]:
        return [
            Machine(node, self._hardware[node])
            if node in self._hardware
            else Machine(node, state="unreachable", detail=self._failures[node][0].message)
            for node in self._links
        ]

    def checks(self) -> Iterator[Check]:
        from gpuyard.node.examine import HostFacts
        from gpuyard.providers.checks import host_checks, sharing_check

        request = ("examine", self._pool.scratch, self._pool.runtime == "docker")
        answers = self._on_all(lambda _, link: link.call(*request, timeout_s=5 * hardware.DEADLINE_S + CALL_S))
        for node in self._links:
            if node in answers:
                yield Check(f"{node}: SSH", "ok", f"It lets you in. The client is {self._links[node].dialer.choice}.")
                yield from host_checks(node, from_data(HostFacts, answers[node]), self._pool, gpus_matter=True)
            else:
                error = self._failures[node][0]
                yield Check(f"{node}: SSH", "failed", " ".join([error.message, *error.evidence]), error.next_step)
        if len(answers) > 1:
            yield sharing_check({node: LinkShare([self._links[node]], self._warn) for node in answers})

    def open_share(self, name: str) -> LinkShare:
        return self.share

    def deploy(self) -> None:
        publish_agent(self.share, self._warn, trust_name=True)  # a host that must start it checks it
        settings = Settings(list(self._links), IDLE_S, self._pool.interface, share_gpus=self._pool.share_gpus)
        publish_settings(self.share, self.name, settings, lambda: warn_of_stranded(self, self._warn))
        self._has_deployed = True

    def wake(self) -> None:
        known = set(self._failures)

        def wake(node: str, link: Link) -> Any:
            return link.call("wake", self.name, node, self._pool.scratch, timeout_s=START_S + CALL_S)

        woken = self._on_all(wake)
        refusing = [
            node for node in self._failures.keys() - known if not isinstance(self._failures[node][0], Unreachable)
        ]
        if refusing and self._has_deployed and publish_agent(self.share, self._warn):
            self._failures = {node: failure for node, failure in self._failures.items() if node not in refusing}
            woken = self._on_all(wake)
        if not woken:
            error = next(iter(self._failures.values()))[0]
            self._failures.clear()
            raise error
        for node in self._failures.keys() - known:
            self._warn(str(self._failures[node][0]))

    def grow(self) -> str:
        return ""  # the pool has a fixed size

    def connect(self, node: str) -> Connection:
        if node not in self._links:
            raise Refused(f"The pool {self.name} has no node `{node}`.", next_step=suggest(node, self._links))
        return self._links[node].dialer.connect()

    def close(self) -> None:
        for link in self._links.values():
            link.close()

    @functools.cached_property
    def _hardware(self) -> dict[str, Hardware]:
        answers = self._on_all(lambda _, link: link.call("probe", timeout_s=2 * hardware.DEADLINE_S + CALL_S))
        return {node: from_data(Hardware, answer).sharing(self._pool.share_gpus) for node, answer in answers.items()}

    def _on_all(self, call: Callable[[str, Link], Any]) -> dict[str, Any]:
        """The answers of the hosts that gave one. The other hosts' errors are kept in `_failures`."""
        now = time.monotonic()
        resting = {node for node, (_, at) in self._failures.items() if now - at < _REST_S}
        with ThreadPoolExecutor(len(self._links)) as threads:
            calls = {
                node: threads.submit(call, node, link) for node, link in self._links.items() if node not in resting
            }
            try:
                wait(calls.values())
            except KeyboardInterrupt:
                self.close()  # or each host that has yet to prompt would do so first
                raise
        answers = {}
        for node, future in calls.items():
            try:
                answers[node] = future.result()
                self._failures.pop(node, None)
            except HostError as error:
                self._failures[node] = error, time.monotonic()
        self._share.prefer([self._links[node] for node in answers])
        return answers
