"""The stack of provider `local`: this host."""

from typing import Annotated, Literal

from pydantic import Field

from gpuyard.spec.pool import MAX_NODES, BaseStack, OwnPool
from gpuyard.spec.schema import Label


class LocalPool(OwnPool):
    nodes: Annotated[int, Field(ge=1, le=MAX_NODES)] = 1
    """How many nodes to run on this host. With more than one, the nodes are simulated."""
    gpus: Annotated[int, Field(ge=0, le=64)] | None = None
    """GPUs per node. Default: this host's own, divided among the nodes. They are simulated if the host has too few."""


class LocalStack(BaseStack):
    provider: Literal["local"] = "local"
    pools: Annotated[dict[Label, LocalPool], Field(min_length=1)] = Field(
        default_factory=lambda: {"default": LocalPool(runtime="host")}
    )
    """The pools, by name. Default: one node that runs jobs on the host."""
