"""Runs with a damaged record, as a crash of the share's host can leave them. They can still be read and removed."""

import time
from collections.abc import Iterable
from dataclasses import replace

from gpuyard.plan.value import Plan, Shape
from gpuyard.runs.journal import Outcome, StoredRun
from gpuyard.runs.reader import RunReader
from gpuyard.runs.transitions import close_attempt
from gpuyard.share import layout
from gpuyard.share.protocol import Share

WRITING_S = 0.5  # a record that is still not whole after this long is not merely being written
_DAMAGED = "damaged"  # a feature that no release has, so that nobody takes a step by such a plan


def is_stand_in(plan: Plan) -> bool:
    return _DAMAGED in plan.features


def stand_in(share: Share, run_id: str, stack: str, pools: Iterable[str]) -> Plan:
    """In place of a damaged plan, what the rest of the share tells. The first of `pools` is the default."""
    pools = list(pools)
    plan = Plan(
        run_id,
        run_id,
        "",
        stack,
        next((pool for pool in pools if is_listed(share, pool, run_id)), pools[0]),
        warnings=[f"The plan of {run_id} is damaged on the share. `gpuyard rm {run_id}` removes the run."],
        features=[_DAMAGED],
    )
    step = (RunReader(share, run_id, plan).read() or StoredRun(plan)).step
    return replace(plan, shape=Shape(max(1, len(step.nodes), *(len(attempt.nodes) for attempt in step.attempts))))


def is_listed(share: Share, pool: str, run_id: str) -> bool:
    return any(ticket.run == run_id for ticket in layout.tickets(share.names(layout.PoolPaths(pool).active)))


def with_true_end(reader: RunReader, run: StoredRun) -> StoredRun:
    """A run leaves the queue only once it has ended. If its last step is then unreadable, other records tell how."""
    pools = [*(move.left for move in run.step.moves), *run.plan.pools]
    if run.has_ended or run.claimed == run.step.number or any(is_listed(reader.share, one, run.id) for one in pools):
        return run
    time.sleep(WRITING_S)
    again = reader.read() or run
    if (again.step, again.claimed) != (run.step, run.claimed):
        return again
    step = close_attempt(again, {}) if again.is_placed else again.step
    if step.phase != "ended":
        outcome = again.cancel.outcome if again.cancel else Outcome("capacity", "It ended while it waited for nodes.")
        step = replace(step, phase="ended", outcome=outcome)
    warning = "The record of its end is damaged on the share, so its state comes from its other records."
    plan = replace(run.plan, warnings=[*run.plan.warnings, warning])
    return StoredRun(plan, replace(step, number=run.claimed), run.claimed)
