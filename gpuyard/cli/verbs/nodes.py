"""`nodes`: list a stack's nodes."""

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output


def nodes(stack: options.Stack = None, as_json: options.Json = False) -> None:
    """List the nodes, their GPUs, and the runs that hold them."""
    from gpuyard.cli.attach import open_stack
    from gpuyard.cli.views.nodes import show_nodes
    from gpuyard.client.nodes import node_states
    from gpuyard.share.records import to_data

    output = Output(as_json)
    with open_stack(stack, output) as client:
        states = node_states(client)
    if as_json:
        output.document(to_data(states))
    else:
        show_nodes(output, states)


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel=options.POOLS, epilog=options.examples("nodes -s dev"))(nodes)
