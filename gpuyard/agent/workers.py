"""The agent's side of its node's workers. Each has a supervisor of its own, and outlives the agent."""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from gpuyard.agent.decide import Worker
from gpuyard.agent.inventory import Inventory
from gpuyard.node import leases, network
from gpuyard.node.home import NodeConfig
from gpuyard.node.local_files import is_locked, load, ring, save, try_lock
from gpuyard.pools.settings import Settings
from gpuyard.runs.journal import Held, StoredRun
from gpuyard.runs.liveness import Progress
from gpuyard.share.disk import remove_tree
from gpuyard.worker.folder import Assignment, Orders, Status, WorkerFolder, WorkerKey
from gpuyard.worker.reaping import dispose, reap

UNRESPONSIVE_S = 60.0  # a supervisor updates its status every second
_RESERVE_BYTES = 128 * 1024


class NodeWorkers:
    def __init__(self, config: NodeConfig, bundle: Path) -> None:
        self._config = config
        self._home = config.folder
        self._bundle = bundle
        self._chores: dict[object, threading.Thread] = {}
        self._supervisors: list[subprocess.Popen[bytes]] = []
        self.workers: dict[WorkerKey, Worker] = {}
        for folder in (self._home.workers, self._home.trash):
            folder.mkdir(exist_ok=True)
        for path in list(self._home.trash.iterdir()):
            self._dispose(path)
        self.look()

    def look(self) -> None:
        self._supervisors = [process for process in self._supervisors if process.poll() is None]
        self._chores = {name: thread for name, thread in self._chores.items() if thread.is_alive()}
        found = {key: self._look_at(key) for key in map(WorkerKey.parse, os.listdir(self._home.workers))}
        self.workers = {key: worker for key, worker in found.items() if worker}

    def _look_at(self, key: WorkerKey) -> Worker | None:
        folder, known = self._folder(key), self.workers.get(key)
        alive = is_locked(folder.alive)  # first, so that a status written just before the end is not missed
        if known is None:
            if (assignment := load(Assignment, folder.assignment)) is None:  # half made, so nothing was started
                self.discard(key)
                return None
            blank = Status(Progress(*key), updated=time.monotonic())
            known = Worker(assignment.held, blank, load(Orders, folder.orders) or Orders())
        status = load(Status, folder.status) or known.status
        return replace(known, status=status, supervised=alive and time.monotonic() - status.updated < UNRESPONSIVE_S)

    @property
    def gpus(self) -> set[int]:
        return {gpu for worker in self.workers.values() if not worker.status.exit for gpu in worker.held.gpus}

    @property
    def is_idle(self) -> bool:
        return not self.workers and not self._chores

    @property
    def has_chores(self) -> bool:
        return any(thread.is_alive() for thread in self._chores.values())

    def hold(
        self, run: StoredRun, rank: int, inventory: Inventory, settings: Settings, secrets: dict[str, str]
    ) -> bool:
        """False if the GPUs are not free after all."""
        chosen, node = inventory.choose(run.plan, self.gpus), inventory.current(self.gpus)
        address, interface = network.find(self._config.address, settings.interface)
        if chosen is None or (lease := leases.take(self._home, chosen.gpus)) is None:
            return False
        key = WorkerKey(run.id, run.step.placement, rank)
        assignment = replace(
            self.base_assignment(key, run, Held(address, chosen.indexes, lease.ports, chosen.warning), lease.locks),
            gpu_uuids=[gpu.uuid for gpu in lease.gpus if gpu.uuid],
            cuda_devices=chosen.cuda_devices,
            interface=interface,
            node_cpus=node.cpus,
            node_gpus=sum(bool(gpu.uuid) for gpu in node.gpus),
            has_peers=settings.has_peers,
        )
        self.start(key, assignment, secrets)
        return True

    def base_assignment(self, key: WorkerKey, run: StoredRun, held: Held, locks: list[int]) -> Assignment:
        """With all that comes from the run. The caller adds what it knows of the node."""
        return Assignment(
            worker_id=f"{key}-{hashlib.sha256(bytes(self._home.root)).hexdigest()[:8]}",
            config=self._config,
            plan=run.plan,
            attempt=len(run.step.attempts) + 1,
            held=held,
            locks=locks,
            earlier_s=sum(attempt.ran_s for attempt in run.step.attempts),
            earlier_usd=run.spent_usd,
            image=run.settled if run.step.image or run.step.packages else None,
        )

    def start(
        self, key: WorkerKey, assignment: Assignment, secrets: dict[str, str], env: Mapping[str, str] | None = None
    ) -> None:
        """The assignment's locks become the supervisor's."""
        try:
            self._start(self._folder(key), assignment, secrets, env)
        except OSError:
            remove_tree(self._folder(key).root)
            raise
        finally:
            for lock in assignment.locks:
                os.close(lock)
        self.workers[key] = Worker(assignment.held, Status(Progress(*key), updated=time.monotonic()))

    def _start(
        self, folder: WorkerFolder, assignment: Assignment, secrets: dict[str, str], env: Mapping[str, str] | None
    ) -> None:
        folder.root.mkdir(mode=0o700)
        folder.reserve.write_bytes(os.urandom(_RESERVE_BYTES))
        save(folder.orders, Orders())
        save(folder.assignment, assignment)
        alive = try_lock(folder.alive)
        assert alive is not None, "the folder is new"
        try:
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", str(self._bundle), "supervise", str(folder.root)],
                stdin=subprocess.PIPE,
                pass_fds=[alive, *assignment.locks],
                start_new_session=True,
                env=env,
            )
        finally:
            os.close(alive)
        self._supervisors.append(process)
        assert process.stdin
        with contextlib.suppress(BrokenPipeError), process.stdin:  # if it died at once, it is reaped like any other
            process.stdin.write(json.dumps(secrets).encode())

    def order(self, key: WorkerKey, orders: Orders) -> None:
        save(self._folder(key).orders, orders)
        self.workers[key] = replace(self.workers[key], orders=orders)
        ring(self._folder(key).bell)

    def reap(self, key: WorkerKey) -> None:
        self._in_background(key, lambda: reap(self._folder(key)))

    def discard(self, key: WorkerKey) -> None:
        self._dispose(self._folder(key).root.rename(self._home.trash / f"{key}-{os.urandom(4).hex()}"))
        self.workers.pop(key, None)

    def _dispose(self, path: Path) -> None:
        self._in_background(path, lambda: dispose(WorkerFolder(path)))

    def _in_background(self, name: object, chore: Callable[[], None]) -> None:
        if name not in self._chores:
            self._chores[name] = threading.Thread(target=chore, daemon=True)
            self._chores[name].start()

    def _folder(self, key: WorkerKey) -> WorkerFolder:
        return WorkerFolder(self._home.workers / str(key))
