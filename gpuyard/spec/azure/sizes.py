"""The catalog of VM sizes and their list prices.

sizes.csv follows Microsoft's size and retirement pages (MicrosoftDocs/azure-compute-docs, CC BY 4.0). prices.csv is
taken from the price table of Azure/karpenter-provider-azure (Apache-2.0).
"""

import csv
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from gpuyard.frozen import frozen

PRICES_DATED = "2026-06-18"


@frozen
class VmSize:
    name: str
    cpus: int
    memory_gib: float
    gpu_share: float = 0  # below 1, a slice of one GPU
    gpu_model: str = ""
    gpu_memory_gb: float = 0  # of each GPU or slice
    driver: str = "none"  # cuda, grid or none
    infiniband: bool = False
    accelerated_networking: bool = True
    arch: str = "x64"
    quota_family: str = ""  # Azure varies its case and spacing
    status: str = "current"  # or why it cannot be used: retired, amd, confidential
    retired_on: str = ""
    successors: tuple[str, ...] = ()
    confirmed: bool = True  # whether the figures were read in Microsoft's own pages

    @property
    def gpus(self) -> int:
        """How many devices a node shows. A slice shows as one."""
        return math.ceil(self.gpu_share)

    @property
    def memory_bytes(self) -> int:
        return int(self.memory_gib * 2**30)


def _rows(file: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(file).open(encoding="utf-8", newline="") as lines:
        return list(csv.DictReader(lines))


def size_key(name: str) -> str:
    """Azure ignores a size's case, and people leave out `Standard_`."""
    return name.strip().lower().removeprefix("standard_")


@cache
def catalog() -> Mapping[str, VmSize]:
    return {
        size_key(row["name"]): VmSize(
            name=row["name"],
            cpus=int(row["cpus"]),
            memory_gib=float(row["memory_gib"]),
            gpu_share=float(row["gpu_share"]),
            gpu_model=row["gpu_model"],
            gpu_memory_gb=float(row["gpu_memory_gb"]),
            driver=row["driver"],
            infiniband=row["infiniband"] == "yes",
            arch=row["arch"],
            quota_family=row["quota_family"],
            status=row["status"],
            retired_on=row["retired_on"],
            successors=tuple(row["successors"].split()),
            confirmed=row["confirmed"] == "yes",
        )
        for row in _rows("sizes.csv")
    }


@cache
def _prices() -> dict[str, dict[str, float]]:
    prices: dict[str, dict[str, float]] = {}
    for row in _rows("prices.csv"):
        prices.setdefault(size_key(row["size"]), {})[row["region"]] = float(row["usd_per_hour"])
    return prices


def prices_of(size: str) -> Mapping[str, float]:
    """USD an hour by region, for Linux on demand, as of PRICES_DATED."""
    return _prices().get(size_key(size), {})


def priced_regions() -> list[str]:
    return sorted({region for by_region in _prices().values() for region in by_region})


def region_name(typed: str) -> str:
    """`East US` as the API spells it."""
    return "".join(typed.lower().split())


def why_unusable(size: VmSize) -> str | None:
    if size.status == "amd":
        return f"{size.name} has AMD GPUs, and gpuyard drives only NVIDIA's."
    if size.status == "confidential":
        return f"{size.name} is a confidential VM, which gpuyard cannot set up."
    if size.status != "retired":
        return None
    retired = f"{size.name} was retired on {size.retired_on}." if size.retired_on else f"{size.name} is retired."
    if not size.successors:
        return f"{retired} `gpuyard sizes` lists the current ones."
    successor = catalog()[size_key(size.successors[0])]
    sentences = [retired, f"Its successor is {' or '.join(size.successors)}."]
    if successor.gpus < size.gpus:
        sentences.append(f"Warning: that has fewer GPUs, {successor.gpus} in place of {size.gpus}.")
    if size.infiniband and not successor.infiniband:
        sentences.append("Warning: that has no InfiniBand.")
    return " ".join(filter(None, [*sentences, why_unusable(successor)]))
