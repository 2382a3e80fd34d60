"""What the scheduler does next, as a pure function of what it knows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import field

from gpuyard.frozen import frozen
from gpuyard.pools.heartbeats import Node
from gpuyard.pools.inbox import Notice
from gpuyard.pools.scheduler import placements
from gpuyard.runs.journal import Step, StoredRun
from gpuyard.runs.transitions import Watched, next_step, worker_progress


@frozen
class Moves:
    steps: list[tuple[StoredRun, Step]] = field(default_factory=list)
    placements: list[tuple[StoredRun, Step]] = field(default_factory=list)  # each assumes the ones before it
    notices: list[Notice] = field(default_factory=list)
    retire: list[str] = field(default_factory=list)


def decide_for_pool(
    runs: Sequence[Watched], nodes: Mapping[str, Node], unreadable: Collection[str] = (), settled: bool = True
) -> Moves:
    """`runs` are in the order of the queue. A node that is not `settled` is just back from an outage."""
    moves, moving = Moves(), set(unreadable)
    for watched in runs:
        run = watched.run
        if run.id in unreadable:
            continue
        if run.has_ended:
            moves.retire.append(run.id)
        elif step := next_step(watched, nodes):
            moves.steps.append((run, step))
            moving.add(run.id)
        else:
            moves.notices.extend(_notices(run, nodes))
    if settled:
        moves.placements.extend(placements(runs, nodes, moving))
    return moves


def is_steady(watched: Watched, nodes: Mapping[str, Node]) -> bool:
    """Whether the heartbeats show that a run still stands as it was last read, with nothing to be done."""
    run = watched.run
    if run.step.phase != "placed" or run.claimed != run.step.number or next_step(watched, nodes):
        return False
    progress = worker_progress(run, nodes)
    return len(progress) == len(run.unfinished) and all(worker.phase != "stopping" for worker in progress.values())


def _notices(run: StoredRun, nodes: Mapping[str, Node]) -> Iterator[Notice]:
    """For each live node that shows no worker for a rank of its own. It may have restarted, or never been told."""
    known = worker_progress(run, nodes)
    for name in sorted({name for rank, name in run.unfinished.items() if rank not in known}):
        if name in nodes and not nodes[name].is_doubted:
            yield Notice(name, run.id, run.step.placement)
