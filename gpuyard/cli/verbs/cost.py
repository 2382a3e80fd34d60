"""`cost`: estimates by run, person and pool."""

from typing import Annotated

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output


def cost(
    since: Annotated[str, typer.Option(metavar="AGE", help="How far back to look, in whole days of UTC.")] = "30d",
    stack: options.Stack = None,
    as_json: options.Json = False,
) -> None:
    """Estimate what runs, people and pools have cost, split into boot, work and idle time."""
    from gpuyard.cli.attach import open_stack
    from gpuyard.cli.views.cost import show_cost
    from gpuyard.client.cost import report
    from gpuyard.share.records import to_data

    back_s = options.seconds("--since", since)
    output = Output(as_json)
    with open_stack(stack, output) as client:
        found = report(client, back_s)
    if as_json:
        output.document(to_data(found))
    else:
        show_cost(output, found)


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel=options.STACKS, epilog=options.examples("cost -s dev --since 7d"))(cost)
