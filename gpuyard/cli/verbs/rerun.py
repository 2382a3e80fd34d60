"""`rerun`: submit a run again, exactly as it was."""

from typing import TYPE_CHECKING, Annotated

import typer

from gpuyard.cli import options, submission
from gpuyard.cli.output import Output

if TYPE_CHECKING:
    from gpuyard.client.stack import StackClient
    from gpuyard.client.submit.prepare import Prepared


def rerun(
    run: options.Run,
    settings: options.Settings = None,
    failed: Annotated[bool, typer.Option("--failed", help="Take only a sweep's failed trials.")] = False,
    detach: submission.Detach = False,
    dry_run: submission.DryRun = False,
    out: options.Out = None,
    key: submission.Key = None,
    stack: options.Stack = None,
    as_json: options.Json = False,
) -> None:
    """Submit a run again, with its stored plan and code, its image and its packages' versions."""

    def plan(client: "StackClient") -> "Prepared":
        from gpuyard.client.submit.rerun import prepare_rerun

        return prepare_rerun(client, run, settings or (), failed, key)

    submission.submit_and_follow(plan, stack, Output(as_json), detach, dry_run, out)


def register(app: typer.Typer) -> None:
    examples = options.examples("rerun last --set env.LR=0.003", "rerun last --failed")
    app.command(rich_help_panel=options.RUNS, epilog=examples)(rerun)
