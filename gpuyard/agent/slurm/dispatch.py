"""Decide which jobs a submission's runs get: in which arrays, after which other jobs, and in which of their pools."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpuyard.agent.slurm import alarm, chains, closing, commands, handover
from gpuyard.agent.slurm.chains import QueuedRuns
from gpuyard.agent.slurm.handover import Batch, Turn
from gpuyard.agent.slurm.waits import jobs_ahead
from gpuyard.errors import Refused
from gpuyard.pools.markers import move_markers
from gpuyard.runs.journal import StoredRun
from gpuyard.runs.reader import RunReader
from gpuyard.runs.transitions import without_nodes
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare


@dataclass
class Sent:
    jobs: dict[str, str] = field(default_factory=dict)  # by run
    refused: list[str] = field(default_factory=list)  # the runs that no pool would take. They are still queued
    refusal: Refused | None = None
    pool: str = ""  # the last that was tried
    alarm_fault: str = ""


def send(share: DiskShare, batch: Batch, turns: Mapping[str, int], is_in_job: bool = False) -> Sent:
    """Submit runs of one submission, whose last turns these are. Those that a pool refuses move on to their next.

    Raises HostError if Slurm does not answer.
    """
    sent = Sent()
    while True:
        _send_to_pool(share, batch, turns, sent)
        # A site may refuse all that comes from a compute node, which is no reason to leave a pool.
        if not (sent.refusal and batch.later) or (is_in_job and not _would_be_taken_later(batch)):
            return sent
        words = " ".join(sent.refusal.evidence[:-1])
        refusal = Refused(f"{sent.refusal.message} {words}".strip())
        moved = [run for run_id in sent.refused if (run := _give_up_pool(share, run_id, refusal))]
        sent.refused, sent.refusal = [], None
        hand_markers_on(share, moved)
        if not (following := batch.on(batch.later[0].pool)) or not following.is_here():
            return sent
        batch, turns = following, {run.id: handover.last_turn(share, run.id).number for run in moved}


def send_moved(share: DiskShare, runs: Sequence[StoredRun], turns: Mapping[str, Turn], is_in_job: bool = False) -> Sent:
    """For runs of one submission that have moved to one pool. Those that its cluster must submit get no job here."""
    hand_markers_on(share, runs)
    pool = runs[0].plan.pool
    behind = {run.id: turn for run in runs if (turn := turns[run.id]).pool != pool}
    batch = next((turn.handover.batch.on(pool) for turn in behind.values() if turn.handover), None)
    if not (batch and batch.is_here()):
        return Sent()
    return send(share, batch, {run: turn.number for run, turn in behind.items()}, is_in_job)


def hand_markers_on(share: DiskShare, runs: Sequence[StoredRun]) -> None:
    """For runs that are now in one pool."""
    for left in dict.fromkeys(move.left for run in runs for move in run.step.moves):
        move_markers(share, left, {run.id for run in runs}, runs[0].plan.pool)


def end_refused(share: DiskShare, run_ids: Sequence[str], refusal: Refused | None) -> None:
    """One that has another pool moves to it instead, and is submitted when that pool is next settled."""
    runs = [run for run_id in run_ids if refusal and (run := _give_up_pool(share, run_id, refusal))]
    hand_markers_on(share, [run for run in runs if not run.has_ended])
    for run in (ended := [run for run in runs if run.has_ended]):
        closing.retire(share, run, Turn())
    chains.end_followers(share, [run.id for run in ended])


def _send_to_pool(share: DiskShare, batch: Batch, turns: Mapping[str, int], sent: Sent) -> None:
    sent.pool, queued, runs = batch.pool, QueuedRuns(share), list(turns)
    if not runs or not (first := RunReader(share, runs[0]).read()):
        return
    first = queued.informed(first)
    if any(ending != "succeeded" for ending in first.endings.values()):
        chains.end_followers(share, [run for run in runs if chains.end_if_doomed(share, queued, run)])
        return
    wait = chains.wait_of(share, first, batch.waits - 1 if batch.waits else None)
    parallel = first.plan.parallel if first.plan.sweep else 0
    earlier = _other_jobs(share, batch.pool, turns) if parallel else []
    size, before = max(1, commands.array_limit()) if len(runs) > 1 else 1, len(sent.jobs)
    for start in range(0, len(runs), size):
        part = {run: turns[run] for run in runs[start : start + size]}
        own = replace(wait, jobs=[*wait.jobs, *jobs_ahead(earlier, len(part), parallel)])
        try:
            jobs = handover.submit(share, batch, part, own, parallel)
        except Refused as refusal:
            sent.refused, sent.refusal = runs[start:], refusal
            break
        sent.jobs |= jobs
        earlier += Counter(job.partition("_")[0] for job in jobs.values()).items()
    if batch.alarm_options and len(sent.jobs) > before:
        name = layout.sweep_of(first.id) if len(runs) > 1 else first.id
        sent.alarm_fault = alarm.set_alarm(share, batch, name, queued.watched(first)) or sent.alarm_fault


def _other_jobs(share: DiskShare, pool: str, runs: Collection[str]) -> list[tuple[str, int]]:
    """Those of the same sweep in the pool, oldest first, each with the number of its trials that have not ended."""
    sweep = layout.sweep_of(next(iter(runs)))
    active = [ticket.run for ticket in layout.tickets(share.names(layout.PoolPaths(pool).active))]
    turns = [handover.last_turn(share, run) for run in active if layout.sweep_of(run) == sweep and run not in runs]
    sizes = Counter(turn.array for turn in turns if turn.job and turn.pool == pool)
    return sorted(sizes.items(), key=lambda item: int(item[0]))


def _give_up_pool(share: DiskShare, run_id: str, refusal: Refused) -> StoredRun | None:
    """The run, if that has moved or ended it."""
    run = (reader := RunReader(share, run_id)).read()
    step = run and without_nodes(run, refusal.message, list(refusal.evidence), refusal.next_step, may_pass=False)
    return reader.known() if run and step and reader.append(run, step) else None


def _would_be_taken_later(batch: Batch) -> bool:
    return any(one.is_here() and not handover.rehearse(one.options).returncode for one in batch.later)
