"""SSH to a pool's nodes. A host key is taken from the VM's serial console, and pinned to the VM's id."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuyard.errors import HostError, Refused, Unreachable
from gpuyard.providers.azure.config import PoolConfig
from gpuyard.providers.azure.scaling.scale_set import ScaleSet
from gpuyard.providers.azure.scaling.values import Instance
from gpuyard.providers.data_folder import data_folder
from gpuyard.providers.key_files import key_files
from gpuyard.remote.connection import Connection
from gpuyard.remote.dialer import Dialer
from gpuyard.remote.link import Link
from gpuyard.remote.route import Route, find_route
from gpuyard.spec.azure import node_paths
from gpuyard.spec.problems import suggest

_FRESH_S = 10.0


class NodeSsh:
    def __init__(self, pool: PoolConfig, scale_set: ScaleSet) -> None:
        self._pool = pool
        self._set = scale_set
        self._pins = data_folder() / "azure" / "host-keys" / pool.names.scale_set(pool.name)
        self._lock = threading.Lock()
        self._links: list[Link] = []
        self._listing_lock = threading.Lock()
        self._listing: tuple[float, dict[str, Instance], dict[str, str]] | None = None

    def connect(self, node: str, announce: Callable[[str], None]) -> Connection:
        instances, addresses = self._look()
        if node not in instances:
            raise Refused(f"The pool {self._pool.name} has no node `{node}`.", next_step=suggest(node, instances))
        try:
            return self._dialer(instances[node], addresses, announce).connect()
        except Unreachable as error:
            step = "The stack's `ssh.allow` must hold your address: `gpuyard doctor` checks that."
            raise Unreachable(error.message, evidence=error.evidence, next_step=step) from error

    def open_links(self, nodes: Sequence[str]) -> None:
        """To those of the nodes that let us in. Nothing depends on it, so a failure is no news."""
        with contextlib.suppress(HostError, Refused):
            instances, addresses = self._look()
            up = [one for one in instances.values() if one.node in nodes and one.power == "running"]
            # Daemons, so that a client need not outwait a firewall before it exits.
            threads = [threading.Thread(target=self._open, args=(one, addresses), daemon=True) for one in up]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Link | None]:
        """An open link, if there is one. One that fails is not lent again."""
        with self._lock:
            link = self._links.pop(0) if self._links else None
        yield link
        if link:
            with self._lock:
                self._links.insert(0, link)

    def ring(self) -> None:
        def ring(link: Link) -> bool:
            with contextlib.suppress(HostError):
                link.call("ring", node_paths.HOME, timeout_s=3)
                return True
            return False

        with self._lock, ThreadPoolExecutor(16) as threads:
            answers = list(threads.map(ring, self._links))
            self._links = [link for link, answered in zip(self._links, answers, strict=True) if answered]

    def close(self) -> None:
        with self._lock:
            while self._links:
                self._links.pop().close()

    def _look(self) -> tuple[dict[str, Instance], dict[str, str]]:
        """One look serves all the connections that are made together."""
        with self._listing_lock:
            if self._listing is None or time.monotonic() - self._listing[0] > _FRESH_S:
                instances = {one.node: one for one in self._set.instances()}
                self._listing = time.monotonic(), instances, self._set.addresses() if instances else {}
            return self._listing[1:]

    def _open(self, instance: Instance, addresses: dict[str, str]) -> None:
        with contextlib.suppress(HostError, Refused):
            link = Link(self._dialer(instance, addresses, announce=None), node_paths.SHARE)
            link.call("missing", [])
            with self._lock:
                self._links.append(link)

    def _dialer(self, instance: Instance, addresses: dict[str, str], announce: Callable[[str], None] | None) -> Dialer:
        return Dialer(lambda: self._route(instance, addresses), self._pool.stack.ssh.client, announce)

    def _route(self, instance: Instance, addresses: dict[str, str]) -> Route:
        if instance.id not in addresses:
            raise HostError(f"{instance.node} has no address yet.", next_step="Try again in a minute.")
        ssh = self._pool.stack.ssh
        identity, known_hosts = key_files(self._pool.project_root, ssh.identity, ssh.known_hosts)
        route = find_route(f"{ssh.user}@{addresses[instance.id]}", identity, known_hosts, ssh.jump)
        return route.pinned(instance.node, str(self._pin(instance)), instance.vm_id)

    def _pin(self, instance: Instance) -> Path:
        """Azure gives an address and an instance's number to the next VM, but never its id."""
        pin = self._pins / instance.vm_id
        if not pin.exists():
            if not (keys := self._set.console(instance).host_keys):
                raise HostError(
                    f"The console of {instance.node} shows no host key yet.", next_step="Try again in a minute."
                )
            self._pins.mkdir(parents=True, exist_ok=True)
            staged = pin.with_suffix(f".{os.urandom(4).hex()}")
            staged.write_text("".join(f"{instance.vm_id} {key}\n" for key in keys))
            staged.replace(pin)
        return pin
