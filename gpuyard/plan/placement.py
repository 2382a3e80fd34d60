"""Who gets which nodes and GPUs."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from gpuyard.frozen import frozen
from gpuyard.plan.value import Shape

MIN_SLOTS = 8
PEER_TO_PEER = 2  # the least link rank at which two GPUs reach each other without the CPU


@frozen
class Resources:
    """What a node has, or has left. Workers that claim nothing take a slot, so a sweep cannot start all at once."""

    node: str
    gpus: int
    cpus: float
    memory_bytes: int
    slots: int

    @classmethod
    def of(cls, node: str, gpus: int, cpus: float, memory_bytes: int) -> "Resources":
        return cls(node, gpus, cpus, memory_bytes, max(MIN_SLOTS, int(cpus)))

    def holds(self, shape: Shape) -> int:
        """How many workers of this shape fit."""
        pairs = [(self.gpus, shape.gpus), (self.cpus, shape.cpus), (self.memory_bytes, shape.memory_bytes)]
        limits = [math.floor(have / need + 1e-9) for have, need in pairs if need]
        return max(0, min(limits, default=self.slots))

    def without(self, shape: Shape) -> "Resources":
        """What is left beside one worker."""
        return replace(
            self,
            gpus=self.gpus - shape.gpus,
            cpus=self.cpus - shape.cpus,
            memory_bytes=self.memory_bytes - shape.memory_bytes,
            slots=self.slots - (0 if shape.gpus or shape.cpus or shape.memory_bytes else 1),
        )


def occupy(free: dict[str, Resources], shape: Shape, nodes: Iterable[str]) -> None:
    """Take one worker's part out of `free` for each of `nodes`. A node that `free` lacks is skipped."""
    for node in nodes:
        if node in free:
            free[node] = free[node].without(shape)


def place(shape: Shape, per_node: Sequence[Resources]) -> list[str] | None:
    """Each rank's node, on the fewest nodes, or None unless all fit.

    The last node is the tightest one that does, which keeps whole nodes free for large runs and lets idle ones leave.
    """
    left = sorted(per_node, key=lambda resources: (-resources.holds(shape), resources.node))
    nodes: list[str] = []
    while left and (needed := shape.workers - len(nodes)):
        enough = [resources for resources in left if resources.holds(shape) >= needed]
        resources = (
            min(enough, key=lambda resources: (resources.holds(shape), resources.gpus, resources.node))
            if enough
            else left[0]
        )
        left.remove(resources)
        nodes += [resources.node] * min(needed, resources.holds(shape))
    return nodes if len(nodes) == shape.workers else None


def choose_gpus(free: Sequence[int], count: int, links: Mapping[tuple[int, int], int]) -> list[int] | None:
    """The free GPUs whose worst link is best. `links` ranks each pair (low, high); a higher rank is faster."""
    if count > len(free):
        return None
    if count < 2 or not links:
        return sorted(free)[:count]

    def quality(group: Sequence[int]) -> tuple[int, int]:
        ranks = [links.get(pair, 0) for pair in itertools.combinations(group, 2)]
        return min(ranks), sum(ranks)

    # 16 GPUs, the most that one machine links together, have at most 12,870 such groups.
    return list(max(itertools.combinations(sorted(free)[: max(16, count)], count), key=quality))


def lacks_peer_links(gpus: Sequence[int], links: Mapping[tuple[int, int], int]) -> bool:
    return any(links.get(pair, PEER_TO_PEER) < PEER_TO_PEER for pair in itertools.combinations(sorted(gpus), 2))
