"""`train`: submit a job, follow it, and fetch its results."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuyard.cli import options, submission
from gpuyard.cli.dashes import TakesWords, words_after_dashes
from gpuyard.cli.output import Output

if TYPE_CHECKING:
    from gpuyard.client.stack import StackClient
    from gpuyard.client.submit.prepare import Prepared


def train(
    context: typer.Context,
    job: Annotated[
        Path | None,
        typer.Argument(metavar="[JOB]", help="The job file. Default: job.yaml here, else the MNIST sample."),
    ] = None,
    settings: options.Settings = None,
    detach: submission.Detach = False,
    dry_run: submission.DryRun = False,
    files: submission.Files = False,
    out: options.Out = None,
    key: submission.Key = None,
    resume: submission.Resume = None,
    stack: options.Stack = None,
    as_json: options.Json = False,
) -> None:
    """Submit a job, follow it, and fetch its results. Words after `--` are added to its command. Ctrl-C detaches."""
    words = words_after_dashes(context)
    if job is None and len(words) == 1 and Path(words[0]).exists():  # `--` also just ends the options
        job, words = Path(words[0]), []

    def plan(client: "StackClient") -> "Prepared":
        from gpuyard.client.submit.prepare import prepare

        return prepare(client, job, settings or (), key, resume, words)

    submission.submit_and_follow(plan, stack, Output(as_json), detach, dry_run, out, files)


def register(app: typer.Typer) -> None:
    examples = options.examples(
        "train job.yaml -s dev --set workers=2 --set env.LR=0.01", "train job.yaml -- --epochs 3"
    )
    app.command(cls=TakesWords, rich_help_panel=options.RUNS, epilog=examples)(train)
