"""One worker's life: wait for the gang, prepare, run, stop, and report.

The main thread never touches the share, so it obeys orders and limits even while the share hangs.
"""

import contextlib
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, NoReturn

from gpuyard.engines.registry import ENGINES
from gpuyard.errors import GpuyardError
from gpuyard.node.local_files import Bell, forbids_programs, load, ring, save
from gpuyard.plan.seat import Seat
from gpuyard.plan.worker import Folders
from gpuyard.runs.journal import Backtraces, Exit, Ready
from gpuyard.runs.liveness import Progress, WorkerPhase
from gpuyard.worker import limits, reach, share_watch
from gpuyard.worker.failure import SetupFailure
from gpuyard.worker.folder import Assignment, Orders, Status, WorkerFolder
from gpuyard.worker.job import LAUNCHER_FOLDER, JobProcess, describe_status, write_control
from gpuyard.worker.line_failures import LineFailure, read_failures, warnings_of
from gpuyard.worker.preparation import Preparation
from gpuyard.worker.provisions import provide
from gpuyard.worker.recording.recorder import Recorder
from gpuyard.worker.recording.scalars import ScalarWatch
from gpuyard.worker.runtimes import processes
from gpuyard.worker.runtimes.base import Stopper
from gpuyard.worker.runtimes.choice import runtime_for
from gpuyard.worker.saving.saver import FileSaver
from gpuyard.worker.visits.door import Door
from gpuyard.worker.watchers import gpus_in_use, watch_checkpoints, watch_disk, watch_gpus

if TYPE_CHECKING:  # few runs need these, and all would wait for their import
    from gpuyard.worker.dev.hold import DevHold
    from gpuyard.worker.pruning import Pruner

_TICK_S = 0.1
_SHUTDOWN = Exit("node_lost", "was stopped: its node is shutting down.")
_BY_SLURM = Exit("node_lost", "was stopped by Slurm.")  # which sends TERM to all of a job's processes at once


class _Prepared(NamedTuple):
    command: list[str]
    folders: Folders
    ready: Ready


def supervise(path: Path) -> NoReturn:
    folder = WorkerFolder(path)
    assignment = load(Assignment, folder.assignment)
    assert assignment, "the agent writes it before it starts a supervisor"
    folder.pid.write_text(str(os.getpid()))
    Supervisor(folder, assignment, json.load(sys.stdin)).run()
    os._exit(0)  # a thread may be hanging on the share


class Supervisor:
    def __init__(self, folder: WorkerFolder, assignment: Assignment, secrets: dict[str, str]) -> None:
        self._folder = folder
        self._assignment = assignment
        self._secrets = secrets
        self._home = assignment.agent_home
        self._bell = Bell(folder.bell)
        self._recorder = Recorder(folder, assignment, secrets.values())
        self._runtime = runtime_for(assignment)
        self._door = Door(folder, assignment, self._runtime)
        self._dev: DevHold | None = None
        self._share = share_watch.share_of(assignment)
        self._has_missed_the_share = False
        self._orders = Orders()
        self._status = Status(Progress(*folder.key))
        self._renewed = time.monotonic()
        self._failure: Exit | None = None  # set by other threads
        self._creating = threading.Lock()
        self._outputs = self._kept = 0
        self._warnings: list[str] = []
        self._saving = ""
        self._scalars: ScalarWatch | None = None
        self._pruner: Pruner | None = None
        self._doing = ""
        self._prepared: _Prepared | None = None
        self._backtraces: Backtraces | None = None
        self._job: JobProcess | None = None
        self._started = self._ended = 0.0

    def run(self) -> None:
        processes.adopt_orphans()
        signal.signal(signal.SIGTERM, lambda *_: self._fail(_BY_SLURM if self._assignment.task_home else _SHUTDOWN))
        self._in_background(self._recorder.keep_copying)
        self._in_background(lambda: share_watch.watch_share(self._share))
        record = self._get_ready() or self._run_job()
        self._close_door(record)
        self._ended = self._ended or time.monotonic()
        self._publish("stopping")
        finishing = self._in_background(lambda: self._finish(record))
        while finishing.is_alive():
            finishing.join(timeout=0.5)
            self._publish("stopping")
        self._report(record)

    def _get_ready(self) -> Exit | None:
        plan, held = self._assignment.plan, self._assignment.held
        if plan.shape.workers > 1:
            self._in_background(lambda: reach.answer(held.address, held.ports[0], plan.id.encode()))
        if record := self._wait_until(lambda: self._orders.peers, "waiting"):
            return record
        self._in_background(self._prepare)
        if record := self._wait_until(lambda: self._prepared, "preparing"):
            return record
        return self._wait_until(lambda: self._orders.go, "waiting")

    def _prepare(self) -> None:
        folder, assignment, plan = self._folder, self._assignment, self._assignment.plan
        folder.control.mkdir()
        if plan.shape.workers > 1:
            self._note("checking that it can reach its peers")
            if trouble := reach.first_unreachable(self._orders.peers, plan.id.encode()):
                raise SetupFailure(trouble)
        meet, launcher = ENGINES[plan.engine].meet, folder.control / LAUNCHER_FOLDER
        if serve := meet(folder.key.rank, self._orders.peers, launcher, self._warnings.append):
            self._in_background(serve)
        preparation = Preparation(folder, assignment, self._secrets, self._recorder, self._note)
        folders, ready = provide(preparation, self._runtime, self._first_ranks_image, self._creating)
        self._note("starting")
        seat = Seat(assignment.attempt, folder.key.rank, self._orders.peers, assignment.held.gpus, assignment.interface)
        seat = self._runtime.adapt(seat)
        with self._creating:
            command, seen = self._runtime.create(folders, ready.image)
        write_control(folder, assignment, seat, seen, self._secrets)
        if plan.dev_idle_s is not None:
            from gpuyard.worker.dev.hold import DevHold

            self._dev = DevHold(folder, assignment, self._recorder, self._door, self._fail)
        self._door.admit(seen.control, self._dev.services if self._dev else {})
        self._scalars = ScalarWatch(folder, assignment, folders, self._recorder)
        self._note("waiting for the other workers")
        self._prepared = _Prepared(command, folders, replace(ready, at=time.time()))
        ring(folder.bell)

    def _first_ranks_image(self) -> Ready:
        while not self._orders.image:
            self._note(f"waiting for rank 0's {'image' if self._assignment.plan.image else 'packages'}")
            time.sleep(_TICK_S)
        return self._orders.image

    def _run_job(self) -> Exit:
        assert self._prepared
        assert self._scalars
        self._note("")
        if self._folder.key.rank == 0 and self._assignment.plan.stops_early:
            from gpuyard.worker.pruning import Pruner

            self._pruner = Pruner(self._assignment, share_watch.share_of(self._assignment), self._poke)
            self._recorder.on_rows = self._pruner.take
            self._in_background(self._pruner.watch)
        self._started = time.monotonic()
        try:
            job = JobProcess(self._prepared.command, self._folder, self._assignment, self._recorder, self._poke)
        except OSError as error:
            return Exit("setup", f"could not start: {error}.")
        self._job = job
        self._in_background(lambda: watch_checkpoints(self._assignment, self._folder.key, self._recorder))
        self._in_background(lambda: watch_gpus(self._assignment, self._recorder))
        self._in_background(lambda: watch_disk(self._assignment))
        self._in_background(self._scalars.follow_events)
        if self._assignment.plan.metrics:
            self._in_background(self._scalars.follow_log)
        if dev := self._dev:
            self._in_background(lambda: dev.watch(self._runtime))
        stop = self._wait_until(lambda: job.status is not None, "running")
        if not stop:
            job.drain(timeout_s=0.05)  # its last words may show that a failure was only a broken pipe
        if self._failure is _BY_SLURM:  # its shell may have died while its trainer saves, or it has saved and exited 0
            stop = _BY_SLURM
        failures = read_failures(self._folder, self._assignment.plan)  # before a stop makes more lines fail
        self._warnings += warnings_of(failures) + (self._dev.warnings if self._dev else [])
        if stop:
            self._stop(job, stop)
            return stop
        self._ended = time.monotonic()
        return self._outcome(job, next((failure for failure in failures if failure.is_fatal), None))

    def _outcome(self, job: JobProcess, fatal: LineFailure | None) -> Exit:
        assert job.status is not None
        if job.status and self._failure:  # a shutdown signals the job and its supervisor at once
            return self._failure
        if fatal:
            reason: Literal["exit", "setup"] = "setup" if fatal.part == "setup" else "exit"
            return Exit(reason, f"failed: {fatal}.", fatal.status, out_of_memory=self._runtime.ran_out_of_memory())
        if not job.is_past_setup:
            what = "failed in its setup, which" if self._assignment.plan.setup else "could not start: it"
            return Exit("setup", f"{what} {describe_status(job.status)}.", job.status)
        if job.status:
            out_of_memory = self._runtime.ran_out_of_memory()
            return Exit("exit", f"{describe_status(job.status)}.", job.status, out_of_memory=out_of_memory)
        return Exit("succeeded", code=0)

    def _wait_until(self, condition: Callable[[], object], phase: WorkerPhase) -> Exit | None:
        """None once the condition holds, or else the reason to stop."""
        while True:
            self._look(phase)
            if condition():
                return None
            if record := self._reason_to_stop(phase):
                return record
            self._bell.wait(_TICK_S)

    def _look(self, phase: WorkerPhase) -> None:
        inspected = self._orders.inspect
        self._orders = load(Orders, self._folder.orders) or self._orders
        self._renewed = max(self._renewed, load(float, self._home.renewed) or 0)
        if self._job:
            self._recorder.read_metrics()
            if not self._orders.inspect:  # an inspection waits for children of its own
                self._runtime.reap(self._job.pid)
            if self._orders.inspect and not inspected:
                self._in_background(self._inspect)
            phase = "setup" if phase == "running" and not self._job.is_past_setup else phase
        self._publish(phase)

    def _reason_to_stop(self, phase: WorkerPhase) -> Exit | None:
        now = time.monotonic()
        if record := limits.fence(self._assignment, now - self._renewed) or self._failure:
            return record
        if self._orders.stop or not self._folder.root.exists():
            return Exit("stopped", "was stopped.")
        if self._recorder.full_disk:
            return Exit("exit", f"was stopped, since {self._recorder.full_disk}.")
        if phase == "preparing":
            return limits.stuck_preparing(self._doing, now - self._recorder.active_at)
        if not self._job:
            return None
        unmounted = limits.unmounted(share_watch.was_away(self._share, self._started), share_watch.away_s(self._share))
        pruned = self._pruner.verdict if self._pruner else None
        return unmounted or limits.overrun(self._assignment, now - self._started) or pruned

    def _stop(self, job: JobProcess, why: Exit) -> None:
        """TERM, and time for all its processes to end. What is left after that is killed by `_finish`."""
        self._close_door(why)
        grace_s = self._assignment.plan.grace_s
        if self._orders.stop == "with_checkpoint" or why.reason == "budget" or why is _BY_SLURM:
            grace_s = max(grace_s, limits.CHECKPOINT_GRACE_S)
        with contextlib.suppress(OSError):  # a launcher tells by this that the whole worker is being stopped
            (self._folder.control / "stopping").touch()
        stopper = Stopper(self._runtime, grace_s, ENGINES[self._assignment.plan.engine].stops_all_at_once)
        deadline = time.monotonic() + grace_s
        while (now := time.monotonic()) < deadline:
            if self._orders.stop == "at_once" or limits.fence(self._assignment, now - self._renewed):
                return
            alive = self._runtime.pids()
            if job.status is not None and not alive:
                return
            if self._failure is not _BY_SLURM:
                stopper.advance(alive)
            self._bell.wait(_TICK_S)
            self._look("stopping")

    def _close_door(self, record: Exit) -> None:
        why = record.message and f"It {self._recorder.mask(record.message).removeprefix('It ')}"
        is_evicted = self._orders.stop == "with_checkpoint"
        self._door.close(why, may_be_retried=is_evicted or record.reason in ("node_lost", "fenced"))

    def _inspect(self) -> None:
        from gpuyard.worker.inspection import dump_backtraces

        dump = self._recorder.mask(dump_backtraces(self._folder, self._assignment, self._runtime))
        use = ", ".join(f"GPU {gpu.index} {gpu.busy_percent}% busy" for gpu in gpus_in_use(self._assignment))
        self._backtraces = Backtraces(dump, use, self._recorder.tail()[-5:])

    def _finish(self, record: Exit) -> None:
        self._note("ending its processes")
        self._creating.acquire()  # for good, so that no container is made after this
        self._runtime.destroy()
        for lock in self._assignment.locks:
            os.close(lock)
        share_watch.look_for(self._share)
        self._has_missed_the_share = share_watch.was_away(self._share, self._started)
        if self._job and self._prepared and self._scalars:
            self._job.drain()
            self._recorder.read_metrics(final=True)
            saver = FileSaver(self._folder, self._assignment, self._note_saving)
            saver.look()
            self._runtime.give_back(self._prepared.folders, self._prepared.ready.image)
            try:
                self._warnings += self._scalars.finish(has_succeeded=record.reason == "succeeded")
                self._warnings += self._pruner.finish(record.reason) if self._pruner else []
            finally:
                saved = saver.save()
                self._kept, self._saving = saved.names, ""
                self._warnings += saved.warnings
        self._note("saving its log")
        self._recorder.flush()
        with contextlib.suppress(OSError):  # the job may have removed it
            self._outputs = len(os.listdir(self._prepared.folders.output)) if self._prepared else 0

    def _note_saving(self, progress: str) -> None:
        self._saving = progress
        self._note(progress)

    def _report(self, record: Exit) -> None:
        if record.reason in ("succeeded", "exit", "setup") and self._has_missed_the_share:
            record = limits.UNMOUNTED
        if record.reason == "succeeded" and self._recorder.full_disk:
            record = Exit("exit", f"finished, but {self._recorder.full_disk}.")
        record = replace(
            record,
            message=self._recorder.mask(record.message),
            began=bool(self._orders.peers),
            ran_s=self._status.progress.ran_s,
            tail=self._recorder.tail() if record.reason != "succeeded" else [],
            metrics=self._recorder.metrics,
            best=self._recorder.best,
            log_bytes=self._recorder.log_bytes,
            outputs=self._outputs,
            kept=self._kept,
            warnings=[self._recorder.mask(warning) for warning in (*self._runtime.warnings(), *self._warnings)],
            noexec=forbids_programs(self._folder.root),
            image_user=self._runtime.image_user() if self._job else "",
        )
        self._folder.reserve.unlink(missing_ok=True)
        save(self._folder.status, replace(self._status, exit=record, ended=self._ended))
        ring(self._home.bell)

    def _publish(self, phase: WorkerPhase) -> None:
        now, before = time.monotonic(), self._status
        ready = self._prepared.ready if self._prepared else None
        news = (phase, ready, self._backtraces) != (before.progress.phase, before.ready, before.stacks)
        if not news and now - before.updated < 0.5:
            return
        ran_s = (self._ended or now) - self._started if self._job else 0
        times = round(ran_s, 2), round(now - self._recorder.active_at, 2)
        progress = Progress(*self._folder.key, phase, self._doing, *times, self._recorder.metrics, self._saving)
        self._status = Status(replace(progress, best=self._recorder.best), now, ready, self._backtraces)
        with contextlib.suppress(OSError):  # a full disk is reported by the exit record, which has a reserve
            save(self._folder.status, self._status)
        if news:
            ring(self._home.bell)

    def _note(self, doing: str) -> None:
        self._doing, self._recorder.active_at = doing, time.monotonic()

    def _fail(self, record: Exit) -> None:
        self._failure = self._failure or record
        self._poke()

    def _poke(self) -> None:
        ring(self._folder.bell)

    def _in_background(self, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except SetupFailure as error:
                self._fail(Exit("setup", str(error)))
            except Exception as error:  # whatever it is, the run must hear of it and not hang
                cause = error if isinstance(error, (OSError, GpuyardError)) else repr(error)
                self._fail(Exit("setup", f"could not be set up: {cause}"))
                if self._ended:  # its outcome stands, but not in silence
                    self._warnings.append(f"Its results may not be whole, since saving them failed: {cause}")

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread
