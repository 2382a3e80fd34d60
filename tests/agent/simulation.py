"""A pool on a simulated clock. The share and the workers' processes are stand-ins.

The decisions, their carrying out, the heartbeats, the fence, the records and their readers are real. Agents decide on
what they saw earlier, die between claiming a step and writing it, lose the share and come back.
"""

import os
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuyard.agent.actions import Executor
from gpuyard.agent.decide import Facts, Worker, decide
from gpuyard.agent.heartbeat import Heartbeat
from gpuyard.agent.own_runs import OwnRuns
from gpuyard.agent.scheduling.decide import Moves
from gpuyard.agent.scheduling.scheduler import Scheduler
from gpuyard.node.home import Home, NodeConfig
from gpuyard.node.local_files import load
from gpuyard.plan import fit
from gpuyard.plan.placement import choose_gpus
from gpuyard.pools.heartbeats import BUSY_BEAT_S, Beat, Gpu, Hardware, Node, NodeWatch
from gpuyard.runs.journal import Exit, Held, Ready, Step
from gpuyard.runs.liveness import Progress
from gpuyard.runs.reader import RunReader
from gpuyard.runs.sweeps import Sweep
from gpuyard.share import layout
from gpuyard.share.records import seal, unseal
from gpuyard.share.secrets import ShareSecrets
from gpuyard.worker.folder import Assignment, Status, WorkerKey
from gpuyard.worker.limits import fence

POOL = layout.PoolPaths("default")
STALE_S = 1  # how old a listing may be
SLOW_KILL_S = 5  # how long a fenced worker may take to die

_STEP_CLAIM = re.compile(r"runs/(.+)/records/step-(\d+)")
_STEP_RECORD = re.compile(r"runs/(.+)/records/step-\d+\.json")
_EXIT_RECORD = re.compile(r"runs/(.+)/records/worker-(\d+)-(\d+)\.exit\.json")


class Mount:
    """One view of the share. A host's listings may be a second old, and its writes may fail; a client's never do."""

    def __init__(self, world, host=None):
        self.world, self.host, self.calls = world, host, 0

    def names(self, folder):
        self.calls += 1
        self._may_fail(0.02, "input/output error")
        seen_until = self.world.now - (self.world.random.choice([0, 0, STALE_S]) if self.host else 0)
        return [name for name, (at, by) in self.world.folders.get(folder, {}).items() if by is self or at <= seen_until]

    def read(self, spans):
        self.calls += len(spans)
        return [self.world.files.get(span.path) for span in spans]

    def write(self, files, private=False):
        for path, data in files.items():
            self.calls += 1
            self._may_fail(0.03, "sharing violation")
            self.world.note_write(path, data, self.host)
            self._list(path)
            self.world.files[path] = data

    def claim(self, path):
        self._may_fail(0.03, "input/output error")
        is_new = self._list(path)
        if is_new and (claim := _STEP_CLAIM.fullmatch(path)):
            truth = self.world.runs[claim[1]]
            truth.claimed, truth.changed_at = int(claim[2]), self.world.now
        return is_new

    def remove(self, paths):
        for path in paths:
            self.world.folders.get(os.path.dirname(path), {}).pop(os.path.basename(path), None)

    def _list(self, path):
        folder, name = os.path.split(path)
        names = self.world.folders.setdefault(folder, {})
        is_new = name not in names
        names.setdefault(name, (self.world.now, self))
        return is_new

    def _may_fail(self, chance, message):
        if self.host and self.world.is_stormy and self.world.random.random() < chance:
            raise OSError(message)


@dataclass
class Process:
    worker: Worker
    assignment: Assignment
    started: float | None = None
    dies_at: float | None = None  # set once it is fenced


@dataclass
class Truth:
    """A run as it really stands on the share, whatever any host has seen of it."""

    plan: object
    mean_s: float  # how long each of its workers runs
    changed_at: float
    step: Step = field(default_factory=Step)
    claimed: int = 0
    is_cancelled: bool = False


@dataclass
class World:
    random: object
    folder: Path  # for the nodes' own disks
    now: float = 0
    is_stormy: bool = True
    is_quiet: bool = False  # no worker ends by itself
    files: dict = field(default_factory=dict)
    folders: dict = field(default_factory=dict)
    hosts: list = field(default_factory=list)
    runs: dict = field(default_factory=dict)  # in the order of submission
    prepared: set = field(default_factory=set)
    finished: set = field(default_factory=set)
    limits: dict = field(default_factory=dict)  # `parallel`, by sweep

    def clock(self):
        return self.now

    def submit(self, plan, mean_s):
        self.runs[plan.id] = Truth(plan, mean_s, self.now)
        marker = POOL.marker(layout.Ticket(len(self.runs), plan.id))
        Mount(self).write({marker: b"", layout.RunPaths(plan.id).plan: seal(plan)})

    def submit_sweep(self, plan, trials, mean_s):
        ids = [f"{plan.id}-{number:04d}" for number in range(trials)]
        Mount(self).write({layout.SweepPaths(plan.id).record: seal(Sweep(plan.id, ids))})
        self.limits |= {plan.id: plan.search.parallel} if plan.search else {}
        for trial in ids:
            self.submit(replace(plan, id=trial, sweep=plan.id), mean_s)

    def cancel(self, run):
        self.runs[run].is_cancelled = True
        self.reader(run).request_cancel("token", "someone")

    def reader(self, run):
        return RunReader(Mount(self), run)

    def tick(self):
        self.now += 1
        for host in self.random.sample(self.hosts, len(self.hosts)):
            host.tick()
        alive = [(host, key, one) for host in self.hosts for key, one in host.alive.items()]
        held = [(host.name, gpu) for host, _, one in alive for gpu in one.worker.held.gpus]
        assert len(held) == len(set(held)), "a GPU has two holders"
        for sweep, trials in Counter(self.runs[run].plan.sweep for run in {key.run for _, key, _ in alive}).items():
            assert trials <= self.limits.get(sweep, trials), "more trials run than `parallel` allows"
        running = {(key.run, key.placement) for _, key, one in alive if one.started is not None}
        assert len(running) == len({run for run, _ in running}), "two attempts of one run are running"

    def note_write(self, path, data, host):
        if record := _EXIT_RECORD.fullmatch(path):
            assert WorkerKey(record[1], int(record[2]), int(record[3])) not in host.alive, "it is still alive"
        elif record := _STEP_RECORD.fullmatch(path):
            assert path not in self.files, "a step was written twice"
            truth, step = self.runs[record[1]], unseal(Step, data)
            assert truth.step.phase != "ended", "a run went on after its end"
            if step.placement == step.number:
                self._check_turn(truth, host)
                self._check_after(truth.plan)
            self._check_given_up(truth, step, host)
            truth.step = step

    def _check_given_up(self, truth, step, host):
        """A worker is dead before its node is called lost or its attempt is closed, unless it began after that look."""
        if step.phase in ("queued", "ended"):
            ranks = range(len(truth.step.nodes))
        elif (truth.step.phase, step.phase) == ("placed", "stopping") and step.outcome.reason == "node_lost":
            ranks = [step.outcome.rank]
        else:
            return
        alive = {key: process for one in self.hosts for key, process in one.alive.items()}
        for rank in ranks:
            process = alive.get(WorkerKey(truth.plan.id, truth.step.placement, rank))
            if process and process.started is not None:
                assert process.started > host.looked_at, "a worker was given up for dead while it still runs"

    def _check_after(self, plan):
        for name in plan.after:
            steps = [one.step for one in self.runs.values() if name in (one.plan.id, one.plan.sweep)]
            assert {(step.phase, step.outcome and step.outcome.reason) for step in steps} == {("ended", "succeeded")}

    def _check_turn(self, placed, host):
        """One person's runs keep their order, unless the host could not know that one waits, or has too few nodes."""

        def lane(plan):
            return plan.origin.submitted_by, plan.priority, bool(plan.shape.gpus)

        live = [
            node.beat.hardware.resources(name) for name, node in host.scheduler.picture.nodes.items() if node.is_offered
        ]
        for earlier in self.runs.values():
            if earlier is placed:
                return
            waits = earlier.step.phase == "queued" and earlier.claimed == earlier.step.number
            is_known = earlier.changed_at < host.looked_at - STALE_S and not host.has_failed_to_read
            may_be_held_back = earlier.plan.after or (earlier.plan.search and earlier.plan.sweep != placed.plan.sweep)
            may_be_held_back = may_be_held_back or (placed.step.has_turn and not earlier.step.placement)
            if (
                waits
                and is_known
                and lane(earlier.plan) == lane(placed.plan)
                and not (earlier.is_cancelled or may_be_held_back)
            ):
                shape = earlier.plan.shape
                assert fit.capacity(shape, live) < shape.workers, "a run was placed ahead of one that waits"


class Host:
    """A node: the loop of its agent, and the stand-ins for its workers."""

    def __init__(self, world, name, gpus):
        self.world, self.name, self.mount = world, name, Mount(world, self)
        self.home = Home(world.folder / name)
        self.home.root.mkdir()
        self.hardware = Hardware([Gpu(index, "simulated") for index in range(gpus)], cpus=8)
        self.processes = {}
        self.away_until = self.looked_at = 0
        self.has_failed_to_read = False
        self.restart_agent()

    def restart_agent(self):
        clock, secrets = self.world.clock, ShareSecrets(self.mount)
        self.own = OwnRuns(self.mount, POOL.pool, self.name, clock)
        self.heartbeat = Heartbeat(self.mount, POOL.pool, self.home, clock)
        self.executor = Executor(self.own.reader, secrets, self, self._start, self.heartbeat.was_out_at, self._complain)
        peers = NodeWatch(self.mount, POOL.pool, clock, in_touch_since=self.heartbeat.in_touch_since)
        self.scheduler = Scheduler(
            self.mount, POOL.pool, self.name, peers, self.heartbeat, secrets, self._complain, clock, threads=1
        )
        self.pending, self.moves = [], Moves()

    def reboot(self):
        self.processes = {}
        self.restart_agent()

    def tick(self):
        if alive := self.alive:
            unrenewed_s = self.world.now - load(float, self.home.renewed)
            for key, process in alive.items():
                self._supervise(key, process, unrenewed_s)
        if self.world.now < self.away_until:
            self.heartbeat.note_failure()
            return
        # What was decided a tick ago, or before the share went away, is carried out only now.
        self.executor.carry_out(self.pending)
        self.scheduler.carry_out(self.moves)
        self.pending, self.moves = [], Moves()
        picture = self.scheduler.picture
        beat = Beat(
            self.name,
            hardware=self.hardware,
            workers=[worker.status.progress for worker in self.workers.values()],
            queue=picture.queue if picture.is_scheduler else "",
        )
        for thread in self.world.random.sample([self._beat, self.look_at_own_runs, self._look_at_pool], 3):
            try:
                thread(beat)
            except OSError:
                self.heartbeat.note_failure()

    def _beat(self, beat):
        self.heartbeat.beat(beat, BUSY_BEAT_S)

    def look_at_own_runs(self, beat):
        self.own.check_inbox()
        survey = self.own.survey(self.processes)
        if not any(key.run in survey.unreadable for key in self.processes):
            self.heartbeat.note_attended()
        self.own.drop_served_notices(self.processes)
        settled = self.heartbeat.is_settled_since(self.world.now)
        self.pending = decide(Facts(Node(beat), survey.runs, self.workers, survey.unreadable, settled))

    def _look_at_pool(self, beat):
        self.has_failed_to_read = False
        self.moves = self.scheduler.look(beat, has_peers=True)
        self.looked_at = self.world.now

    def _complain(self, error):
        self.has_failed_to_read |= "input/output" in str(error)

    @property
    def workers(self):
        return {key: process.worker for key, process in self.processes.items()}

    @property
    def alive(self):
        return {key: process for key, process in self.processes.items() if not process.worker.status.exit}

    def order(self, key, orders):
        self.processes[key].worker = replace(self.processes[key].worker, orders=orders)

    def reap(self, key):
        raise AssertionError("a worker that has a supervisor was reaped")

    def discard(self, key):
        assert self.processes.pop(key).worker.status.exit, "a live worker was forgotten"

    def _start(self, run, rank, secrets):
        taken = {gpu for one in self.alive.values() for gpu in one.worker.held.gpus}
        gpus = choose_gpus([gpu.index for gpu in self.hardware.gpus if gpu.index not in taken], run.plan.shape.gpus, {})
        if gpus is None:
            return False
        key, held = WorkerKey(run.id, run.step.placement, rank), Held("", gpus, [])
        assert key not in self.processes and key not in self.world.prepared, "a worker was started twice"  # noqa: PT018
        config = NodeConfig("", POOL.pool, self.name, str(self.home.root))
        assignment = Assignment(str(key), config, run.plan, len(run.step.attempts) + 1, held, [], has_peers=True)
        self.processes[key] = Process(Worker(held, Status(Progress(*key))), assignment)
        return True

    def _supervise(self, key, process, unrenewed_s):
        world, status, orders = self.world, process.worker.status, process.worker.orders
        record = None
        if process.dies_at is None and fence(process.assignment, unrenewed_s):
            process.dies_at = world.now + world.random.choice([0, SLOW_KILL_S])
        if process.dies_at is not None:
            if world.now >= process.dies_at:
                record = Exit("fenced", began=bool(orders.peers))
        elif orders.stop:
            if orders.stop == "at_once" or world.random.random() < 0.4:
                record = Exit("stopped", began=bool(orders.peers))
        elif process.started is not None:
            if not world.is_quiet and world.random.random() < (
                1 / world.runs[key.run].mean_s if world.is_stormy else 0.5
            ):
                failed = world.is_stormy and world.random.random() < 0.15
                record = Exit("exit" if failed else "succeeded", code=int(failed), began=True)
                world.finished |= set() if failed else {key}
        elif orders.go:
            ranks = range(process.assignment.plan.shape.workers)
            assert all(key._replace(rank=rank) in world.prepared for rank in ranks), "a gang runs in part"
            process.started = world.now
        elif orders.peers and not status.ready:
            process.worker = replace(process.worker, status=replace(status, ready=Ready()))
            world.prepared.add(key)
        if record:
            process.worker = replace(process.worker, status=replace(status, exit=record, ended=world.now))
