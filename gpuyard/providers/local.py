"""Provider `local`: the same agent and share as anywhere, on this host.

Its methods import what they need, since `status` and `runs` mostly need the share alone.
"""

import functools
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpuyard.plan.offer import Offer
from gpuyard.pools.heartbeats import Hardware
from gpuyard.pools.settings import Settings, publish_settings
from gpuyard.providers.agent_upload import publish_agent
from gpuyard.providers.base import Check, Machine, Warn
from gpuyard.providers.data_folder import data_folder
from gpuyard.providers.stranded import warn_of_stranded
from gpuyard.providers.visible_gpus import VARIABLE, visible
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare
from gpuyard.share.secrets import ShareSecrets
from gpuyard.spec.local import LocalPool
from gpuyard.spec.project import DEFAULT_STACK, Target

IDLE_S = 60.0  # nothing stays running on a laptop for longer
_NO_PROJECT = "no-project"

# An agent outlives the shell that started it and serves later ones, so it takes along only how the host is set up.
_KEPT = {"HOME", "USER", "LOGNAME", "PATH", "SHELL", "LANG", "TZ", "TMPDIR"}
_KEPT |= {"LD_LIBRARY_PATH", "JAVA_HOME", "CUDA_HOME"}
_KEPT |= {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"}
_KEPT |= {f"DOCKER_{name}" for name in ("HOST", "CONTEXT", "CONFIG", "CERT_PATH", "TLS_VERIFY", "API_VERSION")}


def has_runs_outside_projects() -> bool:
    return any((_stack_folder(_NO_PROJECT, DEFAULT_STACK) / "share" / layout.RUNS).glob("*"))


def _stack_folder(project: str, stack: str) -> Path:
    return data_folder() / "local" / project / stack


class LocalPoolClient:
    def __init__(self, target: Target, name: str, pool: LocalPool, warn: Warn) -> None:
        self.name = name
        self._pool = pool
        self._warn = warn
        self._root = _stack_folder(target.project.name if target.project else _NO_PROJECT, target.name)
        self._nodes = ["local"] if pool.nodes == 1 else [f"local-{index}" for index in range(pool.nodes)]
        self.share = DiskShare(self._root / "share")
        self.share_id = str(self.share.root)
        self.secrets = ShareSecrets(self.share)

    def connect_ahead(self) -> None:
        """Its offer needs none."""

    def offer(self) -> Offer:
        machines, allowed = self.machines(), self._allowed_gpus
        if allowed is not None:
            machines = [_with_only(allowed, machine) for machine in machines]
        return Offer(
            self.name,
            self._pool.runtime,
            [machine.hardware.resources(machine.name, usable_only=False) for machine in machines],
            simulated=machines[0].simulated,
            simulated_gpus=bool(self._settings.simulated_gpus),
            allowed_gpus=allowed,
            host_path=os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)]),
        )

    def machines(self) -> list[Machine]:
        from gpuyard.node import hardware

        each, pretended = self._settings.gpus_per_node or 0, self._settings.simulated_gpus
        return [
            Machine(
                name,
                replace(self._host, gpus=self._host.gpus[index * each : (index + 1) * each])
                if pretended is None
                else hardware.simulate(pretended),
                simulated=bool(pretended) or len(self._nodes) > 1,
            )
            for index, name in enumerate(self._nodes)
        ]

    def checks(self) -> Iterator[Check]:
        from gpuyard.node.examine import examine
        from gpuyard.providers.checks import host_checks

        self.open_share("work")
        facts = examine(self.share.root, self._root, self._pool.runtime == "docker")
        yield from host_checks("this host", facts, self._pool, gpus_matter=False)
        if self._settings.simulated_gpus or len(self._nodes) > 1:
            yield Check("simulation", "ok", "Nodes or GPUs that this host lacks are simulated.")

    def open_share(self, name: str) -> DiskShare:
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.share.root.mkdir(exist_ok=True)
        return self.share

    def deploy(self) -> None:
        self.open_share("work")
        publish_agent(self.share, self._warn)
        publish_settings(self.share, self.name, self._settings, lambda: warn_of_stranded(self, self._warn))

    def wake(self) -> None:
        from concurrent.futures import ThreadPoolExecutor

        from gpuyard.agent.wake import wake
        from gpuyard.node.home import NodeConfig

        kept = {name: value for name, value in os.environ.items() if name.upper() in _KEPT or name.startswith("LC_")}

        def wake_node(node: str) -> None:
            home = self._root / "nodes" / self.name / node
            wake(NodeConfig(str(self.share.root), self.name, node, str(home), "127.0.0.1"), kept)

        with ThreadPoolExecutor(len(self._nodes)) as threads:
            list(threads.map(wake_node, self._nodes))

    def grow(self) -> str:
        return ""  # the pool has a fixed size

    def connect(self, node: str) -> None:
        return None

    def close(self) -> None:
        """Nothing is held open."""

    @functools.cached_property
    def _host(self) -> Hardware:
        from gpuyard.node import hardware

        found = hardware.discover().sharing(self._pool.share_gpus)
        if found.problem:
            self._warn(f"This host's GPUs are not used. {found.problem}")
        return found

    @functools.cached_property
    def _settings(self) -> Settings:
        available = len(self._host.gpus) // len(self._nodes)
        wanted = available if self._pool.gpus is None else self._pool.gpus
        if 0 < wanted <= available:
            return Settings(self._nodes, IDLE_S, gpus_per_node=wanted, share_gpus=self._pool.share_gpus)
        return Settings(self._nodes, IDLE_S, simulated_gpus=wanted)

    @functools.cached_property
    def _allowed_gpus(self) -> list[str] | None:
        """The UUIDs of the pool's GPUs that the caller's CUDA would see. None if that is all of them.

        They go into the plan and not to the agent, which serves other shells too.
        """
        value = os.environ.get(VARIABLE)
        if value is None or self._settings.simulated_gpus is not None:
            return None
        named, mistake = visible(value, self._host.gpus)
        if mistake:
            self._warn(
                f"{VARIABLE} has `{mistake}`, which names no GPU of this host. As for CUDA, the list ends there."
            )
        own = [gpu for machine in self.machines() for gpu in machine.hardware.gpus]
        if outside := [str(gpu.index) for gpu in named if gpu not in own]:
            self._warn(
                f"{VARIABLE} names GPU {', '.join(outside)}, which the `nodes` and `gpus` of pool {self.name} leave "
                "out. Without those two fields it has all of this host's GPUs."
            )
        allowed = [gpu.uuid for gpu in own if gpu in named]
        return allowed if len(allowed) < len(own) else None


def _with_only(uuids: list[str], machine: Machine) -> Machine:
    gpus = [gpu for gpu in machine.hardware.gpus if gpu.uuid in uuids]
    return replace(machine, hardware=replace(machine.hardware, gpus=gpus))
