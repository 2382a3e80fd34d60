"""`spark-ui`: reach the Spark UI of a run."""

from typing import Annotated

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output


def spark_ui(
    run: options.Run,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", show_default=False, help="The port here. Default: a free one.")
    ] = 0,
    stack: options.Stack = None,
    as_json: options.Json = False,
) -> None:
    """Open an SSH tunnel to a run's Spark UI, until the run ends or Ctrl-C."""
    from gpuyard.cli.attach import open_stack
    from gpuyard.client.attach.forward import Forwarded, PortForward
    from gpuyard.client.handle import RunHandle
    from gpuyard.engines.spark import UI_PORT
    from gpuyard.errors import Refused

    output = Output(as_json)

    def opened(where: Forwarded) -> bool:
        output.line(f"The Spark UI is at {where.url}")
        if where.is_tunnel:
            output.line("Ctrl-C closes the tunnel, and leaves the run be.")
        output.document({"id": handle.id, "url": where.url, "tunnel": where.is_tunnel})
        return where.is_tunnel

    with open_stack(stack, output) as client:
        handle = RunHandle.find(client, run)
        if handle.plans[0].engine != "spark":
            raise Refused(f"{handle.id} is not a Spark run: its engine is {handle.plans[0].engine}.")
        forward = PortForward(handle, lambda leased: leased[UI_PORT], local=port, tunnels_here=False)
        output.line(f"Looking for the Spark master of {handle.id}.")
        forward.serve(opened)


def register(app: typer.Typer) -> None:
    epilog = options.examples("spark-ui last -s dev --port 4040")
    app.command("spark-ui", rich_help_panel=options.RUNS, epilog=epilog)(spark_ui)
