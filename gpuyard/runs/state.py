"""A run as users see it. The names of these fields are the JSON that programs read, so they never change."""

from collections.abc import Mapping
from dataclasses import field
from datetime import datetime, timezone
from typing import Literal

from gpuyard import wording
from gpuyard.frozen import frozen
from gpuyard.runs.journal import Metrics, Outcome, StoredRun
from gpuyard.runs.liveness import DOUBT_S, NodeNews, Progress
from gpuyard.runs.metrics import best_of
from gpuyard.runs.transitions import worker_progress

State = Literal["queued", "starting", "running", "succeeded", "failed", "cancelled"]

_NOTICE_S = 120.0  # how long a rank may be quiet beside active ones before that is worth a warning


@frozen
class WorkerState:
    rank: int
    node: str
    gpus: list[int]
    phase: str
    detail: str = ""


@frozen
class AttemptState:
    attempt: int
    nodes: list[str]
    result: str  # succeeded, cancelled, or the reason of its failure
    message: str
    started_at: str | None
    ended_at: str | None
    ran_s: float
    pool: str = ""
    usd_per_hour: float = 0


@frozen
class Cost:
    """An estimate, from the time that nodes booked to a run."""

    usd: float = 0
    boot_usd: float = 0
    work_usd: float = 0
    idle_usd: float = 0


@frozen
class RunState:
    id: str
    name: str
    state: State
    reason: str | None = None
    message: str = ""
    exit_code: int | None = None
    failed_rank: int | None = None
    attempts: int = 0
    metrics: Metrics = field(default_factory=dict)
    evidence: list[str] = field(default_factory=list)
    hint: str = ""
    warnings: list[str] = field(default_factory=list)
    stack: str = ""
    pool: str = ""
    simulated: bool = False
    image: str | None = None
    image_id: str | None = None
    workers: list[WorkerState] = field(default_factory=list)
    history: list[AttemptState] = field(default_factory=list)
    ran_s: float = 0
    sweep: str | None = None
    sweep_values: dict[str, str] = field(default_factory=dict)
    key: str | None = None
    resumes: str | None = None
    submitted_at: str | None = None
    submitted_by: str = ""
    commit: str | None = None
    dirty: bool | None = None
    ended_at: str | None = None
    usd_per_hour: float = 0  # at most, as planned
    cost: Cost | None = None  # only in a run's summary, and only on a cloud
    packages: dict[str, str] = field(default_factory=dict)
    reruns: str | None = None
    project: str | None = None
    slurm_job: str | None = None
    gpus: int = 0  # of all its workers
    best: Metrics = field(default_factory=dict)  # of each metric whose goal is known
    priority: str = "normal"
    after: list[str] = field(default_factory=list)
    place_in_line: int | None = None  # 1 is next. None unless it waits in gpuyard's own queue

    @property
    def has_ended(self) -> bool:
        return self.state in ("succeeded", "failed", "cancelled")

    @property
    def is_pruned(self) -> bool:
        return self.reason == "pruned"


def shown_state(state: RunState) -> str:
    """Its state, but `pruned` for a trial that its search has cancelled."""
    return "pruned" if state.is_pruned else state.state


def describe(run: StoredRun, nodes: Mapping[str, NodeNews], waits_for: str = "") -> RunState:
    plan, step, progress = run.plan, run.step, worker_progress(run, nodes)
    outcome = step.outcome if run.has_ended and step.outcome else None
    state, first = _state(run), run.exits.get(0) or progress.get(0)
    return RunState(
        id=plan.id,
        name=plan.name,
        state=state,
        reason=outcome.reason if outcome and outcome.reason != state else None,
        message=outcome.message if outcome else _activity(run, progress, waits_for),
        exit_code=outcome.exit_code if outcome else None,
        failed_rank=outcome.rank if outcome else None,
        attempts=run.attempts,
        metrics=step.metrics | (first.metrics if first else {}),
        evidence=outcome.evidence if outcome else [],
        hint=outcome.hint if outcome else "",
        warnings=_warnings(run, nodes, progress),
        stack=plan.stack,
        pool=plan.pool,
        simulated=plan.simulated,
        image=plan.image,
        image_id=run.settled.image or None,
        workers=[_worker(run, rank, progress.get(rank)) for rank in range(len(step.nodes))],
        history=[
            AttemptState(
                number,
                one.nodes,
                one.outcome.reason,
                one.outcome.message,
                _time(one.placed_at),
                _time(one.ended_at),
                one.ran_s,
                one.pool or plan.pool,
                run.usd_per_hour_of(one),
            )
            for number, one in enumerate(step.attempts, 1)
        ],
        ran_s=sum(one.ran_s for one in step.attempts) + max((one.ran_s for one in progress.values()), default=0),
        sweep=plan.sweep,
        sweep_values=plan.sweep_values,
        key=plan.key,
        resumes=plan.resumes,
        submitted_at=_time(plan.origin.submitted_at),
        submitted_by=plan.origin.submitted_by,
        commit=plan.origin.commit,
        dirty=plan.origin.dirty,
        ended_at=_time(step.at) if run.has_ended else None,
        usd_per_hour=plan.usd_per_hour,
        packages=run.settled.packages,
        reruns=plan.reruns,
        project=plan.origin.project,
        slurm_job=step.slurm_job or None,
        gpus=plan.shape.workers * plan.shape.gpus,
        best=best_of(plan, step.best, first.best if first else {}),
        priority=plan.priority,
        after=plan.after,
    )


def _state(run: StoredRun) -> State:
    if run.has_ended:
        reason = (run.step.outcome or Outcome("exit")).reason
        return "succeeded" if reason == "succeeded" else "cancelled" if reason in ("cancelled", "pruned") else "failed"
    if not run.is_placed:
        return "queued"
    return "running" if run.all_ready else "starting"


def _activity(run: StoredRun, progress: Mapping[int, Progress], waits_for: str) -> str:
    saving = next((f"Rank {rank} is {one.saving}." for rank, one in progress.items() if one.saving), "")
    if run.cancel:
        return f"Stopping: cancelled by {run.cancel.by}. {saving}".strip()
    if run.step.outcome:
        return f"Stopping: {run.step.outcome.message} {saving}".strip()
    if saving:
        return saving
    if run.awaited:
        return f"Waiting for {wording.some(run.awaited)} to succeed."
    if not run.is_placed:
        return f"Waiting for {waits_for or 'a node to take it up'}."
    if absent := sorted({node for rank, node in run.unfinished.items() if rank not in run.held}):
        return f"Waiting for {', '.join(absent)} to take it up."
    for rank, worker in progress.items():
        if worker.phase == "preparing" and worker.detail and rank not in run.ready:  # a heartbeat lags behind
            return f"Rank {rank} is {worker.detail}."
    return "Running its setup." if run.plan.setup and any(one.phase == "setup" for one in progress.values()) else ""


def _worker(run: StoredRun, rank: int, progress: Progress | None) -> WorkerState:
    phase = "exited" if rank in run.exits else progress.phase if progress else "waiting"
    gpus = run.held[rank].gpus if rank in run.held else []
    return WorkerState(rank, run.step.nodes[rank], gpus, phase, progress.detail if progress else "")


def _warnings(run: StoredRun, nodes: Mapping[str, NodeNews], progress: Mapping[int, Progress]) -> list[str]:
    last = run.attempts if run.has_ended else 0
    latest = {text: number for number, attempt in enumerate(run.step.attempts, 1) for text in attempt.warnings}
    warnings = [
        *run.plan.warnings,
        *(f"It moved from pool {move.left} to {move.to}. {move.why}" for move in run.step.moves),
        *(text if number == last else f"Attempt {number}: {text}" for text, number in latest.items()),
        *(f"Rank {rank}: {held.warning}" for rank, held in run.held.items() if held.warning),
    ]
    for name in sorted(set(run.unfinished.values())):
        if name in nodes and nodes[name].silent_s >= DOUBT_S:
            warnings.append(f"Node {name} has gone silent. If it stays so, the run goes on elsewhere.")
    running = {rank: worker for rank, worker in progress.items() if worker.phase == "running"}
    return warnings + _laggards(running, min(_NOTICE_S, run.plan.stall_timeout_s / 2 or _NOTICE_S))


def _laggards(running: Mapping[int, Progress], notice_s: float) -> list[str]:
    """Many jobs report from rank 0 alone, so a rank is compared only with a majority that does report steps."""
    steps = {rank: step for rank, worker in running.items() if (step := worker.metrics.get("step")) is not None}
    if len(steps) < 2 or max(worker.ran_s for worker in running.values()) < notice_s:
        return []
    lead, warnings = max(steps.values()), []
    for rank, worker in running.items():
        if rank not in steps:
            if 2 * len(steps) > len(running):
                warnings.append(f"Rank {rank} has reported no step, while the others have.")
        elif worker.quiet_s >= notice_s and steps[rank] < lead:
            warnings.append(f"Rank {rank} has been quiet at step {wording.metric(steps[rank])}, while others go on.")
        elif steps[rank] < lead / 2:
            warnings.append(f"Rank {rank} lags: it has made fewer than half the steps of the fastest.")
    return warnings


def _time(seconds: float) -> str | None:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ") if seconds else None
