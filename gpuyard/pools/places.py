"""Each waiting run's place in line, and what is ahead of it."""

import itertools
from collections.abc import Collection, Iterator, Sequence

from gpuyard import wording
from gpuyard.frozen import frozen
from gpuyard.plan.value import Plan
from gpuyard.runs.journal import StoredRun

_NAMED = 3


@frozen
class PlaceInLine:
    number: int  # 1 is next
    ahead: str


def places_in(line: Sequence[StoredRun], wanted: Collection[str]) -> Iterator[tuple[str, PlaceInLine]]:
    """Runs with GPUs and runs without stand in two lines."""
    for has_gpus in (True, False):
        ahead: dict[str, tuple[Plan, int]] = {}  # by submission, with how many of its runs
        plans = (run.plan for run in line if bool(run.plan.shape.gpus) == has_gpus)
        for before, plan in enumerate(plans):
            if plan.id in wanted:
                yield (
                    plan.id,
                    PlaceInLine(before + 1, _describe(list(itertools.islice(ahead.values(), _NAMED)), before)),
                )
            first, runs = ahead.get(plan.sweep or plan.id, (plan, 0))
            ahead[plan.sweep or plan.id] = first, runs + 1


def _describe(submissions: Sequence[tuple[Plan, int]], total: int) -> str:
    parts = []
    for plan, runs in submissions:
        facts = [plan.origin.submitted_by, "" if plan.priority == "normal" else f"{plan.priority} priority"]
        what = plan.id if runs == 1 else f"{wording.count(runs, 'trial')} of {plan.sweep}"
        parts.append(f"{what} ({', '.join(filter(None, facts))})" if any(facts) else what)
    others = total - sum(runs for _, runs in submissions)
    return ", ".join(parts) + (f" and {others:,} more" if others else "")
