"""How a run's workers are doing, and how long their node may be silent."""

from dataclasses import field
from typing import Literal, Protocol

from gpuyard.frozen import frozen
from gpuyard.runs.journal import Metrics

DOUBT_S = 12.0  # silent for this long, a node gets no new work
FENCE_S = 20.0  # unable to renew for this long, a node kills its workers
LOST_S = 35.0  # silent for this long, its peers retry them. The margin covers slow kills and cached listings

WorkerPhase = Literal["waiting", "preparing", "setup", "running", "stopping"]


@frozen
class Progress:
    """How one worker is doing."""

    run: str
    placement: int
    rank: int
    phase: WorkerPhase = "waiting"
    detail: str = ""
    ran_s: float = 0
    quiet_s: float = 0  # since it last logged, reported a metric or wrote a checkpoint
    metrics: Metrics = field(default_factory=dict)
    saving: str = ""  # how far it is with the files of its working folder
    best: Metrics = field(default_factory=dict)


class NodeNews(Protocol):
    """What an observer knows of a node, however it has learnt that."""

    @property
    def silent_s(self) -> float: ...

    @property
    def is_evicted(self) -> bool: ...

    def progress(self, run: str, placement: int, rank: int) -> Progress | None: ...
