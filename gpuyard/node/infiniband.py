"""A node's InfiniBand adapters, and what NCCL is told of them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path


def infiniband_adapters(devices: Path = Path("/sys/class/infiniband")) -> list[str]:
    """Ethernet cards that can do RDMA are listed in that folder too."""
    layers = devices.glob("*/ports/*/link_layer")
    return sorted({layer.parents[2].name for layer in layers if layer.read_text().strip() == "InfiniBand"})


def azure_fabric(adapters: Sequence[str]) -> dict[str, str]:
    """NCCL's settings. It would take the card of accelerated networking for an adapter, but that carries no RDMA."""
    if not adapters:
        return {"NCCL_IB_DISABLE": "1"}
    return {"NCCL_IB_HCA": "=" + ",".join(adapters), "NCCL_IB_PCI_RELAXED_ORDERING": "1"}


def nccl_files(adapters: Sequence[str], root: Path = Path("/")) -> list[str]:
    """The node's NCCL settings and the topology that they name, for a container.

    Without InfiniBand, those of Ubuntu-HPC name a graph of all the GPUs, and NCCL fails for a worker with fewer.
    """
    settings = root / "etc/nccl.conf"
    if not adapters and os.access(settings, os.R_OK) and re.search(rb"(?m)^NCCL_GRAPH_FILE=", settings.read_bytes()):
        return []
    return [str(path) for path in (settings, root / "opt/microsoft") if path.exists()]
