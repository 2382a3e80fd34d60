"""`up`: deploy a stack."""

from typing import Annotated

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output


def up(
    stack: options.Stack = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before changing resources.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace or remove a pool even if runs are active.")] = False,
    delete: Annotated[
        list[str] | None,
        typer.Option(
            "--delete", metavar="NAME", help="A share, a container, `registry` or `vault` that may go, with its data."
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Create or update the stack's resources. No pool is resized, and no data is deleted unless named."""
    from gpuyard.cli.views.changes import changes_data, progress, show_changes, waiting
    from gpuyard.cli.views.confirm import confirm
    from gpuyard.cli.views.stack_cost import show_outlook
    from gpuyard.deploy.operations import Update
    from gpuyard.providers.registry import cloud_of
    from gpuyard.spec.project import select_target

    output, target = Output(as_json), select_target(stack)
    with waiting(output, f"Comparing the stack {target.name} with what is deployed"):
        update = Update(target, delete or ())
    show_changes(output, update.changes)
    outlook = show_outlook(output, cloud_of(target))
    update.require_allowed()
    if update.changes and not yes:
        confirm(output, f"Make these changes to {target.name}?")
    if not force:
        update.require_no_runs()  # after the question, which may have waited long
    with progress(output) as listener:
        outputs = update.apply(listener)
    output.line(f"The stack {target.name} is up. Next: gpuyard train -s {target.name}", "bold")
    output.document({"stack": target.name, "changes": changes_data(update.changes), **outlook, "outputs": outputs})


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel=options.STACKS, epilog=options.examples("up -s dev"))(up)
