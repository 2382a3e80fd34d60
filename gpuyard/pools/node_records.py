"""The records of a cloud node's life: how its boot went, why it failed, and that it is going."""

from dataclasses import field
from typing import TypeVar

from gpuyard.frozen import frozen
from gpuyard.pools.heartbeats import Hardware
from gpuyard.share.protocol import Share, Span
from gpuyard.share.records import unseal

T = TypeVar("T")


@frozen
class Boot:
    """Written by the boot script, to the share and the serial console."""

    state: str  # ready or failed
    step: str = ""
    message: str = ""
    uptime_s: float = 0


@frozen
class NodeFailure:
    """Written by the client that removes a failed node. These bound how often nodes are replaced."""

    node: str
    message: str
    log: list[str] = field(default_factory=list)


@frozen
class Departure:
    """Written by a node before it deletes itself. It takes no work again, so anyone may delete it."""

    reason: str
    error: str = ""  # why Azure has not let it


def read_all(share: Share, kind: type[T], folder: str) -> dict[str, T]:
    names = sorted(name for name in share.names(folder) if name.endswith(".json"))
    records = (unseal(kind, raw) for raw in share.read([Span(f"{folder}/{name}") for name in names]))
    return {name.removesuffix(".json"): record for name, record in zip(names, records, strict=True) if record}


def fault_of(hardware: Hardware, gpus: int) -> str:
    """Why a node is not what is paid for. A cloud has others, so one bad GPU is reason enough to replace it."""
    if hardware.problem:
        return hardware.problem
    if len(hardware.gpus) < gpus:
        return f"it shows {len(hardware.gpus)} of {gpus} GPUs"
    faulty = (gpu for gpu in hardware.gpus if gpu.condition in ("unhealthy", "divided"))  # a busy one comes free
    return next((f"GPU {gpu.index} is {gpu.problem}" for gpu in faulty), "")
