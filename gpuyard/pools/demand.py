"""How many nodes a queue needs."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from gpuyard.plan.placement import Resources, occupy, place
from gpuyard.plan.value import Shape
from gpuyard.runs.journal import StoredRun

SPARE_FAILURES = 2


def nodes_for(shape: Shape, node: Resources) -> int | None:
    """How many such nodes a run needs to itself. None if one cannot hold a worker."""
    holds = node.holds(shape)
    return -(-shape.workers // holds) if holds else None


def failures_allowed(queue: Sequence[Shape], node: Resources) -> int:
    """After so many nodes have failed, no more are added."""
    return max((nodes_for(shape, node) or 1 for shape in queue), default=1) + SPARE_FAILURES


def free_and_waiting(
    runs: Sequence[StoredRun], serving: Sequence[Resources], draining: Collection[str]
) -> tuple[list[Resources], list[Shape]]:
    """What each serving node has left, and the runs that need nodes. One that is losing a node needs them all anew.

    `draining` nodes end their work, and take no more.
    """
    free, queue = {resources.node: resources for resources in serving}, []
    for run in runs:
        is_losing = run.step.outcome is not None and run.step.outcome.reason == "node_lost"
        if run.is_placed and not is_losing and set(run.unfinished.values()) <= {*free, *draining}:
            occupy(free, run.plan.shape, run.unfinished.values())
        elif not run.cancel and (run.is_placed or run.needs_nodes):
            queue.append(run.plan.shape)
    return list(free.values()), queue


def unserved(runs: Sequence[StoredRun], free: Sequence[Resources], node: Resources) -> list[StoredRun]:
    """The runs that a pool gives up on when it cannot grow. `free` is what each of its nodes has left.

    A run with another pool to go to does not wait for others to end. But a sweep stays while it has a trial at work.
    """
    per_node, at_work = {one.node: one for one in free}, {run.plan.sweep for run in runs if run.is_placed}
    found = []
    for run in (run for run in runs if run.needs_nodes):
        plan = run.plan
        if chosen := place(plan.shape, list(per_node.values())):
            at_work.add(plan.sweep)
            occupy(per_node, plan.shape, chosen)
            continue
        may_leave = plan.fallbacks and not (plan.sweep and plan.sweep in at_work)
        if may_leave or (nodes_for(plan.shape, node) or 0) > len(free):
            found.append(run)
    return found


def nodes_to_add(free: Sequence[Resources], queue: Sequence[Shape], node: Resources, at_most: int) -> int:
    """`free` is what each node that is there or on its way has left, and `node` is a new one.

    Nodes are added only for runs that could then start, so no part of a gang is paid for while it waits its turn.
    """
    per_node, added = {resources.node: resources for resources in free}, 0
    for shape in queue:
        needed = nodes_for(shape, node)
        if needed is None or needed > len(free) + at_most:
            continue  # it lets later ones pass, as in the queue
        lacking = shape.workers - sum(resources.holds(shape) for resources in per_node.values())
        more = max(0, -(-lacking // node.holds(shape)))
        if added + more > at_most:
            break
        per_node |= {f"+{number}": replace(node, node=f"+{number}") for number in range(added, added + more)}
        added += more
        occupy(per_node, shape, place(shape, list(per_node.values())) or ())
    return added
