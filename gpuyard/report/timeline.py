"""A run's life as phases: the wait, the start and the work of each attempt, and what the start was made of."""

from collections.abc import Mapping, Sequence

from gpuyard.frozen import frozen
from gpuyard.runs.journal import Attempt, Outcome, Ready, StoredRun

_NOTICEABLE_S = 1.0


@frozen
class Phase:
    attempt: int
    name: str  # queued, starting or running; or a stage of a start
    start_s: float  # since the submission
    length_s: float
    result: str = ""  # how the attempt ended, on its last phase


@frozen
class Start:
    """What an attempt's slowest worker waited for. Its stages may overlap."""

    attempt: int
    node: str
    stages: list[Phase]  # their `start_s` counts from the first of them

    @property
    def length_s(self) -> float:
        return max(stage.start_s + stage.length_s for stage in self.stages)


def starts_of(run: StoredRun, ready: Mapping[int, Mapping[int, Ready]]) -> list[Start]:
    """`ready` is by placement and rank. What a node did before the attempt began to wait cost the run no time."""
    placements = [(one.placement, one.nodes) for one in run.step.attempts]
    placements += [(run.step.placement, run.step.nodes)] if run.is_placed else []
    waits_began = [run.plan.origin.submitted_at, *(one.ended_at for one in run.step.attempts)]
    starts = []
    for number, ((placement, nodes), since) in enumerate(zip(placements, waits_began, strict=False), 1):
        rank, slowest = max(ready.get(placement, {}).items(), key=lambda item: item[1].at, default=(0, Ready()))
        stages = sorted((one for one in slowest.stages if one.ended_at > since), key=lambda one: one.began_at)
        phases = [
            Phase(number, one.name, one.began_at - stages[0].began_at, max(0.0, one.ended_at - one.began_at))
            for one in stages
        ]
        if sum(phase.length_s for phase in phases) >= _NOTICEABLE_S:
            starts.append(Start(number, nodes[rank], phases))
    return starts


def phases_of(run: StoredRun, ready: Mapping[int, Sequence[Ready]], now: float) -> list[Phase]:
    """`ready` holds the workers' records by placement. Several clocks gave the times, so none may run backwards."""
    ends: list[tuple[int, str, float, str]] = []
    attempts: list[tuple[Attempt, str]] = [(one, one.outcome.reason) for one in run.step.attempts]
    if run.is_placed:
        current = Attempt(run.step.placement, run.step.nodes, Outcome("exit"), 0, run.step.placed_at, now)
        attempts.append((current, ""))
    for number, (attempt, result) in enumerate(attempts, 1):
        ends.append((number, "queued", attempt.placed_at, ""))
        workers = ready.get(attempt.placement, ())
        if all_ready := len(workers) == run.plan.shape.workers:
            ends.append((number, "starting", max(worker.at for worker in workers), ""))
        ends.append((number, "running" if all_ready else "starting", attempt.ended_at, result))
    outcome = run.step.outcome
    if run.step.phase == "queued":
        ends.append((len(attempts) + 1, "queued", now, ""))
    elif run.has_ended and outcome and (not attempts or run.step.at > attempts[-1][0].ended_at):
        ends.append((len(attempts) + 1, "queued", run.step.at, outcome.reason))

    phases, start_s = [], 0.0
    for number, name, at, ending in ends:
        length_s = max(0.0, at - run.plan.origin.submitted_at - start_s)
        phases.append(Phase(number, name, start_s, length_s, ending))
        start_s += length_s
    return phases
