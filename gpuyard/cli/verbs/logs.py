"""`logs`: print a run's logs."""

from typing import Annotated

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output


def logs(
    run: options.Run,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run ends.")] = False,
    rank: Annotated[int | None, typer.Option(min=0, metavar="N", help="Only this worker, without labels.")] = None,
    tail: Annotated[
        int | None, typer.Option("--tail", "-n", min=0, metavar="N", help="Begin with each worker's last N lines.")
    ] = None,
    stack: options.Stack = None,
    as_json: options.Json = False,
) -> None:
    """Print a run's logs, each line labelled with its rank."""
    import contextlib

    from gpuyard.cli.attach import attached, open_stack
    from gpuyard.cli.views.logs import LogPrinter
    from gpuyard.client.handle import RunHandle

    output = Output(as_json)
    with open_stack(stack, Output(aside=True)) as client:
        handle = RunHandle.find(client, run)
        with (
            LogPrinter(output, with_run=bool(handle.sweep), with_rank=rank is None) as printer,
            attached(handle, Output(aside=True)) if follow else contextlib.nullcontext(),
        ):
            handle.logs(printer, follow, rank, tail)


def register(app: typer.Typer) -> None:
    examples = options.examples("logs last --follow --rank 0", "logs last --tail 20")
    app.command(rich_help_panel=options.RUNS, epilog=examples)(logs)
