"""`preview`: what `up` would change, and what the stack would cost."""

from pathlib import Path
from typing import Annotated

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output
from gpuyard.errors import Refused


def preview(
    base: Annotated[
        str | None, typer.Option(metavar="COMMIT", help="Show how the cost differs from this commit's or branch's.")
    ] = None,
    summary: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Append the changes and the cost to this file, as Markdown.")
    ] = None,
    expect_no_changes: Annotated[
        bool, typer.Option("--expect-no-changes", help="Exit with status 1 if anything differs, as after drift.")
    ] = False,
    stack: options.Stack = None,
    as_json: options.Json = False,
) -> None:
    """Show what `up` would change, and the cost when idle and at full size."""
    from gpuyard.cli.views.changes import changes_data, show_changes, waiting
    from gpuyard.cli.views.stack_cost import show_outlook
    from gpuyard.cli.views.summary import append_summary, markdown, show_cost_change
    from gpuyard.client.cost_at_revision import cost_at, cost_of
    from gpuyard.deploy.operations import Update
    from gpuyard.providers.registry import cloud_of
    from gpuyard.spec.project import select_target

    def warn(text: str) -> None:
        outlook["warnings"].append(text)
        output.warn(text)

    output, target = Output(as_json), select_target(stack)
    before, after = None if base is None else cost_at(target, base), cost_of(target)
    with waiting(output, f"Comparing the stack {target.name} with what is deployed"):
        update = Update(target)
    show_changes(output, update.changes)
    outlook = show_outlook(output, cloud_of(target))
    outlook["cost_change"] = show_cost_change(output, before, after) if before else None
    if base is not None and before is None:
        warn(f"The stack's file is not valid at {base}, so the cost cannot be compared.")
    try:
        update.require_allowed()
    except Refused as refusal:
        warn(f"`up` will refuse. {refusal.message} {refusal.next_step}")
    if summary:
        append_summary(summary, markdown(target.name, update.changes, before, after, outlook["warnings"]))
    output.document({"stack": target.name, "changes": changes_data(update.changes), **outlook})
    if expect_no_changes and update.changes:
        output.line(f"What is deployed differs from the file. `gpuyard up -s {target.name}` would mend it.", "bold red")
        raise typer.Exit(1)


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel=options.STACKS, epilog=options.examples("preview -s dev --base main"))(preview)
