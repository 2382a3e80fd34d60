"""A worker's folder on its node, and the records by which the agent and the supervisor talk through it."""

from dataclasses import field
from pathlib import Path
from typing import Literal, NamedTuple

from gpuyard.frozen import frozen
from gpuyard.node.home import Home, NodeConfig
from gpuyard.plan.seat import Peer
from gpuyard.plan.value import Plan
from gpuyard.plan.worker import Folders
from gpuyard.runs.journal import Backtraces, Exit, Held, Ready
from gpuyard.runs.liveness import Progress
from gpuyard.share.layout import RunPaths
from gpuyard.worker.visits.relay import DOOR


class WorkerKey(NamedTuple):
    run: str
    placement: int
    rank: int

    @classmethod
    def parse(cls, name: str) -> "WorkerKey":
        run, placement, rank = name.rsplit(".", 2)
        return cls(run, int(placement), int(rank))

    def __str__(self) -> str:
        return f"{self.run}.{self.placement}.{self.rank}"


@frozen
class Assignment:
    """Written once by the agent. The secrets go by a pipe, and are not in it."""

    worker_id: str  # unique on the host
    config: NodeConfig
    plan: Plan
    attempt: int
    held: Held
    locks: list[int]
    gpu_uuids: list[str] = field(default_factory=list)
    cuda_devices: list[str] = field(default_factory=list)  # the same, where CUDA has to be told by those
    interface: str = ""
    node_cpus: float = 0
    node_gpus: int = 0  # real ones
    has_peers: bool = False  # other nodes could take the run over
    earlier_s: float = 0  # how long earlier attempts ran
    earlier_usd: float = 0  # and what they cost
    image: Ready | None = None  # the image and packages of earlier attempts
    task_home: str = ""  # under Slurm, the folder of the task that stands in for the node's agent

    @property
    def node_home(self) -> Home:
        """Where its node keeps caches and unsaved files, for all workers."""
        return self.config.folder

    @property
    def agent_home(self) -> Home:
        """Where its agent renews the fence, listens, and notes the GPUs' use."""
        return Home(Path(self.task_home or self.config.home))


@frozen
class Orders:
    """From the agent. A worker waits for `peers`, prepares, and waits for `go`."""

    peers: list[Peer] = field(default_factory=list)
    image: Ready | None = None  # rank 0's image and packages
    go: bool = False
    inspect: bool = False
    stop: Literal["", "gently", "with_checkpoint", "at_once"] = ""


@frozen
class Status:
    """From the supervisor. Times are on the node's monotonic clock."""

    progress: Progress
    updated: float = 0
    ready: Ready | None = None
    stacks: Backtraces | None = None  # the name that released supervisors write
    exit: Exit | None = None
    ended: float = 0


@frozen
class SyncedFiles:
    """The size and time of modification of each file that an edit has put into the working folder."""

    stamps: dict[str, list[int]] = field(default_factory=dict)


@frozen
class WorkerFolder:
    root: Path

    @property
    def key(self) -> WorkerKey:
        return WorkerKey.parse(self.root.name)

    @property
    def assignment(self) -> Path:
        return self.root / "assignment.json"

    @property
    def orders(self) -> Path:
        return self.root / "orders.json"

    @property
    def status(self) -> Path:
        return self.root / "status.json"

    @property
    def alive(self) -> Path:
        """Locked for as long as the supervisor lives."""
        return self.root / "alive.lock"

    @property
    def pid(self) -> Path:
        return self.root / "supervisor.pid"

    @property
    def bell(self) -> Path:
        return self.root / "bell"

    @property
    def door(self) -> Path:
        """The socket on which the supervisor receives visitors."""
        return self.root / DOOR

    @property
    def relay_script(self) -> Path:
        """Joins its input and output to the door. Clients of any later release run it, so its name never changes."""
        return self.root / "relay"

    @property
    def enter_script(self) -> Path:
        """`shell`, for somebody who is on the node."""
        return self.root / "enter"

    @property
    def synced(self) -> Path:
        return self.root / "synced.json"

    @property
    def reserve(self) -> Path:
        """Removed on a full disk, to make room for the status that says so."""
        return self.root / "reserve"

    @property
    def code(self) -> Path:
        return self.root / "code"

    @property
    def control(self) -> Path:
        """The only folder here besides `code` that the job can see."""
        return self.root / "control"

    @property
    def started(self) -> Path:
        """Made after the setup. What has changed in `code` since is the command's work."""
        return self.control / "started"

    @property
    def docker_config(self) -> Path:
        return self.root / "docker"

    @property
    def build_context(self) -> Path:
        return self.root / "build"

    def spool(self, name: Literal["log", "metrics", "scalars", "usage"]) -> Path:
        return self.root / f"{name}.spool"


def folders_of(folder: WorkerFolder, assignment: Assignment) -> Folders:
    """As the node sees them, without the inputs."""
    share, paths = Path(assignment.config.share), RunPaths(assignment.plan.id)
    output, checkpoints = share / paths.output(assignment.attempt), share / paths.checkpoints
    return Folders(str(folder.code), str(folder.control), str(output), str(checkpoints))
