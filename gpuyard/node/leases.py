"""GPUs and ports are held by kernel locks on their own node, so that none is shared whatever the share says."""

import contextlib
import errno
import os
import random
import socket
from pathlib import Path

from gpuyard.frozen import frozen
from gpuyard.node.home import Home
from gpuyard.node.local_files import is_locked, try_lock
from gpuyard.plan.seat import PORTS_PER_WORKER
from gpuyard.pools.heartbeats import Gpu

HOST_LOCKS = Path("/tmp/gpuyard-leases")  # one folder for every user and stack on the host
_PORTS = range(20000, 30000, PORTS_PER_WORKER)  # below the range that the kernel hands out by itself


@frozen
class Lease:
    gpus: list[Gpu]
    ports: list[int]
    locks: list[int]  # descriptors; the worker's processes inherit them


def take(home: Home, gpus: list[Gpu]) -> Lease | None:
    """All of these GPUs and a block of ports, or nothing."""
    with contextlib.ExitStack() as undo:
        locks = []
        for gpu in gpus:
            if (lock := try_lock(_gpu_lock(home, gpu))) is None:
                return None
            undo.callback(os.close, lock)
            locks.append(lock)
        for first in _PORTS:
            ports = list(range(first, first + PORTS_PER_WORKER))
            if (lock := try_lock(_host_lock(f"port-{first}"))) is not None:
                if all(map(_is_unused, ports)):
                    undo.pop_all()
                    return Lease(gpus, ports, [*locks, lock])
                os.close(lock)
    return None


def take_ports() -> Lease:
    """Without the folder of locks, since Slurm may give each job a /tmp of its own. A socket's name is the lock."""
    start = random.randrange(len(_PORTS))
    for first in [*_PORTS[start:], *_PORTS[:start]]:
        ports = list(range(first, first + PORTS_PER_WORKER))
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as lock:
            lock.bind(f"\0gpuyard-port-{first}")
            if all(map(_is_unused, ports)):
                return Lease([], ports, [lock.detach()])
    raise OSError(f"the node has no free ports from {_PORTS.start} to {_PORTS.stop}")


def is_taken(home: Home, gpu: Gpu) -> bool:
    return is_locked(_gpu_lock(home, gpu))


def _gpu_lock(home: Home, gpu: Gpu) -> Path:
    """Before driver 470, a MIG device's UUID has slashes."""
    return _host_lock(gpu.uuid.replace("/", "-")) if gpu.uuid else home.root / f"gpu-{gpu.index}.lock"


def _host_lock(name: str) -> Path:
    with contextlib.suppress(FileExistsError):
        HOST_LOCKS.mkdir()
        HOST_LOCKS.chmod(0o1777)
    return HOST_LOCKS / f"{name}.lock"


def _is_unused(port: int) -> bool:
    for family in (socket.AF_INET, socket.AF_INET6):
        try:
            with socket.socket(family) as probe:
                probe.bind(("", port))
        except OSError as error:
            if family == socket.AF_INET or error.errno == errno.EADDRINUSE:  # else the host has no IPv6
                return False
    return True
