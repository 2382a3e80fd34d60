"""A job's batch process: it starts a task for each worker, and takes the run's steps.

An attempt that has failed is retried on the same nodes. When those are taken away, the job goes back into the queue.
"""

import contextlib
import logging
import math
import os
import queue
import signal
import time
from dataclasses import replace
from pathlib import Path

from gpuyard.agent.actions import take_step
from gpuyard.agent.pacing import pause_after
from gpuyard.agent.reserve import ShareReserve
from gpuyard.agent.slurm import alarm, allocation, chains, closing, commands, endings, handover
from gpuyard.agent.slurm.chains import QueuedRuns
from gpuyard.agent.slurm.conventions import OUTAGE_S, RESERVE
from gpuyard.agent.slurm.launch import SrunLaunch
from gpuyard.agent.slurm.leaving import Leaving
from gpuyard.agent.slurm.settle import settle_awaited
from gpuyard.pools.heartbeats import Node, NodeWatch
from gpuyard.pools.run_watch import RunWatch
from gpuyard.pools.worker_beats import WorkerBeats
from gpuyard.runs.journal import Outcome, Step, StoredRun
from gpuyard.runs.liveness import LOST_S
from gpuyard.runs.transitions import Watched, next_step, placed_on, told_to_stop, worker_progress
from gpuyard.share import layout
from gpuyard.share.fresh import FreshShare
from gpuyard.share.protocol import CACHED_S
from gpuyard.worker.limits import CHECKPOINT_GRACE_S

log = logging.getLogger("gpuyard.agent")

_FIRST_QUESTION_S = 5.0  # a job that is over by then never asks Slurm anything
_SAVING_S = 60.0  # for a worker to save its files after its grace, before the time limit
_LAUNCHES = 3  # a run that has work to lose goes back into the queue this often if its tasks do not start


class _Superseded(Exception):
    """The run has been removed, or has been given to another job."""


class JobHead:
    def __init__(self, root: Path, name: str, index: int, run_id: str, bundle: Path) -> None:
        self._share = FreshShare(root, layout.AGENTS)
        self._run_id, self._name, self._index, self._bundle = run_id, name, index, bundle
        self._job, self._restarts = allocation.job_id(os.environ), allocation.restarts(os.environ)
        self._turn = handover.last_turn(self._share, run_id)
        self._pool = self._turn.pool
        self._leaving = Leaving(self._share, run_id, self._turn, self._job, self._restarts)
        self._queued = QueuedRuns(self._share)
        self._watch = RunWatch(self._share, run_id, time.monotonic)
        self._beats = WorkerBeats(self._share, self._pool, time.monotonic)
        self._complain = ShareReserve(self._share, self._pool, RESERVE).complain
        self._news = queue.SimpleQueue[None]()  # which, unlike an Event, a signal's handler may use
        self._began = self._changed_at = time.monotonic()
        self._ask_time_at = self._began + _FIRST_QUESTION_S
        self._is_told_to_end = False
        self._cause: Outcome | None = None  # why the job itself is ending

    def run(self) -> int:
        """Its exit status, which tells Slurm's users whether the run failed."""
        signal.signal(signal.SIGTERM, self._hear_term)
        log.info(endings.START_MARK)
        try:
            self._check_turn()
            run = self._take_over()
            if self._is_early(run):
                settle_awaited(self._share, self._queued.informed(run))
                self._queued = QueuedRuns(self._share)
                if self._is_early(run := self._take_over()):
                    self._leaving.wait_again(self._queued.informed(run))
                    return 0
            while not run.has_ended and self._attempt():
                self._check_turn()
                run = self._look().run
            run = self._look().run
        except _Superseded:
            with contextlib.suppress(OSError):
                logs = self._share.root.glob(layout.PoolPaths("*").slurm_log(self._name, str(self._index)))
                self._share.remove([str(path) for path in logs])  # which no run will ever take in
            return 0
        except OSError as error:
            log.warning("%s", error)
            if self._watch.last and self._may_try_elsewhere(self._watch.last):
                self._leaving.requeue()
            return 1
        if not run.has_ended:
            self._leaving.go_on(run)
            return 0
        closing.retire(self._share, run, self._turn)
        reason = run.step.outcome.reason if run.step.outcome else ""
        if reason != "succeeded" or run.plan.sweep:  # the last trial ends a sweep, of which another may have failed
            chains.end_followers(self._share, [run.id])
        self._leaving.call_off()
        return int(reason not in ("succeeded", "cancelled", "pruned"))

    def _is_here(self, run: StoredRun) -> bool:
        return not run.has_ended and run.plan.pool == self._pool

    def _is_early(self, run: StoredRun) -> bool:
        return self._is_here(run) and bool(self._queued.informed(run).awaited)

    def _take_over(self) -> StoredRun:
        """Slurm gives up a node while its processes still run. So nothing starts until the earlier workers are gone."""
        run = self._look().run
        watch = NodeWatch(self._share, closing.pool_of_workers(run), time.monotonic)
        if self._is_here(run) and not run.is_placed:
            watched = self._queued.watched(run)
            # An overdue run has its nodes now, so it gains nothing by queueing in its next pool.
            self._take(run, next_step(replace(watched, waited_s=0) if run.plan.fallbacks else watched, {}))
        while (run := (watched := self._look()).run).step.placement and self._is_here(run):
            beats = closing.heartbeats(run)
            names = [Path(path).stem for path in set(beats).difference(self._share.missing(beats))]
            watch.look(only=names)
            earlier = run.step.slurm_job
            cause = endings.interruption(earlier, None, self._log(), 0) or endings.requeued(earlier)
            if run.claimed > run.step.number:
                self._take(run, next_step(watched, {}))
            elif any(watch.nodes[name].silent_s < LOST_S for name in names):
                self._take(run, told_to_stop(run, cause))
            elif run.is_placed:
                self._take(run, closing.step_after(self._share, run, cause, {}))
            else:
                self._share.remove(beats)
                break
            self._wait()
        return run

    def _attempt(self) -> bool:
        """True if another may follow on these nodes."""
        run = self._take_over()
        if not self._is_here(run) or self._cause:
            return False
        log.info(endings.ATTEMPT_MARK)
        arguments = [str(self._bundle), "slurm", str(self._share.root), "task", run.id, str(run.claimed)]
        launch = SrunLaunch(arguments, run.plan.shape.workers, lambda: self._news.put(None))
        try:
            if not self._place(launch):
                return False
            alarm.cancel_alarms(self._turn, [run.id])
            is_whole = self._follow(launch)
            if (last := self._watch.reader.known()).has_ended:  # at once, since its client may be about to `rm` it
                closing.retire(self._share, last, self._turn)
            is_over = launch.wait()
        finally:
            launch.end()
        return is_whole and is_over and not self._cause

    def _place(self, launch: SrunLaunch) -> bool:
        while (run := (watched := self._look()).run).step.phase == "queued" and self._is_here(run):
            if (step := next_step(replace(watched, waited_s=0), {})) or run.claimed > run.step.number:
                self._take(run, step)
            elif self._cause or launch.has_failed:
                cause = self._cause or self._ask_why() or endings.bad_launch(self._job, self._log())
                if cause.reason == "node_lost" or (cause.interruption == "launch" and self._may_try_elsewhere(run)):
                    return False
                self._take(run, replace(closing.step_after(self._share, run, cause, {}), slurm_job=self._job))
            elif nodes := launch.nodes:
                step = replace(placed_on(run, nodes), slurm_job=self._job, slurm_restarts=self._restarts)
                if self._take(run, step):
                    return True
            self._wait()
        return False

    def _may_try_elsewhere(self, run: StoredRun) -> bool:
        """After a fault that may be this node's. A run that has never started most likely has a wrong setting."""
        blameless = max(run.attempts, run.step.slurm_restarts + 1)  # which includes starts that came too early
        return run.attempts > 0 and self._restarts < blameless + _LAUNCHES

    def _follow(self, launch: SrunLaunch) -> bool:
        """Until the attempt is closed. True if all its workers could say how they ended."""
        placement = self._watch.reader.known().step.placement
        while (run := (watched := self._look()).run).is_placed and run.step.placement == placement:
            try:
                nodes = self._beats.look([run])[run.id]
            except OSError as error:
                self._complain(error)
                nodes = {}
            self._check_time_limit(run)
            if run.step.outcome and run.step.outcome.interruption:  # as from this job's next head
                self._cause = self._cause or run.step.outcome
            step = next_step(watched, nodes)
            if run.claimed > run.step.number:
                self._take(run, step)
            elif (step and step.phase in ("queued", "ended")) or launch.ended_s > CACHED_S:
                if self._take(run, self._closing_step(run, nodes, launch)):
                    return not run.unfinished
            else:
                self._take(run, (told_to_stop(run, self._cause) if self._cause else None) or step)
            self._wait()
        return False

    def _closing_step(self, run: StoredRun, nodes: dict[str, Node], launch: SrunLaunch) -> Step:
        endings_seen, cause = {record.reason for record in run.exits.values()}, self._cause
        if not cause and not run.cancel and (run.unfinished or endings_seen != {"succeeded"}):
            launch.wait()
            was_signalled = any(map(closing.died_of_term, run.exits.values()))
            if run.unfinished or was_signalled or endings_seen & {"node_lost", "declined"}:
                cause = self._ask_why()
            else:
                cause = endings.interruption(self._job, None, self._log(), self._restarts)
            if cause and cause.interruption != "memory":
                self._cause = cause
        step = closing.step_after(self._share, run, cause, worker_progress(run, nodes))
        if step.phase == "queued" and step.attempts == run.step.attempts and not cause:
            return closing.step_after(self._share, run, endings.bad_launch(self._job, self._log()), {})
        return step

    def _check_time_limit(self, run: StoredRun) -> None:
        """Slurm's own warning is up to a minute off. It asks again before it stops, since a limit can be raised."""
        now = time.monotonic()
        if self._cause or now < self._ask_time_at:
            return
        if not (job := commands.job_with(self._job)):
            self._ask_time_at = now + commands.DEADLINE_S
            return
        left_s = math.inf if job.left_s is None else job.left_s
        margin_s = min(max(run.plan.grace_s, CHECKPOINT_GRACE_S) + _SAVING_S, (now - self._began + left_s) / 3)
        if left_s <= margin_s + 1:
            self._cause = endings.time_limit(self._job)
        self._ask_time_at = now + left_s - margin_s

    def _hear_term(self, *_: object) -> None:
        self._is_told_to_end = True
        self._news.put(None)

    def _heed_term(self) -> None:
        """KILL follows within seconds, so a job that must come back is requeued while its workers stop."""
        self._is_told_to_end = False
        job = commands.job_with(self._job)
        found = endings.interruption(self._job, job, self._log(), self._restarts)
        if not found and job and job.state == "RUNNING":  # as when its node shuts down
            self._cause = self._cause or endings.requeued(self._job)
            return
        self._cause = found or endings.end_of(self._job, job, self._log())
        if self._cause.reason == "node_lost" and not (self._watch.last and self._watch.last.cancel):
            self._leaving.requeue()

    def _ask_why(self) -> Outcome | None:
        return endings.interruption(self._job, commands.job_with(self._job), self._log(), self._restarts)

    def _check_turn(self) -> None:
        last = handover.last_turn(self._share, self._run_id)
        if not last.handover or last.handover.name != self._name:
            raise _Superseded

    def _look(self) -> Watched:
        """It waits out an outage of the share. The workers fence themselves meanwhile."""
        since, before = time.monotonic(), self._watch.last
        while True:
            if self._is_told_to_end:
                self._heed_term()
            try:
                watched = self._watch.look_in(self._pool)
            except OSError as error:
                self._complain(error)
                if time.monotonic() - since > OUTAGE_S:
                    raise
                time.sleep(1)
                continue
            if watched is None:
                raise _Superseded
            if watched.run != before:
                self._changed_at = time.monotonic()
            return watched

    def _log(self) -> str:
        with contextlib.suppress(OSError):
            return (handover.read_log(self._share, self._turn.handover) or "") if self._turn.handover else ""
        return ""

    def _take(self, run: StoredRun, step: Step | None) -> bool:
        try:
            return step is not None and take_step(self._watch.reader, run, step, self._complain)
        except OSError as error:
            self._complain(error)
            return False

    def _wait(self) -> None:
        with contextlib.suppress(queue.Empty):
            self._news.get(timeout=pause_after(self._changed_at))
