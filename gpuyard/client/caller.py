"""Who is calling, and from which project."""

import getpass
import os
import socket
from pathlib import Path

from gpuyard.frozen import frozen
from gpuyard.git import repository_of
from gpuyard.plan.value import Plan
from gpuyard.spec.project import Target


def caller_name() -> str:
    if actor := os.environ.get("GPUYARD_USER") or os.environ.get("GITHUB_ACTOR"):
        return actor
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):  # a container's user may have no name
        return f"{os.getuid()}@{socket.gethostname()}"


def project_name(target: Target) -> str:
    """The Pulumi project's name. A repository that only borrows its stacks, or has none, adds its own folder's."""
    here, project = Path.cwd(), target.project
    repository = repository_of(here)
    if project is None:
        return repository.name if repository else ""
    if repository is None or here.is_relative_to(project.root) or repository == repository_of(project.root):
        return project.name
    return f"{project.name}/{repository.name}"


@frozen
class Caller:
    name: str
    project: str
    stack: str  # several stacks may have one share

    @classmethod
    def on(cls, target: Target) -> "Caller":
        return cls(caller_name(), project_name(target), target.name)

    def owns(self, plan: Plan) -> bool:
        """Releases before 0.3.0 recorded no project, so their runs are at home in every one."""
        origin = plan.origin
        return (origin.submitted_by, plan.stack) == (self.name, self.stack) and origin.project in (None, self.project)
