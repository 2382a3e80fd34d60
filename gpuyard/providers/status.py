"""A pool's size, and what a client has just done about it."""

from dataclasses import field

from gpuyard import wording
from gpuyard.frozen import frozen


@frozen
class PoolStatus:
    """The names of these fields are JSON that programs read."""

    pool: str
    target: int | None  # None if the pool could not be looked at
    nodes: dict[str, int]  # how many are in each state
    added: int = 0
    removed: list[str] = field(default_factory=list)
    ended: list[str] = field(default_factory=list)  # runs that could not get nodes, or whose `after` failed
    problem: str = ""
    next_step: str = ""
    moved: list[str] = field(default_factory=list)  # runs that have gone on to their next pool

    @property
    def summary(self) -> str:
        if self.target is None:
            return f"Pool {self.pool}: its state is not known."
        states = ", ".join(f"{number} {state}" for state, number in self.nodes.items() if number)
        return f"Pool {self.pool}: target {wording.count(self.target, 'node')}; {states or 'none is up'}."
