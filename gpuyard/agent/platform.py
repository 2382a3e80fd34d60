"""What depends on where a node runs. The base class is a host that is simply there: a laptop or an SSH host."""

from collections.abc import Mapping, Sequence
from typing import Literal

from gpuyard.frozen import frozen
from gpuyard.node.home import NodeConfig
from gpuyard.pools.heartbeats import Node, QueueState
from gpuyard.pools.settings import Settings
from gpuyard.runs.journal import StoredRun
from gpuyard.share.disk import DiskShare
from gpuyard.share.secrets import SecretStore, ShareSecrets


@frozen
class AgentView:
    """What the agent knows at the end of a look that left it nothing to do."""

    runs: Sequence[StoredRun]  # this node's own. For the scheduler, all active ones, in the order of the queue
    has_workers: bool
    unneeded_s: float  # since the pool last had an active run, or a client rang
    nodes: Mapping[str, Node]  # known only to the scheduler
    is_scheduler: bool
    queue: QueueState


class Platform:
    """The agent's loop calls these, so none may block for more than a few seconds. They raise only OSError."""

    def __init__(self, config: NodeConfig, share: DiskShare, settings: Settings) -> None:
        self.config = config
        self.share = share
        self.settings = settings
        self.secrets: SecretStore = ShareSecrets(share)

    def adopt(self, settings: Settings) -> None:
        self.settings = settings

    @property
    def state(self) -> Literal["ready", "evicted", "leaving"]:
        """For the heartbeat. Only a ready node takes work, and an evicted one stops what it has."""
        return "ready" if self.settings.nodes is None or self.config.node in self.settings.nodes else "leaving"

    def tend(self, view: AgentView) -> bool:
        """True if the agent should exit. A client starts it again when it is needed."""
        return not view.has_workers and (self.state == "leaving" or view.unneeded_s >= self.settings.idle_s)
