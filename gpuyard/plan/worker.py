"""What one worker is told: its folders, its variables and its threads."""

from dataclasses import field

from gpuyard.frozen import frozen
from gpuyard.plan.engine import Engine
from gpuyard.plan.seat import Seat
from gpuyard.plan.value import Plan


@frozen
class Folders:
    """A worker's paths, either on the node or as a container sees them."""

    code: str
    control: str
    output: str
    checkpoints: str
    inputs: dict[str, str] = field(default_factory=dict)
    cache: str = ""
    packages: str = ""  # read-only, and shared with other workers


def environment(plan: Plan, engine: Engine, seat: Seat, folders: Folders) -> dict[str, str]:
    """gpuyard's defaults, then the job's own values, which win, then what must stay true."""
    node = seat.peers[seat.rank].node
    neighbours = [rank for rank, peer in enumerate(seat.peers) if peer.node == node]
    gpu_ids = ",".join(map(str, seat.gpus))
    defaults = {"PYTHONUNBUFFERED": "1", **engine.variables(seat)}
    if seat.interface and len(seat.peers) > 1:
        # Without the `=`, NCCL takes the name for a prefix.
        defaults |= {"NCCL_SOCKET_IFNAME": f"={seat.interface}", "GLOO_SOCKET_IFNAME": seat.interface}
    defaults |= seat.fabric
    if plan.image:  # a container is thrown away, so `pip install` in `setup` can harm no system
        defaults["PIP_BREAK_SYSTEM_PACKAGES"] = "1"
    elif plan.host_path:
        defaults["PATH"] = plan.host_path

    fixed = {
        "GPUYARD_RUN": plan.id,
        "GPUYARD_ATTEMPT": str(seat.attempt),
        "GPUYARD_RANK": str(seat.rank),
        "GPUYARD_WORKERS": str(len(seat.peers)),
        "GPUYARD_LOCAL_RANK": str(neighbours.index(seat.rank)),
        "GPUYARD_LOCAL_WORKERS": str(len(neighbours)),
        "GPUYARD_NODE": node,
        "GPUYARD_HOSTS": ",".join(peer.address for peer in seat.peers),
        "GPUYARD_PEERS": ",".join(peer.endpoint(1) for peer in seat.peers),
        "GPUYARD_GPUS": str(len(seat.gpus)),
        "GPUYARD_GPU_IDS": gpu_ids,
        "GPUYARD_OUTPUT": folders.output,
        "GPUYARD_CHECKPOINTS": folders.checkpoints,
        "GPUYARD_CACHE": folders.cache,
        "GPUYARD_METRICS": f"{folders.control}/metrics.jsonl",
        **{f"GPUYARD_INPUT_{name.upper()}": path for name, path in folders.inputs.items()},
    }
    if plan.simulated_gpus:
        fixed |= {"GPUYARD_SIMULATED": "1", "CUDA_VISIBLE_DEVICES": ""}
    elif seat.cuda_devices:
        fixed |= {"CUDA_VISIBLE_DEVICES": ",".join(seat.cuda_devices)}
    elif not plan.image:
        fixed |= {"CUDA_VISIBLE_DEVICES": gpu_ids, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # the order of nvidia-smi
    return defaults | plan.env | plan.sweep_values | fixed


def threads(plan: Plan, engine: Engine, seat: Seat) -> int | None:
    """The threads that each of the worker's processes should compute with. None if the node is all its own."""
    if plan.shape.cpus:
        cpus = min(plan.shape.cpus, seat.node_cpus or plan.shape.cpus)
    elif seat.gpus and seat.node_gpus:
        cpus = seat.node_cpus * len(seat.gpus) / seat.node_gpus
    else:
        cpus = seat.node_cpus / sum(peer.node == seat.peers[seat.rank].node for peer in seat.peers)
    return None if cpus == seat.node_cpus else engine.threads(cpus, seat)
