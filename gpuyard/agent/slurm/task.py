"""One task of a job: it does for a single worker what an agent does for a node's, and ends with that worker."""

import contextlib
import logging
import os
import shlex
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

from gpuyard.agent.actions import Executor
from gpuyard.agent.decide import Action, Append, Facts, Hold, Report, decide
from gpuyard.agent.heartbeat import Heartbeat, HeartbeatLoop
from gpuyard.agent.inventory import Inventory
from gpuyard.agent.pacing import pause_after
from gpuyard.agent.reserve import ShareReserve
from gpuyard.agent.slurm import allocation
from gpuyard.agent.slurm.conventions import GREETING, OUTAGE_S, RESERVE
from gpuyard.agent.slurm.handover import Batch, last_turn
from gpuyard.agent.workers import NodeWorkers
from gpuyard.node import leases
from gpuyard.node.home import Home, NodeConfig
from gpuyard.node.local_files import Bell, is_locked, ring, try_lock
from gpuyard.pools.heartbeats import BUSY_BEAT_S, Beat, Node
from gpuyard.pools.run_watch import RunWatch
from gpuyard.pools.settings import Settings
from gpuyard.pools.worker_beats import beat_name
from gpuyard.runs.journal import Held, StoredRun
from gpuyard.runs.liveness import LOST_S
from gpuyard.share import layout
from gpuyard.share.disk import remove_tree
from gpuyard.share.fresh import FreshShare
from gpuyard.share.secrets import ShareSecrets
from gpuyard.worker.folder import WorkerFolder, WorkerKey

log = logging.getLogger("gpuyard.agent")

_GPU_USE_S = 10.0


class SlurmTask:
    def __init__(self, root: Path, run_id: str, after: int, bundle: Path) -> None:
        """Its placement is the first of this job's after the step `after`."""
        self._env, self._after = dict(os.environ), after
        self._rank, self._node = int(os.environ["SLURM_PROCID"]), os.environ["SLURMD_NODENAME"]
        self._share = FreshShare(root, layout.AGENTS)
        self._watch = RunWatch(self._share, run_id, time.monotonic)
        if not (handover := last_turn(self._share, run_id).handover):
            raise OSError(f"{root} is not the share here: it lacks the run")
        self._batch: Batch = handover.batch
        pool = self._batch.pool
        folder = allocation.node_folder(self._env, self._batch.scratch, root, pool, self._node)
        self._config = NodeConfig(str(root), pool, self._node, str(folder))
        self._home = _own_home(folder / "tasks")
        serve_ports = [sys.executable, "-I", "-S", str(bundle), "slurm", str(root), "ports"]
        self._home.ports_script.write_bytes(os.fsencode(f"exec {shlex.join(serve_ports)}\n"))
        self._bell = Bell(self._home.bell)
        self._workers = NodeWorkers(replace(self._config, home=str(self._home.root)), bundle)
        self._complain = ShareReserve(self._share, pool, RESERVE).complain
        self._heartbeat = Heartbeat(self._share, pool, self._home, time.monotonic)
        self._beating = HeartbeatLoop(self._heartbeat, self._complain)
        self._executor = Executor(
            lambda _: self._watch.reader,
            ShareSecrets(self._share),
            self._workers,
            self._start_worker,
            self._heartbeat.was_out_at,
            self._complain,
        )
        self._inventory: Inventory | None = None
        self._gpus: list[int] = []
        self._key: WorkerKey | None = None
        self._is_told_to_end = False
        self._changed_at = self._read_at = time.monotonic()

    def run(self) -> None:
        signal.signal(signal.SIGTERM, self._hear_term)
        os.write(1, f"{GREETING} {self._rank} {self._node}\n".encode())
        while time.monotonic() - self._read_at < OUTAGE_S:
            try:
                if (pause_s := self._tick()) is None:
                    break
            except OSError as error:
                self._complain(error)
                self._heartbeat.note_failure()
                pause_s = 0.25
            self._bell.wait(pause_s)
        if self._key:
            with contextlib.suppress(OSError):
                self._beating.sign_off(self._beat())
                self._share.remove([layout.PoolPaths(self._batch.pool).beat(beat_name(*self._key))])
        while self._workers.has_chores:
            time.sleep(0.01)
        remove_tree(self._home.root)

    def _tick(self) -> float | None:
        """How long to wait for the next. None when there is nothing left to do."""
        begun, before = time.monotonic(), self._watch.last
        self._workers.look()
        watched = self._watch.look_in(self._batch.pool)
        self._heartbeat.note_attended()
        self._read_at = begun
        run = watched.run if watched else None
        if run != before:
            self._changed_at = begun
        if run and not self._key and self._is_ours(run):
            self._key = WorkerKey(run.id, run.step.placement, self._rank)
        if not self._key:
            is_waiting = run and run.step.phase == "queued" and not self._is_told_to_end
            return pause_after(self._changed_at) if is_waiting else None

        self._beating.update(self._beat(), BUSY_BEAT_S)
        if self._inventory:
            self._inventory.refresh(self._gpus, _GPU_USE_S)
        is_current = run and run.step.placement == self._key.placement and self._rank in run.unfinished
        if not (is_current or self._workers.workers):
            return None
        node = Node(Beat(self._node, "leaving" if self._is_told_to_end else "ready"))
        facts = Facts(
            node, [watched] if watched else [], dict(self._workers.workers), (), self._heartbeat.is_settled_since(begun)
        )
        actions = [action for action in decide(facts) if self._is_own(action)]
        return 0 if self._executor.carry_out(actions) else pause_after(self._changed_at)

    def _is_ours(self, run: StoredRun) -> bool:
        job = allocation.job_id(self._env), allocation.restarts(self._env)
        return run.step.placement > self._after and (run.step.slurm_job, run.step.slurm_restarts) == job

    def _is_own(self, action: Action) -> bool:
        """The run's steps are its head's to take, and the node's other ranks have tasks of their own."""
        if isinstance(action, Hold | Report):
            return WorkerKey(action.run.id, action.run.step.placement, action.rank) == self._key
        return not isinstance(action, Append)

    def _beat(self) -> Beat:
        assert self._key
        progress = [worker.status.progress for worker in self._workers.workers.values()]
        return Beat(
            beat_name(*self._key), workers=progress, home=str(self._home.root), slurm_job=self._env["SLURM_JOB_ID"]
        )

    def _hear_term(self, *_: object) -> None:
        """Slurm tells the supervisor too."""
        self._is_told_to_end = True
        ring(self._home.bell)

    def _start_worker(self, run: StoredRun, rank: int, secrets: dict[str, str]) -> bool:
        plan, given = run.plan, allocation.gpus_of(self._env, run.plan.shape.gpus)
        address, interface = allocation.address_of(self._env, self._batch.interface)
        seen = []
        if given.cuda_devices:
            self._inventory = Inventory(self._home, self._node, Settings(), ())
            on_node = self._inventory.current(()).gpus
            named = [gpu for gpu in on_node if {str(gpu.index), gpu.uuid}.intersection(given.cuda_devices)]
            seen, self._gpus = [gpu.uuid for gpu in named], [gpu.index for gpu in named]
        cpus = int(self._env.get("SLURM_CPUS_ON_NODE") or len(os.sched_getaffinity(0)))
        beside = run.step.nodes.count(self._node)
        warning = given.warning
        if seen and cpus <= beside and not plan.shape.cpus:
            warning = "Slurm has given it one CPU, which may leave its GPUs waiting. Ask for more with `cpus`."
        lease = leases.take_ports()
        held = Held(address, given.indexes, lease.ports, warning)
        assert self._key
        assignment = replace(
            self._workers.base_assignment(self._key, run, held, lease.locks),
            config=self._config,
            gpu_uuids=seen,
            cuda_devices=given.cuda_devices,
            interface=interface,
            node_cpus=cpus / beside,
            has_peers=True,
            task_home=str(self._home.root),
        )
        self._workers.start(self._key, assignment, secrets, allocation.job_variables(self._env, plan))
        return True


def _own_home(tasks: Path) -> Home:
    """A new folder, which is locked for as long as this process lives. Those of killed tasks are cleared."""
    tasks.mkdir(parents=True, exist_ok=True)
    for path in tasks.iterdir():
        with contextlib.suppress(OSError):  # another task may be clearing it too
            # By that age its supervisor has fenced itself, and a task that is only just starting has taken its lock.
            if time.time() - path.stat().st_mtime > LOST_S and not any(map(is_locked, _locks_in(Home(path)))):
                remove_tree(path)
    home = Home(tasks / os.urandom(4).hex())
    home.root.mkdir(mode=0o700)
    try_lock(home.lock)
    return home


def _locks_in(home: Home) -> list[Path]:
    return [home.lock, *(WorkerFolder(path).alive for path in home.workers.glob("*"))]
