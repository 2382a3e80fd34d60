"""What the verbs that act on runs share: opening the stack, and what to say when the client lets go of a run."""

import contextlib
import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import typer

from gpuyard.cli.output import Output
from gpuyard.cli.views.plain import Quiet
from gpuyard.cli.views.progress import progress_view
from gpuyard.client.stack import StackClient
from gpuyard.client.submit.interrupts import InterruptedLate
from gpuyard.errors import HostError
from gpuyard.runs.state import RunState
from gpuyard.spec.project import DEFAULT_STACK, select_target

if TYPE_CHECKING:  # `train` connects before it loads the rest of the client
    from gpuyard.client.handle import RunHandle

INTERRUPTED = 130


@contextlib.contextmanager
def open_stack(stack: str | None, output: Output, with_progress: bool = False) -> Iterator[StackClient]:
    target = select_target(stack)
    with (
        progress_view(output) if with_progress else contextlib.nullcontext(Quiet(output)) as view,
        StackClient(target, view) as client,
    ):
        yield client


def command_for(verb: str, handle: "RunHandle") -> str:
    stack = [] if handle.client.target.name == DEFAULT_STACK else ["-s", handle.client.target.name]
    return shlex.join(["gpuyard", *verb.split(), handle.id, *stack])


def how_to_return(handle: "RunHandle") -> str:
    verbs = {"Follow": "logs -f", "Wait": "wait", "Fetch": "fetch", "Cancel": "cancel"}
    return "\n".join(f"  {what + ':':<8}{command_for(verb, handle)}" for what, verb in verbs.items())


@contextlib.contextmanager
def attached(handle: "RunHandle", output: Output, way_back: str = "") -> Iterator[None]:
    """Neither Ctrl-C nor a lost host stops a run, and the user must know that. `way_back` replaces the usual words."""
    try:
        yield
    except KeyboardInterrupt:
        way_back = way_back or f"{handle.id} is not stopped.\n{how_to_return(handle)}"
        output.line(f"Detached. {way_back}")
        output.document({"id": handle.id, "detached": True})
        raise typer.Exit(INTERRUPTED) from None
    except HostError as error:
        way_back = way_back or f"{handle.id} is not cancelled.\n{how_to_return(handle)}"
        advice = f"{error.next_step}\n{way_back}".strip()
        raise HostError(error.message, evidence=error.evidence, next_step=advice) from error


@contextlib.contextmanager
def submitting(client: StackClient, output: Output) -> Iterator[None]:
    """After Ctrl-C the runs are all queued or none is, and the user must know which."""
    try:
        yield
    except InterruptedLate as late:
        from gpuyard.client.handle import RunHandle

        handle = RunHandle(client, late.selection)
        output.line(f"Interrupted too late: {late}\n{how_to_return(handle)}")
        output.document({"id": handle.id, "detached": True})
        if late.is_certain and (error := handle.start().error):
            output.warn(str(error))
        raise typer.Exit(INTERRUPTED) from None
    except KeyboardInterrupt:
        output.line("Interrupted. Nothing was submitted.")
        output.document({"id": None, "detached": False})
        raise typer.Exit(INTERRUPTED) from None


def exit_by(states: Sequence[RunState]) -> None:
    if any(state.state != "succeeded" and not (state.is_pruned and len(states) > 1) for state in states):
        raise typer.Exit(1)
