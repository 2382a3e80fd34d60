"""`wait`: wait for a run to end."""

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output


def wait(run: options.Run, stack: options.Stack = None, as_json: options.Json = False) -> None:
    """Wait for a run to end. The exit status is 0 only if it succeeded."""
    from gpuyard.cli.attach import attached, command_for, exit_by, open_stack
    from gpuyard.cli.views.runs import show_summary
    from gpuyard.client.handle import RunHandle

    output = Output(as_json)
    with open_stack(stack, output, with_progress=True) as client:
        handle = RunHandle.find(client, run)
        with attached(handle, output):
            states = handle.wait(logs=output.is_terminal, metrics=True)
    show_summary(output, states, handle.sweep)
    if any(state.attempts for state in states):
        output.line(f"To get the results: {command_for('fetch', handle)}", "dim")
    exit_by(states)


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel=options.RUNS, epilog=options.examples("wait last -s dev"))(wait)
