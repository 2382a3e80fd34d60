"""`destroy`: delete a stack's resources."""

from typing import Annotated

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output


def destroy(
    stack: options.Stack = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Go on even if runs are, or may be, active.")] = False,
    delete_data: Annotated[
        bool, typer.Option("--delete-data", help="Also delete every share, container and image, and the vault.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Delete the stack's pools and network. Its data stays, and a later `up` finds it."""
    from gpuyard.cli.views.changes import changes_data, progress, show_changes, waiting
    from gpuyard.cli.views.confirm import confirm
    from gpuyard.cli.views.stack_cost import show_what_stays
    from gpuyard.deploy.operations import Destruction
    from gpuyard.providers.registry import cloud_of
    from gpuyard.spec.project import select_target

    output, target = Output(as_json), select_target(stack)
    with waiting(output, f"Looking up what is deployed of the stack {target.name}"):
        destruction = Destruction(target, delete_data)
    if not destruction.exists:
        output.warn(f"Pulumi's state has no stack {target.name}. If it was deployed, `pulumi login` to that state.")
        output.document({"stack": target.name, "changes": []})
        return
    show_changes(output, destruction.changes)
    if destruction.changes and not yes:
        question = f"Delete {target.name} with all its data?" if delete_data else "Delete these?"
        confirm(output, question, target.name if delete_data else "yes")
    if not force:
        destruction.require_no_runs()
    with progress(output) as listener:
        destruction.apply(listener)
    output.line(f"The stack {target.name} is down.", "bold")
    if (cloud := cloud_of(target)) and not delete_data and destruction.changes:
        show_what_stays(output, cloud)
    output.document({"stack": target.name, "changes": changes_data(destruction.changes)})


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel=options.STACKS, epilog=options.examples("destroy -s dev"))(destroy)
