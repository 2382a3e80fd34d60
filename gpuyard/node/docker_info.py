"""How this host's Docker engine is set up."""

import json
import os
import re
from typing import Any

from gpuyard.frozen import frozen
from gpuyard.node import commands

_CONTAINERD_ROOT = "/var/lib/containerd"
_CONTAINERD_SOCKET = "/run/containerd/containerd.sock"


@frozen
class DockerInfo:
    """The defaults are those of an ordinary engine."""

    version: str = ""
    is_rootless: bool = False  # then the host's user is root inside a container
    remaps_users: bool = False
    cgroup_driver: str = ""
    limits_cpus: bool = True
    limits_memory: bool = True
    has_cdi_gpus: bool = False
    root: str = ""
    has_containerd_store: bool = False
    containerd_socket: str = ""  # older engines do not tell

    @property
    def shares_hosts_network(self) -> bool:
        """Before 29.5, the "host" network of a rootless engine is a namespace of its own."""
        return not self.is_rootless or self._is_at_least(29, 5)

    @property
    def gives_gpus_by_hook(self) -> bool:
        """From 29.2 on, `--gpus` goes by CDI where it can. Before, NVIDIA's hook adds them behind Docker's back."""
        return not (self.has_cdi_gpus and self._is_at_least(29, 2))

    def _is_at_least(self, *version: int) -> bool:
        return tuple(map(int, re.findall(r"\d+", self.version)[:2])) >= version


def ask(timeout_s: float) -> DockerInfo:
    """An engine that does not answer is taken for an ordinary one. The next call to it will say what is wrong."""
    try:
        return parse(json.loads(commands.run(["docker", "info", "--format={{json .}}"], timeout_s).out))
    except ValueError:
        return DockerInfo()


def parse(info: dict[str, Any]) -> DockerInfo:
    if not info.get("ServerVersion"):
        return DockerInfo()
    security = {option.partition(",")[0] for option in info.get("SecurityOptions") or ()}
    devices = [device.get("ID", "") for device in info.get("DiscoveredDevices") or ()]
    return DockerInfo(
        version=info["ServerVersion"],
        is_rootless="name=rootless" in security,
        remaps_users="name=userns" in security,
        cgroup_driver=info.get("CgroupDriver", ""),
        limits_cpus=info.get("CpuCfsQuota", True),
        limits_memory=info.get("MemoryLimit", True),
        has_cdi_gpus=any(device.startswith("nvidia.com/gpu") for device in devices),
        root=info.get("DockerRootDir", ""),
        has_containerd_store=["driver-type", "io.containerd.snapshotter.v1"] in (info.get("DriverStatus") or ()),
        containerd_socket=(info.get("Containerd") or {}).get("Address", ""),
    )


def image_folders(info: DockerInfo, timeout_s: float) -> list[str]:
    """The folders that images fill. Those that this host cannot see, as in Docker Desktop, are left out."""
    folders = [info.root]
    if info.has_containerd_store and not info.is_rootless:
        config = commands.run(["containerd", "config", "dump"], timeout_s).out
        root = re.search(r"""^root = ['"](.+)['"]$""", config, re.MULTILINE)
        socket = re.search(r"""^\[grpc\]\n\s*address = ['"](.+)['"]$""", config, re.MULTILINE)
        systems = os.path.realpath(socket[1] if socket else _CONTAINERD_SOCKET)
        # A containerd that Docker has started itself keeps its files under Docker's root.
        if not info.containerd_socket or os.path.realpath(info.containerd_socket) == systems:
            folders.append(root[1] if root else _CONTAINERD_ROOT)
    return [folder for folder in folders if os.path.exists(folder)]
