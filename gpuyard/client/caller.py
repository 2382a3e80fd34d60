"""Who is calling, and from which project."""

import getpass
import os
import socket

from gpuyard.spec.project import Target


def caller_name() -> str:
    if actor := os.environ.get("GPUYARD_USER") or os.environ.get("GITHUB_ACTOR"):
        return actor
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):  # a container's user may have no name
        return f"{os.getuid()}@{socket.gethostname()}"


def project_name(target: Target) -> str:
    return target.project.name if target.project else ""
