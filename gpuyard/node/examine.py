"""The facts about a host that `doctor` judges."""

import os
import re
import shutil
import sys
from dataclasses import field
from pathlib import Path

from gpuyard.frozen import frozen
from gpuyard.node import commands, docker_info, hardware
from gpuyard.node.docker_info import DockerInfo
from gpuyard.node.local_files import forbids_programs
from gpuyard.pools.heartbeats import Hardware

TOOLKIT_CONFIG = Path("/etc/nvidia-container-runtime/config.toml")


@frozen
class Disk:
    path: str
    free_bytes: int
    is_writable: bool
    is_noexec: bool = False


@frozen
class Docker:
    version: str
    problem: str = ""
    has_gpu_support: bool = False
    toolkit_skips_cgroups: bool = False  # NVIDIA's `no-cgroups`
    info: DockerInfo = field(default_factory=DockerInfo)
    image_disks: list[Disk] = field(default_factory=list)


@frozen
class HostFacts:
    python: str
    hardware: Hardware
    disks: dict[str, Disk]
    docker: Docker | None = None


def examine(share: Path, scratch: Path, with_docker: bool) -> HostFacts:
    disks = {"share": _disk(share), "scratch": _disk(scratch)}
    return HostFacts(sys.version.split()[0], hardware.discover(), disks, _docker() if with_docker else None)


def _disk(path: Path) -> Disk:
    nearest = next(one for one in (path, *path.parents) if one.exists())
    return Disk(str(path), shutil.disk_usage(nearest).free, os.access(nearest, os.W_OK), forbids_programs(nearest))


def _docker() -> Docker:
    info = docker_info.ask(hardware.DEADLINE_S)
    version = info.version
    if not version:  # `docker info` does not always fail when it cannot reach the engine
        answer = commands.run(["docker", "version", "--format={{.Server.Version}}"], hardware.DEADLINE_S)
        if answer.status:
            return Docker("", answer.complaint)
        version = answer.out.strip()
    has_hook = any(map(shutil.which, ["nvidia-container-runtime-hook", "nvidia-cdi-hook"]))
    disks = [_disk(Path(folder)) for folder in docker_info.image_folders(info, hardware.DEADLINE_S)]
    return Docker(version, "", has_hook, _toolkit_skips_cgroups(), info, disks)


def _toolkit_skips_cgroups() -> bool:
    try:
        return bool(re.search(rb"^\s*no-cgroups\s*=\s*true", TOOLKIT_CONFIG.read_bytes(), re.MULTILINE))
    except OSError:
        return False
