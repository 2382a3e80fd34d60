"""What `doctor` finds on hosts that the user looks after."""

import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping

from gpuyard import wording
from gpuyard.errors import HostError
from gpuyard.node.examine import Disk, HostFacts
from gpuyard.pools.heartbeats import Hardware
from gpuyard.providers.base import Check
from gpuyard.providers.docker_checks import docker_checks
from gpuyard.runs.diagnosis import MOVE_SCRATCH
from gpuyard.share import layout
from gpuyard.share.protocol import CACHED_S, Share
from gpuyard.spec.pool import OwnPool

LOW_DISK_BYTES = 10 * 1024**3

_GPU_STEPS = {
    "in_use": "To use busy GPUs too, set the pool's `share_gpus: true`.",
    "divided": "Make MIG devices with `nvidia-smi mig -cgi PROFILE -C`, or turn MIG off with `nvidia-smi -mig 0`.",
    "unhealthy": "Reset an unhealthy GPU with `nvidia-smi --gpu-reset`, or restart the host.",
}


def host_checks(node: str, facts: HostFacts, pool: OwnPool, gpus_matter: bool) -> Iterator[Check]:
    yield Check(f"{node}: Python", "ok", facts.python)
    yield _gpus(f"{node}: GPUs", facts.hardware.sharing(pool.share_gpus), gpus_matter)
    if facts.docker:
        yield from docker_checks(f"{node}: Docker", facts.docker, bool(facts.hardware.gpus))
        for disk in facts.docker.image_disks:
            yield _space(f"{node}: images", disk, "Free some space; `docker system df` shows what holds it.")
    for name, disk in facts.disks.items():
        yield disk_check(f"{node}: {name}", disk, runs_programs=name == "scratch")


def sharing_check(shares: Mapping[str, Share]) -> Check:
    """Whether a folder that one host makes appears on the others, also after they have looked for it in vain."""
    (first, writer), *others = shares.items()
    path = layout.probe(os.urandom(4).hex())
    parent, _, name = path.rpartition("/")

    def blind() -> list[str]:
        return [node for node, share in others if name not in share.names(parent)]

    try:
        blind()
        writer.claim(path)
        deadline = time.monotonic() + CACHED_S
        while (unseen := blind()) and time.monotonic() < deadline:
            time.sleep(0.2)
        writer.remove([path])
    except HostError as error:
        return Check("sharing", "failed", error.message, error.next_step)
    if unseen:
        detail = f"What {first} writes does not appear on {', '.join(unseen)} within {CACHED_S:g}s."
        return Check("sharing", "failed", detail, "Mount one folder on every host, with a short cache (actimeo=1).")
    return Check("sharing", "ok", f"All {len(shares)} hosts see one folder.")


def _gpus(name: str, hardware: Hardware, matter: bool) -> Check:
    if hardware.problem:
        return Check(name, "failed" if matter else "warning", hardware.problem, "Mend the NVIDIA driver.")
    models = ", ".join(f"{number} {model}" for model, number in Counter(gpu.model for gpu in hardware.gpus).items())
    left_out = [f"GPU {gpu.index} is {gpu.problem}" for gpu in hardware.gpus if gpu.problem]
    steps = [step for condition, step in _GPU_STEPS.items() if any(gpu.condition == condition for gpu in hardware.gpus)]
    return Check(name, "warning" if left_out else "ok", "; ".join([models or "none", *left_out]), " ".join(steps))


def disk_check(name: str, disk: Disk, runs_programs: bool) -> Check:
    if not disk.is_writable:
        return Check(name, "failed", f"{disk.path} is not writable.", "Give the user access, or name another folder.")
    if runs_programs and disk.is_noexec:
        detail = f"{disk.path} is mounted noexec, so a job cannot run ./a-script or a program that it builds."
        return Check(name, "warning", detail, MOVE_SCRATCH)
    return _space(name, disk, "Free some space; `gpuyard rm` removes old runs.")


def _space(name: str, disk: Disk, next_step: str) -> Check:
    detail = f"{wording.size(disk.free_bytes)} free in {disk.path}"
    if disk.free_bytes < LOW_DISK_BYTES:
        return Check(name, "warning", detail, next_step)
    return Check(name, "ok", detail)
