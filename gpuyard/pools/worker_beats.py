"""Where another scheduler places the runs, no agent speaks for a node. There each worker has a heartbeat of its own."""

from collections.abc import Callable, Sequence

from gpuyard.pools.heartbeats import Beat, Node, NodeWatch
from gpuyard.runs.journal import StoredRun
from gpuyard.share.protocol import Share


def beat_name(run: str, placement: int, rank: int) -> str:
    """It stands among the heartbeats in the place of a node's name."""
    return f"{run}.{placement}.{rank}"


class WorkerBeats:
    def __init__(self, share: Share, pool: str, clock: Callable[[], float]) -> None:
        self._watch = NodeWatch(share, pool, clock)

    def look(self, runs: Sequence[StoredRun]) -> dict[str, dict[str, Node]]:
        """Each run's nodes, as that run's workers show them. A node is as silent as the most silent of those."""
        names = {
            (run.id, node, rank): beat_name(run.id, run.step.placement, rank)
            for run in runs
            for rank, node in run.unfinished.items()
        }
        self._watch.look(only=list(names.values()))
        seen, found = self._watch.nodes, {run.id: dict[str, Node]() for run in runs}
        for (run_id, node, _), name in names.items():
            known = found[run_id].get(node, Node(Beat(node)))
            beat = Beat(node, workers=[*known.beat.workers, *seen[name].beat.workers])
            found[run_id][node] = Node(beat, max(known.silent_s, seen[name].silent_s))
        return found
