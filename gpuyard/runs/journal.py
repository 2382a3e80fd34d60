"""A run's records: the steps that the pool agrees on, and what each worker reports.

Step N is written by whoever makes the folder `step-N`, so there is one line of decisions and no leader. A step holds
the run's whole state, and the highest one counts:

    queued -> placed -> stopping -> queued or ended
    queued -> ended          placed -> queued or ended          queued -> queued, with its turn or in its next pool
"""

from dataclasses import field
from typing import Any, Literal

from gpuyard.frozen import frozen
from gpuyard.plan.value import Pins, Plan

Metrics = dict[str, float | None]  # None: the value was NaN or infinite

Reason = Literal[
    "succeeded",
    "cancelled",
    "pruned",
    "exit",
    "setup",
    "stalled",
    "timeout",
    "node_lost",
    "capacity",
    "requirement",
    "budget",
    "dependency",
]


@frozen
class Outcome:
    reason: Reason
    message: str = ""
    rank: int | None = None
    exit_code: int | None = None
    evidence: list[str] = field(default_factory=list)
    hint: str = ""
    is_eviction: bool = False  # the cloud has given notice, so there is time for a last checkpoint
    interruption: str = ""  # what Slurm did to the run's job, such as `preemption`, `time_limit`, `memory` or `cancel`
    extra: dict[str, Any] = field(default_factory=dict, compare=False)  # a later release's fields, here and below


@frozen
class Attempt:
    """An attempt that is over."""

    placement: int
    nodes: list[str]
    outcome: Outcome
    ran_s: float = 0
    placed_at: float = 0
    ended_at: float = 0
    log_bytes: list[int] = field(default_factory=list)  # by rank. A reader that sees less has a stale view
    outputs: int = 0  # likewise, the names in its output folder
    kept: list[int] = field(default_factory=list)  # likewise by rank, the names in its folder of kept files
    warnings: list[str] = field(default_factory=list)
    counts: bool = True  # toward its limit on retries; a share's outage does not, nor an interruption that lost little
    pool: str = ""  # empty if a release before 0.3.0 closed it
    usd_per_hour: float = 0
    extra: dict[str, Any] = field(default_factory=dict, compare=False)


@frozen
class Move:
    """A run has left one pool of its list for the next."""

    left: str
    to: str
    why: str
    extra: dict[str, Any] = field(default_factory=dict, compare=False)


@frozen
class Step:
    phase: Literal["queued", "placed", "stopping", "ended"] = "queued"
    number: int = 0
    placement: int = 0  # the number of the step that chose `nodes`
    nodes: list[str] = field(default_factory=list)  # by rank
    outcome: Outcome | None = None  # why it is stopping, or how it ended
    attempts: list[Attempt] = field(default_factory=list)
    metrics: Metrics = field(default_factory=dict)
    best: Metrics = field(default_factory=dict)  # of each metric whose goal is known
    moves: list[Move] = field(default_factory=list)
    has_turn: bool = False  # GPUs are being kept free for it, so only a run of higher priority may pass it
    image: str = ""  # the image's id, once an attempt has found it; later attempts use the same
    image_source: str = ""
    packages: dict[str, str] = field(default_factory=dict)  # likewise, the versions that it installed
    slurm_job: str = ""  # the job that had it last
    slurm_restarts: int = 0  # how often Slurm had restarted that job by then
    voids: bool = False  # it repeats the last whole step, to void one that was claimed and never written
    placed_at: float = 0  # times of day are the writer's: for showing, never for deciding
    at: float = 0
    extra: dict[str, Any] = field(default_factory=dict, compare=False)


@frozen
class Held:
    """A worker has its GPUs and ports."""

    address: str
    gpus: list[int]
    ports: list[int]
    warning: str = ""


@frozen
class Stage:
    """A part of a worker's start, or of its node's, by that node's time of day."""

    name: str
    began_at: float
    ended_at: float


@frozen
class Ready:
    """A worker has its code, inputs and image, and reaches its peers. All start when all are ready."""

    image: str = ""
    image_source: str = ""  # the name by which a registry serves exactly this image
    at: float = 0
    stages: list[Stage] = field(default_factory=list, compare=False)
    packages: dict[str, str] = field(default_factory=dict)  # each one's version, by name

    @classmethod
    def pinned(cls, pins: Pins) -> "Ready":
        """What the run that is being repeated had found."""
        return cls(pins.image, pins.image_source, packages=pins.packages)


@frozen
class Backtraces:
    """Where a stalled worker stands."""

    dump: str = ""
    gpu_use: str = ""
    tail: list[str] = field(default_factory=list)


@frozen
class Exit:
    """A worker is gone, and so are its processes.

    `declined`: it never got its GPUs. `stopped`: it was told to. `fenced`: its node lost the share.
    """

    reason: Literal[
        "succeeded", "exit", "setup", "timeout", "budget", "pruned", "node_lost", "declined", "stopped", "fenced"
    ]
    message: str = ""
    code: int | None = None
    began: bool = False  # it may have written to the attempt's folder
    ran_s: float = 0
    out_of_memory: bool = False
    tail: list[str] = field(default_factory=list)
    metrics: Metrics = field(default_factory=dict)
    best: Metrics = field(default_factory=dict)
    log_bytes: int = 0
    outputs: int = 0  # how many names it saw in the output folder
    kept: int = 0  # how many names it put into its folder of kept files
    warnings: list[str] = field(default_factory=list)
    image_user: str = ""  # the user that its image was built for, if it ran as another
    noexec: bool = False  # its working folder was on a disk that runs no programs
    failures_before: int = 0  # how many other ranks were known to have failed; this orders them without a clock


@frozen
class Cancel:
    by: str

    @property
    def outcome(self) -> Outcome:
        return Outcome("cancelled", f"Cancelled by {self.by}.")


@frozen
class StoredRun:
    """All that the share says about a run. Workers' records are those of the current placement, by rank."""

    plan: Plan  # as it is on the pool that the run is in now
    step: Step = field(default_factory=Step)
    claimed: int = 0  # the highest step claimed; above `step.number` while that one is being written
    cancel: Cancel | None = None
    held: dict[int, Held] = field(default_factory=dict)
    ready: dict[int, Ready] = field(default_factory=dict)
    backtraces: dict[int, Backtraces] = field(default_factory=dict)
    exits: dict[int, Exit] = field(default_factory=dict)
    endings: dict[str, str] = field(default_factory=dict)  # of the runs in `after`, as far as the reader knows them
    is_throttled: bool = False  # as many of its sweep's trials as may are running, or ahead of it

    @property
    def id(self) -> str:
        return self.plan.id

    @property
    def is_placed(self) -> bool:
        return self.step.phase in ("placed", "stopping")

    @property
    def has_ended(self) -> bool:
        return self.step.phase == "ended"

    @property
    def awaited(self) -> list[str]:
        """The runs in its `after` that are not known to have succeeded."""
        return [] if self.step.placement else [run for run in self.plan.after if self.endings.get(run) != "succeeded"]

    @property
    def needs_nodes(self) -> bool:
        """It is queued, and could start if it had them."""
        return self.step.phase == "queued" and not self.awaited and not self.is_throttled

    @property
    def may_need_nodes(self) -> bool:
        """Now or in a moment, since a run that is stopping may be queued again at once."""
        return self.needs_nodes or self.step.phase == "stopping"

    def usd_per_hour_of(self, attempt: Attempt) -> float:
        """Releases before 0.3.0 recorded neither an attempt's pool nor its price."""
        return attempt.usd_per_hour if attempt.pool else self.plan.usd_per_hour

    @property
    def spent_usd(self) -> float:
        """In the attempts that are over, at their planned prices."""
        return sum(one.ran_s * self.usd_per_hour_of(one) for one in self.step.attempts) / 3600

    @property
    def all_held(self) -> bool:
        return self.is_placed and len(self.held) == len(self.step.nodes)

    @property
    def all_ready(self) -> bool:
        return self.is_placed and len(self.ready) == len(self.step.nodes)

    @property
    def settled(self) -> Ready:
        """The image and packages that rank 0 found, in this attempt or an earlier one. All workers use the same."""
        return self.ready.get(0, Ready(self.step.image, self.step.image_source, packages=self.step.packages))

    @property
    def attempts(self) -> int:
        """How many have begun. A placement that some node declined is no attempt."""
        return len(self.step.attempts) + self.all_held

    @property
    def unfinished(self) -> dict[int, str]:
        """The node of each rank that has no exit record."""
        return {rank: node for rank, node in enumerate(self.step.nodes) if self.is_placed and rank not in self.exits}
