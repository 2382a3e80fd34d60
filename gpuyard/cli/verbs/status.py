"""`status`: one run's state."""

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output


def status(run: options.Run, stack: options.Stack = None, as_json: options.Json = False) -> None:
    """Show a run's state, and what it waits for or why it failed."""
    from gpuyard.cli.attach import open_stack
    from gpuyard.cli.views.runs import show_summary
    from gpuyard.client.handle import RunHandle

    output = Output(as_json)
    with open_stack(stack, output) as client:
        handle = RunHandle.find(client, run)
        states = handle.status()
    show_summary(output, states, handle.sweep)


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel=options.RUNS, epilog=options.examples("status last --json"))(status)
