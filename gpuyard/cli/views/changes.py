"""A stack's planned changes, and their progress."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from gpuyard.cli.output import Output
from gpuyard.deploy.changes import Action, Change
from gpuyard.wording import printable

_VERBS: dict[Action, tuple[str, str]] = {
    "create": ("creating", "created"),
    "update": ("updating", "updated"),
    "replace": ("replacing", "replaced"),
    "delete": ("deleting", "deleted"),
}


def changes_data(changes: Sequence[Change]) -> list[dict[str, Any]]:
    fields = ("action", "kind", "name", "fields", "protected", "urn")
    return [{field: getattr(change, field) for field in fields} for change in changes]


def show_changes(output: Output, changes: Sequence[Change]) -> None:
    if not changes:
        output.line("No resource changes.")
        return
    output.table(*change_rows(changes))
    output.line()
    output.line(f"{tally(changes)}.", "bold")


def change_rows(changes: Sequence[Change]) -> tuple[list[str], list[list[str]]]:
    rows = [[change.action, change.kind, change.name, _notes_on(change)] for change in changes]
    return ["Action", "Resource", "Name", "Notes"], rows


def tally(changes: Sequence[Change]) -> str:
    counts = Counter(change.action for change in changes)
    return ", ".join(f"{counts[action]} to {action}" for action in _VERBS if counts[action])


def _notes_on(change: Change) -> str:
    fields = ", ".join(field.removeprefix("virtualMachineProfile.") for field in change.fields)
    notes = [f"for {fields}" if fields and change.action == "replace" else fields]
    if change.removes and change.kind == "pool":
        notes.append("its nodes are deleted")
    elif change.removes and change.protected and change.kind in ("share", "container", "registry", "vault"):
        notes.append("its data is deleted")
    elif change.kind == "pool" and "virtualMachineProfile" in " ".join(change.fields):
        notes.append("only new nodes get this")
    return "; ".join(filter(None, notes))


@contextlib.contextmanager
def waiting(output: Output, text: str) -> Iterator[None]:
    if output.is_terminal:
        with output.console.status(text):
            yield
    else:
        output.line(text)
        yield


@contextlib.contextmanager
def progress(output: Output) -> Iterator[Callable[[Change], None]]:
    """A line for each resource. On a terminal, those under way stay below with a clock."""
    if not output.is_terminal:
        yield lambda change: output.line(_sentence(change))
        return
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=output.console, transient=True) as bars:
        bars.add_task("Pulumi is working", total=None)

        def show(change: Change) -> None:
            if change.urn in tasks:
                bars.remove_task(tasks.pop(change.urn))
            if change.state == "started":
                tasks[change.urn] = bars.add_task(printable(_sentence(change)), total=None)
            else:
                output.line(_sentence(change), "red" if change.state == "failed" else "green")

        yield show


def _sentence(change: Change) -> str:
    doing, done = _VERBS[change.action]
    verb = {"done": done, "failed": f"failed to {change.action}"}.get(change.state, doing)
    return f"{verb} {change.kind} {change.name}"
