"""Order runs by the last value of a metric."""

from collections.abc import Sequence

from gpuyard.errors import Refused
from gpuyard.frozen import frozen
from gpuyard.plan import goals
from gpuyard.plan.settings import differing, settings_of
from gpuyard.plan.value import Plan
from gpuyard.runs.metrics import lowest_is_best
from gpuyard.runs.state import RunState
from gpuyard.spec.problems import suggest

_HELD_OUT = {"eval", "test", "val", "valid", "validation"}


@frozen
class Goal:
    metric: str
    lowest: bool

    def __str__(self) -> str:
        return f"{self.metric}, {'lowest' if self.lowest else 'highest'} first"


@frozen
class Standing:
    plan: Plan
    state: RunState
    place: int | None  # None without a finite value
    value: float | None
    settings: dict[str, str | None]  # those that differ between the runs; None where this one has not set it
    best: float | None = None  # the best value that it had at any step, if that was recorded in this direction


def choose_goal(
    plans: Sequence[Plan], states: Sequence[RunState], metric: str | None = None, lowest: bool | None = None
) -> Goal | None:
    """None if no metric is named and none is known to be a score. A direction is never guessed."""
    names = list(dict.fromkeys(name for state in states for name in state.metrics))
    bounds = {name: lowest for plan in plans for name, lowest in goals.lowest_by_bounds(plan.require).items()}
    searched = {plan.search.metric: plan.search.lowest for plan in plans if plan.search}
    told = bounds | {name: lowest for name, lowest in searched.items() if lowest is not None}
    known = {name: told.get(name, goals.lowest_by_name(name)) for name in names}
    if metric is None:
        metric = next((name for name in searched if name in names), None)
    if metric is None:
        scores = [name for name in names if known[name] is not None]
        metric = min(scores, key=lambda name: (name not in bounds, *_preference(name)), default=None)
        if metric is None:
            return None
    if metric not in names:
        raise Refused(f"None of these runs has the metric `{metric}`.", next_step=suggest(metric, names))
    if (lowest := known[metric] if lowest is None else lowest) is None:
        raise Refused(f"Is a low `{metric}` best, or a high one?", next_step="Pass --lowest or --highest.")
    return Goal(metric, lowest)


def rank(plans: Sequence[Plan], states: Sequence[RunState], goal: Goal | None) -> list[Standing]:
    """Runs that succeeded come first: the last value of any other is that of unfinished or rejected work."""
    settings = [settings_of(plan) for plan in plans]
    names = differing(settings)
    values = [state.metrics.get(goal.metric) if goal else None for state in states]
    sign = 1 if goal and goal.lowest else -1
    keys = [
        (value is None, state.state != "succeeded", sign * (value or 0))
        for value, state in zip(values, states, strict=True)
    ]
    places: dict[tuple[bool, bool, float], int] = {}
    standings = []
    for position, index in enumerate(sorted(range(len(plans)), key=keys.__getitem__), 1):
        place = None if values[index] is None else places.setdefault(keys[index], position)
        own = {name: settings[index].get(name) for name in names}
        best = _best(plans[index], states[index], goal) if goal else None
        standings.append(Standing(plans[index], states[index], place, values[index], own, best))
    return standings


def has_best_values(standings: Sequence[Standing]) -> bool:
    """Whether they are worth a column: always in a search, and else if one is not the last value."""
    return any(one.best is not None and (one.plan.search or one.best != one.value) for one in standings)


def _best(plan: Plan, state: RunState, goal: Goal) -> float | None:
    return state.best.get(goal.metric) if lowest_is_best(plan, goal.metric) == goal.lowest else None


def _preference(name: str) -> tuple[bool, bool]:
    """Held-out data first. Keras logs each such score twice, in no fixed order, once as `..._vs_iterations`."""
    return not goals.words_of(name) & _HELD_OUT, name.endswith("_vs_iterations")
