"""What planning and a worker ask of a framework. The answers are in `gpuyard.engines`, which builds on `plan`."""

from collections.abc import Callable, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any

from gpuyard.frozen import frozen
from gpuyard.plan.placement import Resources
from gpuyard.plan.seat import Peer, Seat
from gpuyard.plan.value import Plan, Shape


@frozen
class Launcher:
    """A Python or shell program that runs in place of the command on every worker. Its arguments are the command."""

    program: Path
    files: dict[str, str] = field(default_factory=dict)  # texts to put beside it, by name


class Engine:
    """The defaults are those of `engine: none`."""

    images: tuple[str, str] | None = None  # the default ones, with GPUs and without
    stops_all_at_once = False  # its processes get TERM together, and not the trainer first

    def default_image(self, gpu: bool) -> str | None:
        return self.images[0 if gpu else 1] if self.images else None

    def shape(self, asked: Shape, per_node: Sequence[Resources]) -> Shape:
        return asked

    def plan_fields(self, command: str | list[str], shape: Shape, per_node: Sequence[Resources]) -> dict[str, Any]:
        """What it adds to a plan's `extra`. Raises ValueError for a command that could not run."""
        return {}

    def describe(self, plan: Plan) -> str:
        """Those fields, for a dry run."""
        return ""

    def variables(self, seat: Seat) -> dict[str, str]:
        return {}

    def threads(self, cpus: float, seat: Seat) -> int | None:
        """For each process of a worker that has so many CPUs. None leaves that to the framework."""
        return max(1, int(cpus))

    def setup(self, plan: Plan, seat: Seat) -> str:
        """Shell lines that precede the job's own."""
        return ""

    def launcher(self, plan: Plan, seat: Seat) -> Launcher | None:
        return None

    def meet(
        self, rank: int, peers: Sequence[Peer], launcher: Path, warn: Callable[[str], None]
    ) -> Callable[[], None] | None:
        """Connects a supervisor to its peers', before it is ready. What it returns serves the launcher's folder."""
        return None
