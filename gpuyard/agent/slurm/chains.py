"""Runs that follow others. Slurm holds a job until theirs have ended, and the share says whether its run may start."""

import contextlib
import math
import os
import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from gpuyard.agent.slurm import closing, commands, handover, waits
from gpuyard.agent.slurm.handover import Turn
from gpuyard.agent.slurm.waits import JobWait
from gpuyard.errors import GpuyardError
from gpuyard.runs.dependencies import Dependencies
from gpuyard.runs.journal import StoredRun
from gpuyard.runs.reader import RunReader
from gpuyard.runs.sweeps import trials_of
from gpuyard.runs.transitions import Watched, next_step
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare
from gpuyard.share.protocol import CACHED_S

_MOST_JOBS = 100  # in one dependency. The latest mostly end last, and a job that starts too early goes back to wait
_SWEEP_LOOK_S = 5.0  # one reading of a sweep's trials serves them all for this long


class _LastRan(NamedTuple):
    at: float
    looked_at: float


class QueuedRuns:
    """Tells what a queued run's next step depends on, for a process that has not been there to watch it."""

    def __init__(self, share: DiskShare) -> None:
        self._share = share
        self._dependencies: dict[tuple[str, float], Dependencies] = {}
        self._last_ran: dict[tuple[tuple[str, float], str], _LastRan] = {}  # by sweep and pool

    def informed(self, run: StoredRun) -> StoredRun:
        """The same run, with the endings of those that it waits for."""
        if run.has_ended or run.step.placement or not run.plan.after:
            return run
        dependencies = self._dependencies_of(run)
        dependencies.look([run])
        open_names = [name for name in run.plan.after if name not in dependencies.informed(run).endings]
        if not all(runs_named(self._share, name) for name in open_names):
            time.sleep(CACHED_S + 0.1)  # only what stays absent for that long has been removed
            dependencies.look([run])
        return dependencies.informed(run)

    def watched(self, run: StoredRun) -> Watched:
        """With times by the share's clock."""
        run, pool = self.informed(run), run.plan.pool
        if run.claimed > run.step.number:
            claim = layout.RunPaths(run.id).record(layout.step_claim(run.claimed))
            return Watched(run, step_age_s=closing.age_s(self._share, pool, claim))
        if run.awaited or not run.plan.queue_timeout_s:
            return Watched(run)
        marks = self._dependencies_of(run).marks_of_waiting(run)
        waited_s = closing.age_s(self._share, pool, *marks)
        if run.plan.parallel and waited_s >= run.plan.queue_timeout_s:
            waited_s = min(waited_s, self._sweep_idle_s(run))
        return Watched(run, waited_s=waited_s)

    def _sweep_idle_s(self, run: StoredRun) -> float:
        """Since a trial last ran in its pool. Waiting for room under `parallel` does not count as waiting for nodes."""
        pool, now = run.plan.pool, time.monotonic()
        key = _submission(run), pool
        if key not in self._last_ran or now - self._last_ran[key].looked_at > _SWEEP_LOOK_S:
            trials = (RunReader(self._share, one).read() for one in trials_of(self._share, layout.sweep_of(run.id)))
            here = [one for one in trials if one and one.plan.pool == pool]
            ends = [layout.RunPaths(one.id).step(one.step.number) for one in here if one.step.attempts]
            idle_s = closing.age_s(self._share, pool, *ends) if ends else math.inf
            self._last_ran[key] = _LastRan(now if any(one.is_placed for one in here) else now - idle_s, now)
        return now - self._last_ran[key].at

    def _dependencies_of(self, run: StoredRun) -> Dependencies:
        return self._dependencies.setdefault(_submission(run), Dependencies(self._share, time.monotonic))


def _submission(run: StoredRun) -> tuple[str, float]:
    """A key that is used again after `rm` gives the same id, but not the same time."""
    return layout.submission_of(run.id), run.plan.origin.submitted_at


def runs_named(share: DiskShare, name: str) -> list[str]:
    """A sweep's trials, or the one run of that id."""
    return trials_of(share, name) if share.missing([layout.RunPaths(name).plan]) else [name]


def awaited_turns(share: DiskShare, run: StoredRun) -> Iterator[tuple[Turn, bool]]:
    """Those of the runs that an informed run waits for, each with whether it waits for that one's whole sweep."""
    for name in run.awaited:
        for one in runs_named(share, name):
            yield handover.last_turn(share, one), one != name


def wait_of(share: DiskShare, run: StoredRun, earlier_waits: int | None = None) -> JobWait:
    """For the job of an informed run. `earlier_waits` is given for a run whose job has started too early."""
    jobs, is_sure = set[str](), earlier_waits is None
    for turn, is_whole in awaited_turns(share, run):
        if turn.job and not turn.is_elsewhere():
            jobs.add(turn.array if is_whole else turn.job)
        else:
            is_sure = False
    latest = sorted(jobs, key=lambda job: [int(part) for part in job.split("_")])[-_MOST_JOBS:]
    return JobWait(latest, 0 if is_sure or not run.awaited else waits.pause_s(earlier_waits or 0))


def end_if_doomed(share: DiskShare, queued: QueuedRuns, run_id: str) -> bool:
    """True if that has ended the run. Its job is the caller's to cancel."""
    reader = RunReader(share, run_id)
    if not (run := reader.read()) or not run.awaited:
        return False
    step = next_step(Watched(queued.informed(run)), {})
    turn = handover.last_turn(share, run_id)
    if not (step and reader.append(run, replace(step, slurm_job=turn.job))):
        return False
    closing.retire(share, reader.known(), turn)
    return True


def end_followers(share: DiskShare, ended: Collection[str]) -> None:
    """End the user's runs that these have doomed, down the whole chain, so that none queues for nodes only to fail.

    A run that is missed here, like another user's, is ended by its own job.
    """
    jobs: list[str] = []
    with contextlib.suppress(GpuyardError, OSError):
        waiting = list(_own_followers(share)) if ended else []
        while ended:
            names, queued = {*ended, *map(layout.sweep_of, ended)}, QueuedRuns(share)
            ended = []
            for after, runs in waiting:
                if not names.isdisjoint(after) and _is_doomed(share, queued, runs[-1]):
                    ended += [run for run in runs if end_if_doomed(share, queued, run)]
            turns = [handover.last_turn(share, run) for run in ended]
            jobs += [turn.job for turn in turns if turn.job and not turn.is_elsewhere()]
    commands.cancel_jobs(jobs[::-1])  # from the chain's end, since each that goes lets the next start


def _is_doomed(share: DiskShare, queued: QueuedRuns, run_id: str) -> bool:
    run = RunReader(share, run_id).read()
    return run is not None and any(ending != "succeeded" for ending in queued.informed(run).endings.values())


def _own_followers(share: DiskShare) -> Iterator[tuple[list[str], list[str]]]:
    """The `after` and the active runs of each submission that has one. It reads one plan for a whole sweep."""
    for pool in share.names(layout.POOLS):
        tickets = layout.queued_tickets(share.names(layout.PoolPaths(pool).active))
        for runs in handover.by_submission(ticket.run for ticket in tickets).values():
            with contextlib.suppress(GpuyardError, OSError):  # a later release's, or one that is not ours to read
                if (run := RunReader(share, runs[-1]).read()) and run.plan.after:
                    given = handover.last_turn(share, run.id).handover
                    if given and given.user == os.getuid():
                        yield run.plan.after, runs
