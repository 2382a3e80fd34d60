"""`runs`: list the latest runs."""

from typing import Annotated

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output


def runs(
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="How many to list.")] = 20,
    everything: Annotated[bool, typer.Option("--all", help="List all of them.")] = False,
    mine: Annotated[bool, typer.Option("--mine", help="Only those that you submitted.")] = False,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Only this person's, like ada or ada@desk.")] = None,
    state: Annotated[
        list[str] | None, typer.Option("--state", metavar="STATE", help="Only those in this state. Repeatable.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Only the job of this name. It may have * in it.")
    ] = None,
    stack: options.Stack = None,
    as_json: options.Json = False,
) -> None:
    """List the latest runs, newest first. A sweep is one row, and on a terminal what runs is at the top."""
    from gpuyard.cli.attach import open_stack
    from gpuyard.cli.views.listing import listing_rows
    from gpuyard.client.damage import is_stand_in
    from gpuyard.client.listing import RunFilter, find_runs, find_submissions
    from gpuyard.share.records import to_data

    output, wanted = Output(as_json), RunFilter.of(mine, user, state, name)
    shown, sought = (None, None) if everything else (limit, limit + 1)
    with open_stack(stack, output) as client:
        if as_json:
            states = find_runs(client, wanted, sought)
            output.document(to_data(states[:shown]))
            count = len(states)
        else:
            found = find_submissions(client, wanted, sought, active_first=output.is_terminal)
            for plan in (one.plan for one in found[:shown] if is_stand_in(one.plan)):
                output.warn(plan.warnings[0])
            if count := len(found):
                output.table(*listing_rows(found[:shown], output.console.width if output.is_terminal else None))
            elif wanted == RunFilter():
                output.line(f"The stack `{client.target.name}` has no runs yet. Start one with `gpuyard train`.")
            else:
                output.line(f"No run on the stack `{client.target.name}` matches.")
    if count == sought:
        output.line("There are older runs: pass --all.", "dim")


def register(app: typer.Typer) -> None:
    examples = options.examples("runs -s dev --limit 5", "runs --mine --state failed")
    app.command(rich_help_panel=options.RUNS, epilog=examples)(runs)
