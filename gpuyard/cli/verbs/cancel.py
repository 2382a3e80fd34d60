"""`cancel`: stop a run."""

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output


def cancel(run: options.Run, stack: options.Stack = None, as_json: options.Json = False) -> None:
    """Stop a run, and wait until its workers are gone. Its logs and results stay."""
    from gpuyard.cli.attach import open_stack
    from gpuyard.cli.views.runs import show_summary
    from gpuyard.client.handle import RunHandle

    output = Output(as_json)
    with open_stack(stack, output, with_progress=True) as client:
        handle = RunHandle.find_to_cancel(client, run)
        states = handle.cancel()
    show_summary(output, states, handle.sweep)


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel=options.RUNS, epilog=options.examples("cancel last -s dev"))(cancel)
