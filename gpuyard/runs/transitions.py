"""Every step that a run can take, and so every way in which it can end. Pure, so that agents and clients all agree."""

from collections.abc import Mapping
from dataclasses import replace

from gpuyard import wording
from gpuyard.frozen import frozen
from gpuyard.runs.journal import Attempt, Move, Outcome, Step, StoredRun
from gpuyard.runs.liveness import LOST_S, NodeNews, Progress
from gpuyard.runs.metrics import best_of
from gpuyard.runs.verdict import judge, outcome_of, warnings_of, was_only_an_outage

UNWRITTEN_STEP_S = 20.0  # a step that stays claimed but unwritten for this long is passed over
MAX_LOST_NODES = 10
MAX_OUTAGES = 25  # they cost no retry, but a job that chokes the share itself must end some time
MAX_FRUITLESS_LIMITS = 3  # attempts that reach a job's time limit without a checkpoint, and so would for ever
MAX_EVICTIONS = 3  # from one pool, of a run that has another to go to

_ENDINGS = {"failed": "has failed", "cancelled": "was cancelled", "removed": "has been removed"}


@frozen
class Watched:
    """A run, with times on the observer's own clock."""

    run: StoredRun
    step_age_s: float = 0  # since a step was last claimed
    waited_s: float = 0  # since it was submitted, or since its last attempt ended, or since it could start


def next_step(watched: Watched, nodes: Mapping[str, NodeNews]) -> Step | None:
    """The step that a run must take, apart from being placed."""
    run = watched.run
    is_cancelled_in_queue = run.cancel and run.step.phase == "queued"
    if run.has_ended or not (run.plan.is_understood or is_cancelled_in_queue):
        return None
    if run.claimed > run.step.number:
        # Repeating the last step voids the unwritten one, even if its writer turns up later.
        return run.step if watched.step_age_s >= UNWRITTEN_STEP_S else None
    if run.step.phase == "queued":
        if outcome := ending_in_queue(run):
            return replace(run.step, phase="ended", outcome=outcome)
        return _for_want_of_nodes(run, _timed_out(run)) if has_waited_too_long(watched) else None
    lost = {rank for rank, name in run.unfinished.items() if name in nodes and nodes[name].silent_s >= LOST_S}
    if lost == set(run.unfinished):
        return close_attempt(run, worker_progress(run, nodes))
    if run.step.phase == "placed" and (cause := _cause_to_stop(run, nodes, lost)):
        return replace(run.step, phase="stopping", outcome=cause)
    return None


def placed_on(run: StoredRun, nodes: list[str]) -> Step:
    return replace(run.step, phase="placed", nodes=nodes, has_turn=False)


def given_turn(run: StoredRun) -> Step:
    return replace(run.step, has_turn=True)


def without_nodes(run: StoredRun, message: str, evidence: list[str], hint: str, may_pass: bool) -> Step | None:
    """For a run whose pool cannot get it nodes. In its last pool, one with work to lose waits if that `may_pass`."""
    is_waiting = run.step.phase == "queued" and run.claimed == run.step.number
    if not is_waiting or (may_pass and run.attempts and not run.plan.fallbacks) or not run.plan.is_understood:
        return None
    return _for_want_of_nodes(run, Outcome("capacity", message, evidence=evidence, hint=hint))


def _for_want_of_nodes(run: StoredRun, outcome: Outcome) -> Step:
    if run.plan.fallbacks:
        return _moved_on(run, run.step, outcome.message)
    return replace(run.step, phase="ended", outcome=outcome)


def _moved_on(run: StoredRun, queued: Step, why: str) -> Step:
    """Another image brings other packages with it, so then neither stays as it was found."""
    plan, fallback = run.plan, run.plan.fallbacks[0]
    if (fallback.image, fallback.runtime) != (plan.image, plan.runtime):
        queued = replace(queued, image="", image_source="", packages={})
    return replace(queued, moves=[*queued.moves, Move(plan.pool, fallback.pool, why)], has_turn=False)


def told_to_stop(run: StoredRun, cause: Outcome) -> Step | None:
    """For a run whose scheduler wants its nodes back."""
    return replace(run.step, phase="stopping", outcome=cause) if run.step.phase == "placed" else None


def taken_away(
    run: StoredRun, cause: Outcome | None, lost_progress: Mapping[int, Progress], has_checkpointed: bool
) -> Step:
    """The step of a run whose workers are all gone, with what its scheduler has done to it, if anything.

    What the workers say of themselves stands, unless they know only that they were lost or killed.
    """
    step = run.step
    if run.is_placed:
        own = judge(run, run.step.metrics) if run.all_held else None
        is_explained = own and own.reason != "node_lost" and not (own.reason == "exit" and _is_of_memory(cause))
        if cause and not is_explained:
            told = replace(cause, rank=own.rank, exit_code=own.exit_code) if own and _is_of_memory(cause) else cause
            run = replace(run, step=replace(run.step, outcome=told))
        step = close_attempt(run, lost_progress, has_checkpointed)
    if step.phase != "queued":
        return step
    if run.cancel:
        return replace(step, phase="ended", outcome=run.cancel.outcome)
    may_retry = len(step.attempts) > len(run.step.attempts)
    if cause and cause.reason != "node_lost" and (cause.reason == "cancelled" or not may_retry):
        return replace(step, phase="ended", outcome=cause)
    return step


def _is_of_memory(cause: Outcome | None) -> bool:
    return cause is not None and cause.interruption == "memory"


def close_attempt(run: StoredRun, lost_progress: Mapping[int, Progress], has_checkpointed: bool = False) -> Step:
    """Called when every worker has an exit record or is on a lost node."""
    queued = replace(run.step, phase="queued", nodes=[], outcome=None)
    if not run.all_held and not any(record.began for record in run.exits.values()):
        setback = next((rank for rank, record in run.exits.items() if record.reason == "setup"), None)
        if setback is None:
            return queued  # nothing began, so this was no attempt
        return replace(queued, phase="ended", outcome=outcome_of(run, setback))

    first = run.exits.get(0) or lost_progress.get(0)
    metrics = run.step.metrics | (first.metrics if first else {})
    outcome = judge(run, metrics)
    is_free = has_checkpointed if outcome.interruption else was_only_an_outage(run)
    attempt = Attempt(
        run.step.placement,
        run.step.nodes,
        replace(outcome, evidence=[]),
        ran_s=max([0.0, *(one.ran_s for one in run.exits.values()), *(one.ran_s for one in lost_progress.values())]),
        placed_at=run.step.placed_at,
        log_bytes=[run.exits[rank].log_bytes if rank in run.exits else 0 for rank in range(len(run.step.nodes))],
        outputs=max((record.outputs for record in run.exits.values()), default=0),
        kept=[run.exits[rank].kept if rank in run.exits else 0 for rank in range(len(run.step.nodes))],
        warnings=warnings_of(run),
        counts=not (outcome.reason == "node_lost" and is_free),
        pool=run.plan.pool,
        usd_per_hour=run.plan.usd_per_hour,
    )
    ready = run.settled
    queued = replace(
        queued,
        attempts=[*run.step.attempts, attempt],
        metrics=metrics,
        best=best_of(run.plan, run.step.best, first.best if first else {}),
        image=ready.image,
        image_source=ready.image_source,
        packages=ready.packages,
    )
    fruitless = sum(one.counts and one.outcome.interruption == "time_limit" for one in queued.attempts)
    if outcome.interruption == "time_limit" and fruitless >= MAX_FRUITLESS_LIMITS:
        message = f"{outcome.message} It has done so {fruitless} times without writing a checkpoint."
        hint = "Save to $GPUYARD_CHECKPOINTS or to a folder in `checkpoints`, or use a partition with a longer limit."
        return replace(queued, phase="ended", outcome=Outcome("timeout", message, hint=hint))
    if not _may_retry(run, queued.attempts):
        return replace(queued, phase="ended", outcome=outcome)
    evictions = sum(one.pool == run.plan.pool and _is_eviction(one) for one in queued.attempts)
    if evictions >= MAX_EVICTIONS and run.plan.fallbacks:
        return _moved_on(run, queued, f"It had been evicted or had lost a node there {evictions} times.")
    return queued


def _is_eviction(attempt: Attempt) -> bool:
    """A cloud may take a node before its notice is seen. A time limit or an outage of the share is no pool's fault."""
    outcome = attempt.outcome
    if outcome.interruption:
        return outcome.reason == "node_lost" and outcome.interruption != "time_limit"
    return outcome.reason == "node_lost" and attempt.counts


def _may_retry(run: StoredRun, attempts: list[Attempt]) -> bool:
    def tally(*reasons: str) -> int:
        return sum(attempt.counts and attempt.outcome.reason in reasons for attempt in attempts)

    failures = ("exit", "setup", "stalled")
    reason = attempts[-1].outcome.reason
    if reason == "node_lost":
        outages = sum(not (one.counts or one.outcome.interruption) for one in attempts)
        return tally("node_lost") <= MAX_LOST_NODES and outages <= MAX_OUTAGES
    return reason in failures and tally(*failures) <= run.plan.retries


def worker_progress(run: StoredRun, nodes: Mapping[str, NodeNews]) -> dict[int, Progress]:
    return {
        rank: progress
        for rank, name in run.unfinished.items()
        if name in nodes and (progress := nodes[name].progress(run.id, run.step.placement, rank))
    }


def ending_in_queue(run: StoredRun) -> Outcome | None:
    """Why a queued run will never start."""
    if run.cancel:
        return run.cancel.outcome
    for name in run.awaited:
        if ending := _ENDINGS.get(run.endings.get(name, "")):
            hint = "To follow another run, `gpuyard rerun` it with `--set` for its `after` or its `run:` input."
            return Outcome("dependency", f"It was to follow {name}, which {ending}.", hint=hint)
    return None


def has_waited_too_long(watched: Watched) -> bool:
    return watched.run.needs_nodes and 0 < watched.run.plan.queue_timeout_s <= watched.waited_s


def _timed_out(run: StoredRun) -> Outcome:
    return Outcome(
        "capacity",
        f"It did not start within its queue_timeout of {wording.duration(run.plan.queue_timeout_s)}.",
        hint="See `gpuyard nodes` for what the pool has free.",
    )


def _cause_to_stop(run: StoredRun, nodes: Mapping[str, NodeNews], lost: set[int]) -> Outcome | None:
    if run.cancel:
        return run.cancel.outcome
    for rank, name in run.unfinished.items():
        if rank in lost:
            return Outcome("node_lost", f"Node {name} stopped answering.", rank)
        if name in nodes and nodes[name].is_evicted:
            return Outcome("node_lost", f"Node {name} was evicted.", rank, is_eviction=True)
    for rank, record in run.exits.items():
        if record.reason != "succeeded":
            return outcome_of(run, rank)
    return _stall(run, nodes)


def _stall(run: StoredRun, nodes: Mapping[str, NodeNews]) -> Outcome | None:
    limit_s, progress = run.plan.stall_timeout_s, worker_progress(run, nodes)
    if not limit_s or len(progress) < len(run.unfinished):
        return None
    if all(worker.phase in ("setup", "running") and worker.quiet_s >= limit_s for worker in progress.values()):
        silence = wording.duration(limit_s)
        return Outcome("stalled", f"No worker logged, reported a metric or wrote a checkpoint for {silence}.")
    return None
