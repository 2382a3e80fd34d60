"""`engine: pytorch`."""

from gpuyard.plan.engine import Engine
from gpuyard.plan.seat import Seat

_IMAGE = "pytorch/pytorch:2.14.1-cuda12.6-cudnn9-runtime"


class PyTorch(Engine):
    images = _IMAGE, _IMAGE  # it publishes no CPU image

    def variables(self, seat: Seat) -> dict[str, str]:
        """`init_process_group` reads the plain names. `torchrun` takes its options from PET_*, and resets the rest."""
        master = {"MASTER_ADDR": seat.peers[0].address, "MASTER_PORT": str(seat.peers[0].ports[1])}
        return {
            **master,
            **{f"PET_{name}": value for name, value in master.items()},
            "RANK": str(seat.rank),
            "NODE_RANK": str(seat.rank),  # Lightning reads this, and not RANK
            "WORLD_SIZE": str(len(seat.peers)),
            "LOCAL_RANK": "0",  # a worker sees only its own GPUs, numbered from 0
            "LOCAL_WORLD_SIZE": "1",
            "PET_NNODES": str(len(seat.peers)),
            "PET_NODE_RANK": str(seat.rank),
            "PET_NPROC_PER_NODE": str(seat.processes),
        }

    def threads(self, cpus: float, seat: Seat) -> int | None:
        return max(1, int(cpus / seat.processes))
