"""Admit a pool's runs in the order of its queue. Each gets all its workers or none."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from gpuyard import wording
from gpuyard.frozen import frozen
from gpuyard.plan import fit
from gpuyard.plan.placement import Resources, occupy, place
from gpuyard.plan.value import Plan, Shape
from gpuyard.pools import gpus
from gpuyard.pools.heartbeats import Node
from gpuyard.runs.journal import StoredRun
from gpuyard.runs.transitions import placed_on


@frozen
class Wait:
    """`nodes`: the live ones are too few. `turn`: another run waits ahead of it. `room`: it is next."""

    kind: Literal["nodes", "turn", "room"]
    reason: str  # to follow "Waiting for"
    is_gathering: bool = False  # a part of what it needs is free, and is being kept for it


def admit(runs: Sequence[StoredRun], nodes: Mapping[str, Node]) -> Iterator[tuple[StoredRun, list[str] | Wait]]:
    """Each run that needs nodes, with those that it can have now or else with what it waits for.

    A run that waits for others to end keeps later ones out, so a large one cannot starve. One that the live nodes
    could not hold even if they were empty lets later ones pass, for keeping them out would gain it nothing.
    """
    whole = [node.beat.hardware.resources(name) for name, node in sorted(nodes.items()) if node.is_offered]
    free = {resources.node: resources for resources in whole}
    for run in runs:
        occupy(free, run.plan.shape, run.unfinished.values())
    placed = [run for run in runs if run.is_placed]
    waiting: list[Plan] = []
    for run in (run for run in runs if run.needs_nodes):
        plan, shape = run.plan, run.plan.shape
        if fit.capacity(shape, at_most := gpus.allowed(plan, whole, nodes)) < shape.workers:
            lack = f"nodes: {fit.arithmetic(shape, at_most)}" if whole else "a node"
            yield run, Wait("nodes", lack + gpus.left_out(plan, nodes))
            continue
        if ahead := [other.id for other in waiting if _keeps_out(other, plan)]:
            behind = ahead[0] if len(ahead) == 1 else wording.count(len(ahead), "run")
            yield run, Wait("turn", f"its turn, behind {behind}")
            waiting.append(plan)
            continue
        left = gpus.allowed(plan, free.values(), nodes, placed)
        if not shape.gpus and (passed := next((other for other in waiting if other.shape.gpus), None)):
            left = _beside(passed.shape, left, whole, placed)
        if chosen := place(shape, left):
            occupy(free, shape, chosen)
            placed.append(StoredRun(plan, placed_on(run, chosen)))
            yield run, chosen
        else:
            room = f"it needs {fit.describe(shape)}, and there is room for {fit.capacity(shape, left)}"
            yield run, Wait("room", f"other runs to end: {room}{gpus.left_out(plan, nodes)}", _has_part(shape, left))
            waiting.append(plan)


def _keeps_out(waiting: Plan, later: Plan) -> bool:
    """A run without GPUs never waits behind one with. It holds one up only if they both claim CPUs, or memory."""
    first, second = waiting.shape, later.shape
    if first.gpus:
        return bool(second.gpus) and gpus.contend(waiting, later)
    return not second.gpus or bool((first.cpus and second.cpus) or (first.memory_bytes and second.memory_bytes))


def _beside(
    passed: Shape, left: Sequence[Resources], whole: Sequence[Resources], placed: Sequence[StoredRun]
) -> list[Resources]:
    """What runs without GPUs may have while they pass one that waits. They leave it the CPUs and memory it claims."""
    spare = {resources.node: resources for resources in whole}
    occupy(spare, passed, place(passed, whole) or ())
    for run in (run for run in placed if not run.plan.shape.gpus):
        occupy(spare, run.plan.shape, run.unfinished.values())
    return [
        replace(
            one,
            cpus=min(one.cpus, spare[one.node].cpus),
            memory_bytes=min(one.memory_bytes, spare[one.node].memory_bytes),
        )
        for one in left
    ]


def _has_part(shape: Shape, left: Sequence[Resources]) -> bool:
    if shape.gpus:
        return any(one.gpus > 0 for one in left)
    return any(one.cpus > 0 if shape.cpus else one.slots > 0 for one in left)
