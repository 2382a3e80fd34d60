"""`rm`: remove ended runs from the share."""

from typing import TYPE_CHECKING, Annotated

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output
from gpuyard.errors import Refused

if TYPE_CHECKING:
    from gpuyard.client.old_runs import OldRuns


def rm(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Ids of runs or sweeps, prefixes, or `last`.")
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Your runs in this project that ended this long ago, like 30d.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --older-than: this person's runs, in any project.")
    ] = None,
    everyone: Annotated[bool, typer.Option("--everyone", help="With --older-than: all runs on the share.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say which runs are meant.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    stack: options.Stack = None,
    as_json: options.Json = False,
) -> None:
    """Remove ended runs from the share for good: logs, output and checkpoints. What you fetched stays."""
    from gpuyard.cli.attach import open_stack
    from gpuyard.client.old_runs import find_old_runs
    from gpuyard.client.remove import remove

    if bool(runs) == (older_than is not None):
        raise Refused("Either name the runs to remove, or pass --older-than AGE.")
    if runs and (everyone or user is not None):
        raise Refused("--user and --everyone go only with --older-than.")
    output = Output(as_json)
    with open_stack(stack, output) as client:
        if older_than is None:
            selections = [client.find(client.name_to_change(run)) for run in runs or ()]
        else:
            old = find_old_runs(client, older_than, user, everyone)
            _announce(output, old, older_than, may_ask=not (yes or dry_run))
            selections = old.selections
        meant = list(dict.fromkeys(plan.id for one in selections for plan in one.plans))
        removed = [] if dry_run else remove(selections)
    for run in meant:
        output.line(f"Would remove {run}." if dry_run else f"Removed {run}.")
    output.document({"removed": removed} | ({"would_remove": meant} if dry_run else {}))


def _announce(output: Output, old: "OldRuns", age: str, may_ask: bool) -> None:
    """Without a terminal, the caller's own runs go without a question. Other people's always need a yes."""
    from collections import Counter

    from gpuyard import wording
    from gpuyard.cli.views.confirm import can_ask, confirm

    if old.states:
        people = Counter(state.submitted_by or "nobody known" for state in old.states).most_common()
        output.line(f"Ended more than {age} ago: {', '.join(f'{number:,} by {name}' for name, number in people)}.")
    else:
        output.line(f"There is no such run that ended more than {age} ago.")
    if old.passed_over:
        others = wording.count(old.passed_over, "old run")
        output.line(f"Not counted: {others} of other people or projects. --everyone takes those too.", "dim")
    if old.states and may_ask and (old.has_others or can_ask(output)):
        confirm(output, f"Remove {wording.count(len(old.states), 'run')} for good, with results and checkpoints?")


def register(app: typer.Typer) -> None:
    examples = options.examples("rm mnist-7f3a mnist-09c1", "rm --older-than 30d --dry-run")
    app.command(rich_help_panel=options.RUNS, epilog=examples)(rm)
