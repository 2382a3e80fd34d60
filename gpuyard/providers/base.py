"""What a provider does for one pool, and what only some pools can do."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

from gpuyard.frozen import frozen
from gpuyard.plan.offer import Offer
from gpuyard.plan.value import Plan, Shape
from gpuyard.pools.heartbeats import Hardware
from gpuyard.providers.status import PoolStatus
from gpuyard.share.protocol import Share
from gpuyard.share.secrets import SecretStore

if TYPE_CHECKING:  # importing Fabric is slow
    from gpuyard.remote.connection import Connection, NodeAccess
    from gpuyard.runs.journal import StoredRun

Warn = Callable[[str], None]


@frozen
class Machine:
    """A node as its provider sees it, which it can do also when no agent runs there."""

    name: str
    hardware: Hardware = field(default_factory=Hardware)
    state: str = ""  # set if the provider knows better than the heartbeat: `unreachable`, `booting`...
    detail: str = ""
    simulated: bool = False


@frozen
class Check:
    """One finding of `doctor`."""

    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    next_step: str = ""


@frozen
class Rate:
    """The price of one kind of node. The names of these fields are JSON that programs read."""

    pool: str
    size: str
    spot: bool
    usd_per_hour: float | None
    source: str | None  # stack, retail or catalog


class PoolClient(Protocol):
    name: str
    share_id: str  # equal for pools that have one share

    @property
    def share(self) -> Share: ...

    @property
    def secrets(self) -> SecretStore: ...

    def connect_ahead(self) -> None:
        """Start on the connections that `offer` needs, without waiting for them."""

    def offer(self) -> Offer:
        """What the pool could hold at its largest. This changes nothing."""

    def machines(self) -> list[Machine]: ...

    def checks(self) -> Iterator[Check]:
        """Whether a job could run here. A fault is a finding, never an exception."""

    def open_share(self, name: str) -> Share:
        """One of the shares in the pool's offer. `work` is the one that holds the runs."""

    def deploy(self) -> None:
        """Put the agent and the pool's settings on the share."""

    def wake(self) -> None:
        """Ring the agents of the nodes that are up, and start any that is not running."""

    def grow(self) -> str:
        """Add the nodes that the queue needs.

        Called after a submission, and again every few seconds while a client waits. Returns what the pool is doing
        about the queue, if that is worth showing.
        """

    def connect(self, node: str) -> "Connection | None":
        """A new SSH connection, which the caller closes. None if the node is this host."""

    def close(self) -> None: ...


@runtime_checkable
class Growable(Protocol):
    """A pool that adds and removes nodes."""

    @property
    def grows_itself(self) -> bool:
        """Whether the stack's nodes may add to it, and not only clients."""

    def shortage(self, shape: Shape) -> tuple[str, set[str]]:
        """What to say of a run of this shape if the pool is too small for it, and the pool's nodes. It only looks."""

    def reconcile(self) -> PoolStatus:
        """Do once what a waiting client and the agents would."""

    def scale(self, nodes: int) -> PoolStatus: ...

    def idle_s_at(self, nodes: int) -> float | None:
        """After how long without work a pool of this size shrinks. None if it stays so."""


@runtime_checkable
class Brokered(Protocol):
    """A pool whose workers are reached through its scheduler, and not by `connect` and their node's heartbeat."""

    def reach_worker(self, run: "StoredRun", rank: int) -> "tuple[NodeAccess, str]":
        """A new way to a live worker's node, which the caller closes, and the root of its `WorkerFolder` there."""


@runtime_checkable
class Priced(Protocol):
    """A pool whose nodes cost money, and book their time to the ledger."""

    def rate(self, pool: str, size: str, spot: bool) -> Rate:
        """For a page of the ledger, whose pool may since have left the stack."""


@frozen
class JobStanding:
    """Where a run stands with another scheduler."""

    job: str
    waits_for: str
    warning: str = ""  # for a run that has its nodes


@runtime_checkable
class Delegating(Protocol):
    """A pool whose runs another scheduler places. It has no agents, and each worker has a heartbeat of its own.

    Its `wake` asks that scheduler, at a pace that it keeps itself, and records the ends that no worker could.
    """

    def prepare(self, plan: Plan, secrets: dict[str, str], doing: Callable[[str], None]) -> str:
        """Put on the share what the nodes could not fetch themselves. The plan's packs are there already.

        Returns the digest of its image, if it has one.
        """

    def check(self, plan: Plan) -> None:
        """Raises Refused for a plan that could never start."""

    def hand_over(self, plans: Sequence[Plan]) -> None:
        """For runs that have just been queued. Raises Refused if the scheduler takes none of them."""

    def standing(self, run: str) -> JobStanding:
        """As of the last `wake`."""

    def release(self, runs: Sequence[str]) -> None:
        """Give up the jobs of runs that a client has ended."""


@runtime_checkable
class Billed(Protocol):
    """A share on which each file that is read costs a call, and each call costs money."""

    @property
    def calls(self) -> int:
        """How many have been made."""

    @property
    def poll_s(self) -> float:
        """The least time between two looks at one thing."""
