"""Find the project around a folder, and the stack and job file that a command means."""

import os
import re
from pathlib import Path

from gpuyard.errors import Refused
from gpuyard.frozen import frozen
from gpuyard.spec.document import Blank, load_document
from gpuyard.spec.local import LocalStack
from gpuyard.spec.problems import SpecError, suggest
from gpuyard.spec.stack import Stack, load_stack

DEFAULT_STACK = "local"
PROJECT_VARIABLE = "GPUYARD_PROJECT"
_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"


@frozen
class Project:
    name: str
    root: Path
    stack_folder: Path

    def stack_files(self) -> dict[str, Path]:
        paths = sorted([*self.stack_folder.glob("Pulumi.*.yml"), *self.stack_folder.glob("Pulumi.*.yaml")])
        return {path.stem.removeprefix("Pulumi."): path for path in paths}


@frozen
class Target:
    """The stack that a command acts on."""

    name: str
    stack: Stack
    project: Project | None  # None outside any project


def find_project(start: Path) -> Project | None:
    """The one that $GPUYARD_PROJECT names, else the nearest in `start` or above it."""
    if (folder := named_project_folder()) is None:
        return next(filter(None, map(project_in, (start, *start.parents))), None)
    if project := project_in(folder):
        return project
    fault = "has no Pulumi.yaml" if folder.is_dir() else "is not a folder" if folder.exists() else "does not exist"
    raise Refused(
        f"${PROJECT_VARIABLE} names no project: {folder} {fault}.",
        next_step="Set it to the folder that holds your team's Pulumi.yaml, or unset it.",
    )


def named_project_folder() -> Path | None:
    typed = os.environ.get(PROJECT_VARIABLE)
    return Path(os.path.realpath(os.path.expanduser(typed))) if typed else None


def project_in(folder: Path) -> Project | None:
    if not (folder / "Pulumi.yaml").is_file():
        return None
    document = load_document(folder / "Pulumi.yaml")
    settings = document.value if isinstance(document.value, dict) else {}
    name, stacks = settings.get("name"), settings.get("stackConfigDir", Blank())
    if not isinstance(name, str) or not re.fullmatch(_NAME, name):
        raise SpecError([document.problem(("name",), "is required: letters, digits, `-`, `_` and `.`.")])
    return Project(name, folder, folder if isinstance(stacks, Blank) else folder / str(stacks))


def job_file(path: Path) -> Path:
    """`path` itself, or the job file in it if it is a folder. The file may not exist."""
    if not path.is_dir():
        return path
    names = [path / "job.yaml", path / "job.yml"]
    return next(filter(Path.exists, names), names[0])


def select_target(name: str | None = None, start: Path | None = None) -> Target:
    """The stack `name`, else $GPUYARD_STACK, else `local`, of the project that `find_project` gives."""
    chosen = name or os.environ.get("GPUYARD_STACK")
    project = find_project(start or Path.cwd())
    files = project.stack_files() if project else {}
    name = chosen or DEFAULT_STACK
    if name in files:
        stack = load_stack(files[name])
        if not chosen and stack.is_paid:
            raise Refused(
                f"The stack `{name}` is on {stack.provider.title()}, and a paid stack is never chosen by default.",
                next_step=f"Pass `-s {name}` to use it.",
            )
        return Target(name, stack, project)
    if name == DEFAULT_STACK:
        return Target(name, LocalStack(), project)
    if project is None:
        raise Refused(
            f"There is no stack `{name}`: no Pulumi.yaml was found here or in a folder above.",
            next_step=f"Change into your project or set ${PROJECT_VARIABLE}. With no stack, a job runs on this host.",
        )
    raise Refused(
        f"There is no stack `{name}`: {project.stack_folder / f'Pulumi.{name}.yaml'} does not exist.",
        next_step=suggest(name, {DEFAULT_STACK: None, **files}),
    )
