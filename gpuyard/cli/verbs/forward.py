"""`forward`: a tunnel to a worker's port."""

from typing import Annotated

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output


def forward(
    run: options.Run,
    ports: Annotated[
        str,
        typer.Argument(
            metavar="PORT[:LOCAL]", help="The worker's port, and the one here. Default: the same, if it is free."
        ),
    ],
    rank: Annotated[int, typer.Option(metavar="N", help="Which worker.")] = 0,
    stack: options.Stack = None,
    as_json: options.Json = False,
) -> None:
    """Open a tunnel from 127.0.0.1 to a worker's port, until the worker ends or Ctrl-C."""
    import re

    from gpuyard.cli.attach import open_stack
    from gpuyard.client.attach.forward import Forwarded, PortForward
    from gpuyard.client.handle import RunHandle
    from gpuyard.errors import Refused

    if not (typed := re.fullmatch(r"([0-9]{1,9})(?::([0-9]{1,9}))?", ports)):
        raise Refused(f"`{ports}` is not PORT or PORT:LOCAL.", next_step="Write it like 8888, or 8888:9000.")
    output, port, local = Output(as_json), int(typed[1]), int(typed[2]) if typed[2] else None

    def opened(where: Forwarded) -> bool:
        output.line(f"Port {port} of {handle.id} is at {where.url}", "bold")
        if where.is_tunnel:
            output.line("Ctrl-C closes the tunnel, and leaves the run be.")
        else:
            output.line("It is on this host, so it needs no tunnel. Ctrl-C leaves the run be.")
        output.document({"id": handle.id, "url": where.url, "port": where.port, "tunnel": where.is_tunnel})
        return True

    with open_stack(stack, output) as client:
        handle = RunHandle.find(client, run)
        PortForward(handle, port, local, rank).serve(opened)
        output.line("The worker has ended.")


def register(app: typer.Typer) -> None:
    examples = options.examples("forward last 8888 -s dev", "forward last 6006:7000 --rank 1")
    app.command(rich_help_panel=options.RUNS, epilog=examples)(forward)
