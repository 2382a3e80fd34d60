"""A pool's settings. They travel on the share, since boot data reaches only new nodes."""

import os
from collections.abc import Callable
from dataclasses import field, replace
from typing import Any

from gpuyard.frozen import frozen
from gpuyard.share.layout import PoolPaths
from gpuyard.share.protocol import Share, read_one
from gpuyard.share.records import seal, unseal


@frozen
class Settings:
    nodes: list[str] | None = None  # the members of a fixed pool; a node that is not among them leaves
    idle_s: float = 600  # with no active run for this long, an agent exits; a cloud's node leaves
    interface: str | None = None  # the network interface on which workers reach each other
    simulated_gpus: int | None = None  # GPUs that each node pretends to have
    gpus_per_node: int | None = None  # nodes on one host divide its real GPUs
    share_gpus: bool = False  # GPUs on which others have processes are used too
    min_nodes: int = 0  # of a pool that grows: how many of its oldest nodes stay while idle
    grows_to: int = 0  # up to how many its own nodes may grow such a pool. 0: only clients add nodes
    scale_set: str = ""  # the id by which other pools' nodes may start such a pool's first one
    hold_s: float = 900  # how long such a pool's node waits for the rest of a queued run's nodes
    ssh_keys: list[str] = field(default_factory=list)  # who may sign in to such a pool's nodes
    dismissed: list[str] = field(default_factory=list)  # nodes that `scale` has told to go once they have no work
    secrets_on_share: bool = False  # such a pool's stack has no vault
    extra: dict[str, Any] = field(default_factory=dict)  # a later release's fields

    @property
    def has_peers(self) -> bool:
        return self.nodes is None or len(self.nodes) > 1


def read_settings(share: Share, pool: str) -> Settings | None:
    folder = PoolPaths(pool).settings
    names = sorted(share.names(folder), reverse=True)
    return next(filter(None, (unseal(Settings, read_one(share, f"{folder}/{name}")) for name in names)), None)


def publish_settings(
    share: Share, pool: str, settings: Settings, before_change: Callable[[], None] | None = None
) -> None:
    present = read_settings(share, pool)
    settings = replace(settings, extra=present.extra) if present else settings
    if present != settings:
        if present and before_change:
            before_change()
        folder = PoolPaths(pool).settings
        serials = [int(name[:6]) for name in share.names(folder) if name[:6].isdecimal()]
        share.write({f"{folder}/{max(serials, default=0) + 1:06d}-{os.urandom(4).hex()}.json": seal(settings)})
