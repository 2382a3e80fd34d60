"""`fetch`: bring a run's results home."""

from typing import Annotated

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output


def fetch(
    run: options.Run,
    out: options.Out = None,
    checkpoints: Annotated[bool, typer.Option("--checkpoints", help="Fetch the checkpoints too.")] = False,
    attempt: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The files of this attempt, in place of the last one's.")
    ] = None,
    code: Annotated[bool, typer.Option("--code", help="Fetch the code too, as the run got it, into code/.")] = False,
    include: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Only the results that match, in git's syntax, like '*.pt'. Repeatable."),
    ] = None,
    stack: options.Stack = None,
    as_json: options.Json = False,
) -> None:
    """Fetch a run's output, kept files, logs and metrics. Run it again to continue one that was cut short."""
    from gpuyard.cli.attach import open_stack
    from gpuyard.cli.views.runs import show_summary
    from gpuyard.client.handle import RunHandle

    output = Output(as_json)
    with open_stack(stack, output, with_progress=True) as client:
        handle = RunHandle.find(client, run)
        states = handle.states()
        if not all(state.has_ended for state in states):
            output.warn(f"{handle.id} has not ended, so this is only what it has written so far.")
        folders = handle.fetch(states, out, checkpoints, attempt, code=code, include=include or ())
    show_summary(output, states, handle.sweep, folders)


def register(app: typer.Typer) -> None:
    examples = options.examples("fetch last --out results --checkpoints", "fetch last --code --include logs/")
    app.command(rich_help_panel=options.RUNS, epilog=examples)(fetch)
