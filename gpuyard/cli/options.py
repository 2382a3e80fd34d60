"""Arguments, options and help sections that several verbs share."""

from pathlib import Path
from typing import Annotated

import typer

from gpuyard.errors import GpuyardError, Refused

RUNS = "Runs"
POOLS = "Pools and shares"
STACKS = "Projects and stacks"


def examples(*lines: str) -> str:
    """The end of a verb's help. Each line is what follows `gpuyard`."""
    return "\n\n".join(f"Example: gpuyard {line}" for line in lines)


def seconds(flag: str, typed: str) -> float:
    from gpuyard.spec.units import parse_duration

    try:
        return parse_duration(typed)
    except ValueError as error:
        raise Refused(f"{flag}: {error}") from None


def _stack_names(incomplete: str) -> list[str]:
    from gpuyard.spec.project import DEFAULT_STACK, find_project

    try:
        project = find_project(Path.cwd())
    except GpuyardError:  # a message would land in the middle of the line being typed
        project = None
    names = {DEFAULT_STACK, *(project.stack_files() if project else ())}
    return sorted(name for name in names if name.startswith(incomplete))


Stack = Annotated[
    str | None,
    typer.Option(
        "--stack",
        "-s",
        metavar="NAME",
        help="The stack. Default: $GPUYARD_STACK, else local.",
        autocompletion=_stack_names,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document; all else goes to standard error.")]
Run = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's or sweep's id, a unique prefix, or `last` for your last.")
]
Runs = Annotated[
    list[str], typer.Argument(metavar="RUN...", help="Runs or sweeps: each an id, a unique prefix, or `last`.")
]
Metric = Annotated[
    str | None,
    typer.Option("--metric", "-m", metavar="NAME", help="Rank by this. Default: one in `require`, else a known score."),
]
Lowest = Annotated[
    bool | None,
    typer.Option("--lowest/--highest", help="Which value is best. Default: as `require` or the metric's name says."),
]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Where the results go. Default: artifacts/RUN.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="K=V", help="Override a field of the job file, as in env.LR=0.01. Repeatable."),
]
