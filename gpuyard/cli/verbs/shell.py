"""`shell`: into a live worker."""

from typing import Annotated

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output


def shell(
    run: options.Run,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- CMD...]", help="Run this, word for word, in place of a shell.")
    ] = None,
    rank: Annotated[int, typer.Option(metavar="N", help="Which worker.")] = 0,
    ssh_config: Annotated[
        bool, typer.Option("--ssh-config", help="Only print the SSH config with which an editor can attach.")
    ] = False,
    stack: options.Stack = None,
) -> None:
    """Enter a live worker: its container, variables and working folder. The exit status is the command's."""
    import contextlib

    from gpuyard.cli.attach import open_stack
    from gpuyard.client.attach.editor import editor_config
    from gpuyard.client.attach.shell import join_terminal
    from gpuyard.client.attach.workers import find_worker
    from gpuyard.client.handle import RunHandle
    from gpuyard.errors import Refused

    if ssh_config and command:
        raise Refused("`--ssh-config` runs no command.")
    with open_stack(stack, Output(aside=True)) as client:
        handle = RunHandle.find(client, run)
        with contextlib.closing(find_worker(handle, rank)) as worker:
            if not ssh_config:
                raise typer.Exit(join_terminal(worker, command or []))
            print(editor_config(worker, f"{handle.id}-rank-{rank}" if rank else handle.id), end="")


def register(app: typer.Typer) -> None:
    examples = options.examples("shell last -s dev", "shell last --rank 1 -- nvidia-smi")
    app.command(rich_help_panel=options.RUNS, epilog=examples)(shell)
