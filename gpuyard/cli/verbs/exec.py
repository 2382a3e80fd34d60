"""`exec`: one command on every node."""

from typing import Annotated

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output

_LONGEST_S = 365 * 86400  # timers overflow at some point


def execute(
    command: Annotated[list[str], typer.Argument(metavar="-- CMD...", help="Arguments, or one shell line in quotes.")],
    node: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this node. Repeatable.")] = None,
    pool: Annotated[str | None, typer.Option(metavar="NAME", help="Only this pool's nodes.")] = None,
    timeout: Annotated[str, typer.Option(metavar="TIME", help="Stop the command after this long.")] = "10m",
    stack: options.Stack = None,
    as_json: options.Json = False,
) -> None:
    """Run a command on every node that is up, outside any container. The exit status is 0 if it is on all."""
    from gpuyard.cli.attach import open_stack
    from gpuyard.client.attach import execute as nodes
    from gpuyard.errors import HostError
    from gpuyard.node.commands import TIMED_OUT

    timeout_s = max(1, round(min(options.seconds("--timeout", timeout), _LONGEST_S)))
    output, said = Output(as_json), dict[nodes.ChosenNode, list[str]]()

    def heard(target: nodes.ChosenNode, lines: list[str]) -> None:
        if as_json:
            said.setdefault(target, []).extend(f"{line}\n" for line in lines)
        else:
            output.line("\n".join(f"[{target.node}] {line}" for line in lines))

    with open_stack(stack, output) as client:
        targets = nodes.find_nodes(client, pool, node or [])
        statuses = dict(zip(targets, nodes.execute(targets, command, timeout_s, heard), strict=True))
    output.document(
        [
            {"node": one.node, "pool": one.pool.name, "exit_code": status, "output": "".join(said.get(one, []))}
            for one, status in statuses.items()
        ]
    )
    for target, status in statuses.items():
        if status:
            what = f"stopped after {timeout}" if status == TIMED_OUT else f"exit status {status}"
            output.warn(f"{target.node}: {what}")
    raise typer.Exit(HostError.exit_status if nodes.UNREACHABLE in statuses.values() else int(any(statuses.values())))


def register(app: typer.Typer) -> None:
    app.command("exec", rich_help_panel=options.POOLS, epilog=options.examples("exec -s lab -- nvidia-smi -L"))(execute)
