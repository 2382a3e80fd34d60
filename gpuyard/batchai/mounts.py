"""The volumes that a job or a cluster mounts, and the share that each becomes."""

import re
from typing import Literal

from gpuyard.batchai.source import JsonValue
from gpuyard.frozen import frozen
from gpuyard.spec.azure.storage import WORK_SHARE

CLUSTER_ROOT, JOB_ROOT = "AZ_BATCHAI_MOUNT_ROOT", "AZ_BATCHAI_JOB_MOUNT_ROOT"
OLD_ROOT = "/mnt/batch/tasks/shared/LS_root/mounts"


@frozen
class Mount:
    path: str  # below its root
    share: str
    kind: Literal["smb", "blob", "nfs"] = "smb"
    folder: str = ""  # within the share


def share_name(old: str) -> str:
    """By Azure's rule for such names. `work` holds the runs."""
    name = re.sub(r"[^a-z0-9]+", "-", old.lower())[:58].strip("-")
    return name if len(name) >= 3 and name != WORK_SHARE else f"{name}-data".lstrip("-")


def relative(path: str) -> str:
    return "/".join(part for part in path.strip().split("/") if part not in ("", ".", ".."))


def read_mounts(volumes: JsonValue) -> list[Mount]:
    mounts = []
    kinds: dict[Literal["smb", "blob", "nfs"], str] = {
        "smb": "azureFileShares",
        "blob": "azureBlobFileSystems",
        "nfs": "fileServers",
    }
    for kind, key in kinds.items():
        for volume in volumes.children(key):
            volume.skip("accountName", "credentials", "credentialsInfo")
            volume.skip("fileMode", "directoryMode", "mountOptions", why="left out: gpuyard sets a mount's options.")
            source = (
                volume.text("azureFileUrl") or volume.text("containerName") or volume.child("fileServer").text("id")
            )
            old = source.partition("?")[0].rstrip("/").rpartition("/")[2]
            if path := relative(volume.text("relativeMountPath")):
                name = share_name(old if re.fullmatch(r"[\w.-]+", old) else path)  # else it is a placeholder
                mounts.append(Mount(path, name, kind, relative(volume.text("sourceDirectory"))))
            else:
                volume.note("", "left out, since it has no relativeMountPath.")
    for volume in volumes.children("unmanagedFileSystems"):
        volume.skip("mountCommand", why="left out, since it may hold a password. A share takes the volume's place.")
        if path := relative(volume.text("relativeMountPath")):
            mounts.append(Mount(path, share_name(path)))
    return mounts
