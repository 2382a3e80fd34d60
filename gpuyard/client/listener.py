"""How the client's long operations tell what is going on. This base class listens to none of it."""

from collections.abc import Sequence

from gpuyard.frozen import frozen
from gpuyard.pools.heartbeats import Node
from gpuyard.runs.journal import Metrics
from gpuyard.runs.state import RunState


@frozen
class LogLine:
    run: str
    attempt: int
    rank: int
    text: str  # may hold anything that the job printed, terminal escapes too


class Listener:
    def warn(self, text: str) -> None:
        """Something is amiss, but the operation goes on."""

    def phase(self, text: str) -> None:
        """What the client is doing or waiting for."""

    def transfer(self, label: str, done_bytes: int, total_bytes: int) -> None:
        """An upload or download has advanced."""

    def states(self, states: Sequence[RunState], nodes: dict[str, Node]) -> None:
        """The followed runs, and the nodes of their pool."""

    def log(self, lines: Sequence[LogLine]) -> None:
        """New whole lines."""

    def unfinished_line(self, line: LogLine, is_redrawn: bool) -> None:
        """A line that is still being written. A progress bar is one that is redrawn."""

    def metrics(self, rows: Sequence[Metrics]) -> None:
        """New rows of rank 0."""
