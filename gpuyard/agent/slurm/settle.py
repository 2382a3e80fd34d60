"""Compare a pool's active runs with Slurm's jobs, and record what those could not. It runs on the login node."""

import contextlib
import os
import time
from dataclasses import dataclass, field, replace

from gpuyard.agent.slurm import closing, commands, endings, handover
from gpuyard.agent.slurm.commands import SlurmJob
from gpuyard.agent.slurm.handover import Turn
from gpuyard.errors import HostError, Refused
from gpuyard.pools.active import ActiveRuns
from gpuyard.pools.run_watch import sweep_cancellers
from gpuyard.runs.journal import Cancel, Step, StoredRun
from gpuyard.runs.reader import RunReader
from gpuyard.runs.transitions import MAX_LOST_NODES, Watched, next_step, without_nodes
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare
from gpuyard.share.records import NewerFormat
from gpuyard.share.secrets import ShareSecrets

UNANSWERED_S = commands.DEADLINE_S + 10  # a turn that has no job after this long was left by a process that died


@dataclass(frozen=True)
class Findings:
    jobs: dict[str, SlurmJob] = field(default_factory=dict)  # the live ones, by run
    unsent: dict[str, int] = field(default_factory=dict)  # runs that no job serves, each with its last turn


class Settling:
    """It asks `squeue` once. Another user's runs are only looked at, since Slurm may hide that user's jobs."""

    def __init__(self, share: DiskShare, pool: str, live_turns: dict[str, Turn]) -> None:
        """It keeps `live_turns` up to date, to spare the next one those reads."""
        self._live_turns = live_turns
        self._share = share
        self._pool = pool
        self._paths = layout.PoolPaths(pool)
        self._found = Findings()
        self._unwanted: list[str] = []  # jobs whose runs have ended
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
        own = {run: turn for run, turn in own.items() if jobs.get(run) or not turn.is_elsewhere()}
        unexplained = [turn.job for run, turn in own.items() if not jobs.get(run) and self._is_unexplained(turn)]
        accounted = commands.accounted(unexplained) if unexplained else {}
        steady: set[str] = set()  # arrays of which a waiting member needed nothing, so that the others need nothing
        for run, turn in own.items():
            job = jobs.get(run) or accounted.get(turn.job)
            waits_in = job.name if job and job.state == "PENDING" and not job.restarts else None
            if waits_in in steady or (job and job.state == "RUNNING"):
                continue
            with contextlib.suppress(NewerFormat, FileNotFoundError):  # a later release's, or one just removed
                self._settle(RunReader(self._share, run), turn, job)
            if job and waits_in and job.id not in self._unwanted:
                steady.add(waits_in)
        cancel_jobs(self._unwanted)
        return self._found

    def _settle(self, reader: RunReader, turn: Turn, job: SlurmJob | None) -> None:
        run = reader.read()
        if run is None or not run.plan.is_understood:
            return
        if (by := self._cancellers.get(layout.sweep_of(run.id))) is not None and not run.cancel:
            run = replace(run, cancel=Cancel(by))
        is_live = job is not None and not job.is_over
        is_gone = not is_live and bool(job or turn.job) and handover.last_turn(self._share, run.id) == turn
        if not run.has_ended and (step := self._step(run, turn, job, is_gone)):
            if not reader.append(run, replace(step, slurm_job=step.slurm_job or turn.job)):
                return
            run = reader.known()
        if run.has_ended:
            closing.retire(self._share, run, turn)
            self._unwanted += [job.id] if job and job.state == "PENDING" else []
        elif is_gone and run.claimed == run.step.number and not run.is_placed:
            self._submit_again(reader, run, turn)
        elif not (is_live or turn.job) and (not turn.number or self._age_s(run, turn) > UNANSWERED_S):
            self._found.unsent[run.id] = turn.number

    def _step(self, run: StoredRun, turn: Turn, job: SlurmJob | None, is_gone: bool) -> Step | None:
        if run.claimed > run.step.number:
            claim = layout.RunPaths(run.id).record(layout.step_claim(run.claimed))
            return next_step(Watched(run, step_age_s=closing.age_s(self._share, self._pool, claim)), {})
        if is_gone and turn.handover:
            log = handover.read_log(self._share, turn.handover)
            cause = endings.end_of(job.id if job else turn.job, job, log)
            step = closing.step_after(self._share, run, cause, {})
            return None if step == run.step else step
        if not run.is_placed:
            return next_step(Watched(run, waited_s=closing.waited_s(self._share, run)), {})
        if job and turn.handover and job.state == "PENDING" and job.restarts > run.step.slurm_restarts:
            log = handover.read_log(self._share, turn.handover) or ""
            why = endings.interruption(job.id, job, log, run.step.slurm_restarts)
            return closing.step_after(self._share, run, why, {})
        return None

    def _submit_again(self, reader: RunReader, run: StoredRun, turn: Turn) -> None:
        assert turn.handover
        handover.file_log(self._share, run.id, turn)
        try:
            if turn.number > len(run.step.attempts) + MAX_LOST_NODES:
                raise Refused(f"Slurm has ended {turn.number} jobs of this run, most of them before they began.")
            for job_id in handover.submit(self._share, turn.handover.batch, {run.id: turn.number}).values():
                self._found.jobs[run.id] = SlurmJob(job_id, "PENDING")
        except Refused as refusal:
            end_refused(self._share, reader, refusal)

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


def end_refused(share: DiskShare, reader: RunReader, refusal: Refused) -> None:
    run = reader.read()
    step = run and without_nodes(run, refusal.message, list(refusal.evidence), refusal.next_step, may_pass=False)
    if run and step and reader.append(run, step):
        closing.retire(share, run, Turn())


def cancel_jobs(job_ids: list[str]) -> None:
    """Members of one array go in one request. A job that is missed here starts, finds its run ended, and exits."""
    arrays: dict[str, list[str]] = {}
    for job_id in job_ids:
        array, _, index = job_id.partition("_")
        arrays.setdefault(array, []).append(index)
    if arrays:
        with contextlib.suppress(HostError):
            names = [f"{job}_[{','.join(members)}]" if members[0] else job for job, members in arrays.items()]
            commands.ask("scancel", "--quiet", *names)
