"""`data put/get/ls/rm`: users' own files on the shares."""

from pathlib import Path
from typing import Annotated

import typer

from gpuyard import wording
from gpuyard.cli import options
from gpuyard.cli.commands import App
from gpuyard.cli.output import Output

Place = Annotated[str, typer.Argument(metavar="SHARE/PATH", help="A place on a share, like work/datasets/mnist.")]
Pool = Annotated[str | None, typer.Option(metavar="NAME", help="Whose share, if the stack's pools have several.")]
Force = Annotated[bool, typer.Option("--force", help="Replace files that differ.")]


def put(
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help="A file or folder here.")],
    place: Place,
    force: Force = False,
    pool: Pool = None,
    stack: options.Stack = None,
    as_json: options.Json = False,
) -> None:
    """Copy a file or folder to a share. Files that are already there are not sent again."""
    from gpuyard.cli.attach import open_stack
    from gpuyard.client.transfer import data

    output = Output(as_json)
    with open_stack(stack, output, with_progress=True) as client:
        target = data.locate(client, f"{place}{source.name}" if place.endswith("/") else place, pool)
        files, sent = data.put(client, source, target, force)
    output.line(f"Sent {sent:,} of {wording.count(files, 'file')}. In a job's inputs, this is share:{target}")
    output.document({"input": f"share:{target}", "files": files, "sent": sent})


def get(
    place: Place,
    destination: Annotated[Path | None, typer.Argument(metavar="[DEST]", help="Default: its name, here.")] = None,
    force: Force = False,
    pool: Pool = None,
    stack: options.Stack = None,
    as_json: options.Json = False,
) -> None:
    """Copy a file or folder from a share."""
    from gpuyard.cli.attach import open_stack
    from gpuyard.client.transfer import data

    output = Output(as_json)
    with open_stack(stack, output, with_progress=True) as client:
        source = data.locate(client, place, pool)
        destination = destination or Path(Path(source.path).name)
        files = data.get(client, source, destination, force)
    output.line(f"Copied {wording.count(files, 'file')} to {destination}")
    output.document({"path": str(destination.absolute()), "files": files})


def ls(place: Place = "work", pool: Pool = None, stack: options.Stack = None, as_json: options.Json = False) -> None:
    """List a folder of a share."""
    from gpuyard.cli.attach import open_stack
    from gpuyard.client.transfer import data

    output = Output(as_json)
    with open_stack(stack, output) as client:
        entries = data.listing(data.locate(client, place, pool, may_be_top=True))
    if as_json:
        output.document([vars(entry) for entry in entries])
    else:
        rows = [
            [f"{one.name}/" if one.kind == "folder" else one.name, f"{one.files:,}", wording.size(one.size_bytes)]
            for one in entries
        ]
        output.table(["name", "files", "size"], rows)


def rm(place: Place, pool: Pool = None, stack: options.Stack = None, as_json: options.Json = False) -> None:
    """Remove a file or folder from a share, for good."""
    from gpuyard.cli.attach import open_stack
    from gpuyard.client.transfer import data

    output = Output(as_json)
    with open_stack(stack, output) as client:
        target = data.locate(client, place, pool)
        data.remove(target)
    output.line(f"Removed {target}.")
    output.document({"removed": [str(target)]})


def register(app: typer.Typer) -> None:
    group = App(no_args_is_help=True, help="Copy, list and remove your own files on the shares.")
    group.command(epilog=options.examples("data put ./mnist work/mnist -s dev"))(put)
    group.command(epilog=options.examples("data get work/mnist -s dev"))(get)
    group.command(epilog=options.examples("data ls work -s dev"))(ls)
    group.command(epilog=options.examples("data rm work/mnist -s dev"))(rm)
    app.add_typer(group, name="data", rich_help_panel=options.POOLS)
