"""The built-in scheduler: which queued runs to place now and on which nodes, and for which to keep GPUs free."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from gpuyard.pools.heartbeats import Node
from gpuyard.pools.order import account_of
from gpuyard.pools.queue import Wait, admit
from gpuyard.runs.journal import Step, StoredRun
from gpuyard.runs.transitions import Watched, given_turn, placed_on
from gpuyard.share.protocol import CACHED_S


def placements(
    queue: Sequence[Watched], nodes: Mapping[str, Node], moving: Collection[str] = ()
) -> Iterator[tuple[StoredRun, Step]]:
    """Each assumes the ones before it. `moving` are runs that are about to take another step, or could not be read."""
    ages_s = {watched.run.id: watched.step_age_s for watched in queue}
    runs = [watched.run for watched in queue]
    candidates = [_keeping_its_place(run) for run in runs if run.is_placed or run.id not in moving]
    has_rivals = len({account_of(run.plan) for run in runs}) > 1 or any(run.plan.parallel for run in runs)
    for run, chosen in admit(candidates, nodes):
        if isinstance(chosen, Wait):
            # Else each GPU that comes free would go to whoever holds fewer, or to an earlier sweep's next trial.
            is_at_risk = has_rivals and chosen.is_gathering and not run.step.has_turn
            if is_at_risk and run.claimed == run.step.number and run.plan.is_understood:
                yield run, given_turn(run)
            continue
        if not run.plan.is_understood:  # it keeps its place until this agent has been replaced by the newer one
            return
        if run.claimed > run.step.number:  # another agent is placing it; see where, unless it has died meanwhile
            if ages_s[run.id] < CACHED_S:
                return
        elif ages_s[run.id] < _pause_s(run.step):
            return
        else:
            yield run, placed_on(run, chosen)


def _keeping_its_place(run: StoredRun) -> StoredRun:
    """A run that has failed may be queued again, ahead of those that wait. Until that is settled, it frees nothing."""
    has_failed = any(record.reason != "succeeded" for record in run.exits.values())
    return replace(run, exits={}) if has_failed else run


def _pause_s(queued: Step) -> float:
    """Placements that keep being declined slow down, and nodes get time to drop one that was voided."""
    return CACHED_S if queued.voids else min(CACHED_S, 0.05 * queued.number)
