"""Compare a pool's active runs with Slurm's jobs, and record what those could not. It mostly runs on the login node."""

import contextlib
import os
import time
from dataclasses import field, replace
from pathlib import Path

from gpuyard.agent.slurm import alarm, chains, closing, commands, dispatch, endings, handover
from gpuyard.agent.slurm.chains import QueuedRuns
from gpuyard.agent.slurm.commands import SlurmJob
from gpuyard.agent.slurm.handover import Turn
from gpuyard.errors import GpuyardError, Refused
from gpuyard.frozen import frozen
from gpuyard.pools.active import ActiveRuns
from gpuyard.pools.run_watch import sweep_cancellers
from gpuyard.runs.journal import Cancel, Step, StoredRun
from gpuyard.runs.reader import RunReader
from gpuyard.runs.transitions import MAX_LOST_NODES, next_step
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare
from gpuyard.share.fresh import FreshShare
from gpuyard.share.records import NewerFormat
from gpuyard.share.secrets import ShareSecrets

UNANSWERED_S = commands.DEADLINE_S + 10  # a turn that has no job after this long was left by a process that died


@frozen
class Findings:
    jobs: dict[str, SlurmJob] = field(default_factory=dict)  # the live ones, by run
    unsent: dict[str, int] = field(default_factory=dict)  # runs that no job serves, each with its last turn


class Memory:
    """What one settling of a pool has read that the next need not."""

    def __init__(self, share: DiskShare) -> None:
        self.live_turns: dict[str, Turn] = {}
        self.queued = QueuedRuns(share)


class Settling:
    """It asks `squeue` once. Another user's runs are only looked at, since Slurm may hide that user's jobs."""

    def __init__(self, share: DiskShare, pool: str, memory: Memory | None = None) -> None:
        """Without a `memory` it runs in a job, which leaves a run that Slurm refuses to the next client."""
        self._is_in_job, memory = memory is None, memory or Memory(share)
        self._live_turns, self._queued = memory.live_turns, memory.queued
        self._share = share
        self._pool = pool
        self._paths = layout.PoolPaths(pool)
        self._found = Findings()
        self._unwanted: list[str] = []  # jobs whose runs have ended or moved
        self._ended: list[str] = []
        self._moved: dict[str, StoredRun] = {}
        self._cancellers: dict[str, str] = {}

    def run(self) -> Findings:
        names = self._share.names(self._paths.active)
        # Before the question, so that each job that a turn names is in the answer unless Slurm has forgotten it.
        runs = [ticket.run for ticket in layout.queued_tickets(names)]
        turns = {run: self._live_turns.get(run) or handover.last_turn(self._share, run) for run in runs}
        if layout.gates(names) or not all(turn.number for turn in turns.values()):
            self._clear_abandoned()
        self._cancellers = sweep_cancellers(self._share, self._pool, turns)
        users = {turn.handover.user for turn in turns.values() if turn.handover}
        known = {(job.name, job.index): job for job in (commands.jobs_of(users) if users else ())}
        jobs = {run: known.get((one.handover.name, one.handover.index)) for run, one in turns.items() if one.handover}
        self._found.jobs.update({run: job for run, job in jobs.items() if job and not job.is_over})
        self._live_turns.clear()
        self._live_turns.update({run: turns[run] for run in self._found.jobs if turns[run].job})
        own = {run: turn for run, turn in turns.items() if self._is_ours(run, turn)}
        own = {run: turn for run, turn in own.items() if jobs.get(run) or not self._is_elsewhere(turn)}
        unexplained = [turn.job for run, turn in own.items() if not jobs.get(run) and self._is_unexplained(turn)]
        accounted = commands.accounted(unexplained) if unexplained else {}
        steady: set[str] = set()  # arrays of which a waiting member needed nothing, so that the others need nothing
        for run, turn in own.items():
            job = jobs.get(run) or accounted.get(turn.job)
            waits_in = job.name if job and job.state == "PENDING" and not job.restarts else None
            if (waits_in in steady and not self._has_moved(turn)) or (job and job.state == "RUNNING"):
                continue
            with contextlib.suppress(NewerFormat, FileNotFoundError):  # a later release's, or one just removed
                self._settle(RunReader(self._share, run), turn, job)
            if job and waits_in and job.id not in self._unwanted:
                steady.add(waits_in)
        self._send_moved(turns)
        chains.end_followers(self._share, self._ended)
        commands.cancel_jobs(self._unwanted)
        return self._found

    def _settle(self, reader: RunReader, turn: Turn, job: SlurmJob | None) -> None:
        run = reader.read()
        if run is None or not run.plan.is_understood:
            return
        if (by := self._cancellers.get(layout.sweep_of(run.id))) is not None and not run.cancel:
            run = replace(run, cancel=Cancel(by))
        is_live = job is not None and not job.is_over
        is_gone = not is_live and bool(job or turn.job) and turn.pool == run.plan.pool == self._pool
        is_gone = is_gone and handover.last_turn(self._share, run.id) == turn
        if not run.has_ended and (step := self._step(run, turn, job, is_gone)):
            if not reader.append(run, replace(step, slurm_job=step.slurm_job or turn.job)):
                return
            run = reader.known()
        waiting = [job.id] if job and job.state == "PENDING" else []
        if run.has_ended:
            closing.retire(self._share, run, turn)
            self._ended.append(run.id)
            self._unwanted += waiting
        elif run.plan.pool != self._pool or self._has_moved(turn):
            self._moved[run.id] = run
            self._unwanted += waiting if turn.pool != run.plan.pool else []
        elif is_gone and run.claimed == run.step.number and not run.is_placed:
            self._submit_again(run, turn)
        elif not (is_live or turn.job) and (not turn.number or self._age_s(run, turn) > UNANSWERED_S):
            self._found.unsent[run.id] = turn.number

    def _step(self, run: StoredRun, turn: Turn, job: SlurmJob | None, is_gone: bool) -> Step | None:
        if run.claimed > run.step.number:
            return next_step(self._queued.watched(run), {})
        if is_gone and turn.handover:
            log = handover.read_log(self._share, turn.handover)
            cause = endings.end_of(job.id if job else turn.job, job, log)
            step = closing.step_after(self._share, run, cause, {})
            return None if step == run.step else step
        if not run.is_placed:
            return next_step(self._queued.watched(run), {})
        if job and turn.handover and job.state == "PENDING" and job.restarts > run.step.slurm_restarts:
            log = handover.read_log(self._share, turn.handover) or ""
            why = endings.interruption(job.id, job, log, run.step.slurm_restarts)
            return closing.step_after(self._share, run, why, {})
        return None

    def _submit_again(self, run: StoredRun, turn: Turn) -> None:
        assert turn.handover
        handover.file_log(self._share, run.id, turn)
        batch = turn.handover.batch
        if (jobs := turn.number - batch.waits) > len(run.step.attempts) + len(run.step.moves) + MAX_LOST_NODES:
            refusal = Refused(f"Slurm has ended {jobs} jobs of this run, most of them before they began.")
            dispatch.end_refused(self._share, [run.id], refusal)
        else:
            self._note(dispatch.send(self._share, batch, {run.id: turn.number}, self._is_in_job))

    def _send_moved(self, turns: dict[str, Turn]) -> None:
        """A sweep's trials go together, so that they are one array in their next pool too."""
        for run_id in self._moved:
            self._found.jobs.pop(run_id, None)
            self._live_turns.pop(run_id, None)
            if turns[run_id].pool != self._moved[run_id].plan.pool:
                handover.file_log(self._share, run_id, turns[run_id])
        for pool in {run.plan.pool for run in self._moved.values()}:
            there = (run.id for run in self._moved.values() if run.plan.pool == pool)
            for group in handover.by_submission(there).values():
                sent = dispatch.send_moved(self._share, [self._moved[run] for run in group], turns, self._is_in_job)
                self._note(sent)
                if pool == self._pool and not sent.pool:  # only this pool's client knows how to submit them
                    self._found.unsent.update({run: turns[run].number for run in group})

    def _note(self, sent: dispatch.Sent) -> None:
        self._found.jobs.update({run: SlurmJob(job, "PENDING") for run, job in sent.jobs.items()})
        if not self._is_in_job:
            dispatch.end_refused(self._share, sent.refused, sent.refusal)

    def _is_elsewhere(self, turn: Turn) -> bool:
        return not self._has_moved(turn) and turn.is_elsewhere()

    def _has_moved(self, turn: Turn) -> bool:
        return turn.pool not in ("", self._pool)

    def _is_ours(self, run: str, turn: Turn) -> bool:
        if turn.handover:
            return turn.handover.user == os.getuid()
        with contextlib.suppress(FileNotFoundError):
            return (self._share.root / layout.RunPaths(run).plan).stat().st_uid == os.getuid()
        return False

    def _is_unexplained(self, turn: Turn) -> bool:
        if not (turn.job and turn.handover):
            return False
        return not endings.interruption(turn.job, None, handover.read_log(self._share, turn.handover) or "", 0)

    def _age_s(self, run: StoredRun, turn: Turn) -> float:
        return closing.age_s(self._share, self._pool, layout.RunPaths(run.id).turn(turn.number))

    def _clear_abandoned(self) -> None:
        """Submissions whose client died half way."""
        active = ActiveRuns(self._share, self._pool, time.monotonic)
        for name in active.survey().abandoned:
            active.retire(name, ShareSecrets(self._share))


def settle_awaited(share: DiskShare, run: StoredRun) -> None:
    """For an informed run whose job has started too early. Slurm may have killed the job of one that it follows."""
    with contextlib.suppress(GpuyardError, OSError):
        for pool in {turn.pool for turn, _ in chains.awaited_turns(share, run) if turn.pool}:
            Settling(share, pool).run()


def ring_alarm(root: Path, pool: str, name: str, earlier: int) -> None:
    share = FreshShare(root, layout.AGENTS)
    try:
        Settling(share, pool).run()
    finally:
        alarm.set_again(share, pool, name, earlier)
