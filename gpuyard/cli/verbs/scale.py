"""`scale`: set the number of a pool's nodes."""

from typing import Annotated

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output


def scale(
    pool: Annotated[str, typer.Argument(metavar="POOL", help="The pool.")],
    nodes: Annotated[int, typer.Argument(metavar="N", min=0, help="From the pool's `min` to its `max`.")],
    stack: options.Stack = None,
    as_json: options.Json = False,
) -> None:
    """Start nodes ahead of a run, or send nodes away. A busy node ends its work first."""
    from gpuyard import wording
    from gpuyard.cli.attach import open_stack
    from gpuyard.cli.views.pools import show_pool
    from gpuyard.errors import HostError, Refused
    from gpuyard.providers.base import Delegating, Growable
    from gpuyard.share.records import to_data

    output = Output(as_json)
    with open_stack(stack, output) as client:
        if isinstance(found := client.pool(pool), Delegating):
            raise Refused(f"The nodes of pool {pool} are Slurm's, and only its administrators add or remove them.")
        if not isinstance(found, Growable):
            raise Refused(
                f"The pool {pool} has a fixed size: only pools on Azure grow and shrink.",
                next_step="Change its `hosts` or `nodes` in the stack's file.",
            )
        status = found.scale(nodes)
    show_pool(output, status)
    if status.added and (idle_s := found.idle_s_at(nodes)) is not None:
        output.line(f"  Nodes above `min` leave again after {wording.duration(idle_s)} without work.")
    output.document(to_data(status))
    if status.problem:
        raise typer.Exit(HostError.exit_status)


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel=options.POOLS, epilog=options.examples("scale t4 2 -s dev"))(scale)
