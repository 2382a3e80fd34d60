"""`run`: run a command on the pool, with the current folder as its code."""

import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from gpuyard.cli import options, submission
from gpuyard.cli.dashes import TakesWords, words_after_dashes
from gpuyard.cli.output import Output
from gpuyard.errors import Refused

if TYPE_CHECKING:
    from gpuyard.client.stack import StackClient
    from gpuyard.client.submit.prepare import Prepared


def run(
    context: typer.Context,
    before_dashes: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- CMD...", help="A program and its arguments, or one shell line in quotes."),
    ] = None,
    settings: options.Settings = None,
    gpus: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="GPUs a worker. Default: 1, if the pool has any.")
    ] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", min=1, help="How many copies of the command run.")] = None,
    image: Annotated[str | None, typer.Option(metavar="I", help="A container image. Default: none.")] = None,
    detach: submission.Detach = False,
    dry_run: submission.DryRun = False,
    files: submission.Files = False,
    out: options.Out = None,
    key: submission.Key = None,
    resume: submission.Resume = None,
    stack: options.Stack = None,
    as_json: options.Json = False,
) -> None:
    """Run a command with the current folder as its code, and fetch what it writes. It needs no job file."""
    words = words_after_dashes(context)
    if before_dashes or not words:
        example = shlex.join([*(before_dashes or ["python", "train.py"]), *words])
        raise Refused("The command goes after `--`.", next_step=f"Like this: gpuyard run -- {example}")
    flags = {"gpus": gpus, "workers": workers, "image": image}
    overrides = [*(settings or ()), *(f"{name}={value}" for name, value in flags.items() if value is not None)]

    def plan(client: "StackClient") -> "Prepared":
        from gpuyard.client.submit.prepare import prepare
        from gpuyard.plan.arguments import as_command

        return prepare(client, None, overrides, key, resume, command=as_command(words))

    submission.submit_and_follow(plan, stack, Output(as_json), detach, dry_run, out, files)


def register(app: typer.Typer) -> None:
    examples = options.examples("run --gpus 2 --set packages=requirements.txt -- python train.py --lr 0.01")
    # Without `--`, the command's own options are then gathered for the error that says so.
    lenient = {"ignore_unknown_options": True}
    app.command(cls=TakesWords, rich_help_panel=options.RUNS, epilog=examples, context_settings=lenient)(run)
