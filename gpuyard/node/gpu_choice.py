"""Which of a node's free GPUs a worker gets, how CUDA is told, and what its owner should know of them."""

import itertools
from collections.abc import Collection, Mapping, Sequence

from gpuyard import wording
from gpuyard.frozen import frozen
from gpuyard.plan.placement import choose_gpus, lacks_peer_links
from gpuyard.plan.value import Plan
from gpuyard.pools.heartbeats import Gpu

Links = Mapping[tuple[int, int], int]


@frozen
class GpuChoice:
    gpus: list[Gpu]
    cuda_devices: list[str]  # for CUDA_VISIBLE_DEVICES, where indexes or Docker's own filter would not do
    warning: str

    @property
    def indexes(self) -> list[int]:
        return [gpu.index for gpu in self.gpus]


def choose(plan: Plan, gpus: Sequence[Gpu], held: Collection[int], links: Links, is_wsl: bool) -> GpuChoice | None:
    """None if too few are free."""
    wanted, links = plan.shape.gpus, _with_mig(links, gpus)
    free = [gpu for gpu in gpus if not gpu.problem and gpu.index not in held and plan.may_use(gpu.uuid)]
    idle = [gpu for gpu in free if gpu.condition != "shared"]
    shared = sorted((gpu for gpu in free if gpu.condition == "shared"), key=lambda gpu: gpu.used_bytes)
    candidates = idle + shared[: max(0, wanted - len(idle))]
    indexes = choose_gpus([gpu.index for gpu in candidates], wanted, links)
    if indexes is None:
        return None
    chosen = [gpu for gpu in gpus if gpu.index in indexes]
    # Beside a MIG device, CUDA counts even the whole GPUs in another way. On WSL a container sees every GPU.
    by_uuid = is_wsl and len(gpus) > 1 if plan.image else any(gpu.mig_of or gpu.condition == "divided" for gpu in gpus)
    return GpuChoice(chosen, [gpu.uuid for gpu in chosen] if by_uuid else [], " ".join(_warnings(chosen, links)))


def _with_mig(links: Links, gpus: Sequence[Gpu]) -> Links:
    """MIG devices have none of their card's links, and two of one card are the worst pair."""
    return dict(links) | {
        (low.index, high.index): -1 if low.mig_of == high.mig_of else 0
        for low, high in itertools.combinations(gpus, 2)
        if low.mig_of or high.mig_of
    }


def _warnings(chosen: Sequence[Gpu], links: Links) -> list[str]:
    indexes = [gpu.index for gpu in chosen]
    named = ",".join(map(str, indexes))
    warnings = [
        f"GPU {gpu.index} is shared with other processes, which hold {wording.size(gpu.used_bytes)} of it."
        for gpu in chosen
        if gpu.condition == "shared"
    ]
    if len(chosen) > 1 and any(gpu.mig_of for gpu in chosen):
        warnings.append(f"GPUs {named} include MIG devices. With a driver older than 570, a process sees only one.")
    if lacks_peer_links(indexes, links):
        warnings.append(f"GPUs {named} lack peer-to-peer links, so their traffic goes through the CPU.")
    return warnings
