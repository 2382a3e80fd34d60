"""`reconcile`: do for detached runs what an attached client would."""

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output


def reconcile(stack: options.Stack = None, as_json: options.Json = False) -> None:
    """Grow pools for their queues and their `min`, and remove stopped or failed nodes. Made to be scheduled."""
    from gpuyard.cli.attach import open_stack
    from gpuyard.cli.views.pools import show_pool
    from gpuyard.client.reconcile import reconcile_pools
    from gpuyard.errors import HostError
    from gpuyard.share.records import to_data

    output, statuses = Output(as_json), []
    with open_stack(stack, output) as client:
        for status in reconcile_pools(list(client.pools.values())):
            statuses.append(status)
            show_pool(output, status)
    output.document(to_data(statuses))
    if any(status.problem for status in statuses):
        raise typer.Exit(HostError.exit_status)


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel=options.POOLS, epilog=options.examples("reconcile -s dev"))(reconcile)
