"""`dev`: a worker with a shell in place of its command."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output
from gpuyard.errors import Refused

if TYPE_CHECKING:
    from gpuyard.client.handle import RunHandle


def dev(
    job: Annotated[
        Path | None,
        typer.Argument(metavar="[JOB]", help="The job file. Default: job.yaml here, else just the current folder."),
    ] = None,
    settings: options.Settings = None,
    idle: Annotated[
        str | None, typer.Option(metavar="TIME", help="End the worker when it is idle for this long. Default: 30m.")
    ] = None,
    attach: Annotated[
        str | None, typer.Option(metavar="RUN", help="Go back into a worker that `dev` has taken.")
    ] = None,
    stay: Annotated[bool, typer.Option("--stay", help="Leave the worker up when the shell exits.")] = False,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Wait until it is set up, and open no shell.")] = False,
    out: options.Out = None,
    stack: options.Stack = None,
    as_json: options.Json = False,
) -> None:
    """Take a worker as the job describes it, and open a shell there. Your edits follow, and its files come back."""
    from gpuyard.cli.attach import attached, exit_by, open_stack, submitting
    from gpuyard.cli.views.plan import submitted
    from gpuyard.cli.views.progress import progress_view
    from gpuyard.cli.views.runs import show_summary
    from gpuyard.client.attach import dev as workers
    from gpuyard.client.handle import RunHandle
    from gpuyard.client.transfer.destination import check_destination
    from gpuyard.share.records import to_data

    if attach and (job or settings or idle or detach):
        raise Refused("`--attach` enters a worker as it is, so it takes no job, `--set`, `--idle` or `--detach`.")
    if as_json and not detach:
        raise Refused("`--json` needs `--detach`, since the output is otherwise the shell's.")
    idle_s = options.seconds("--idle", idle) if idle is not None else workers.DEFAULT_IDLE_S
    check_destination(out)
    output, status = Output(as_json, aside=True), 0
    with open_stack(stack, output) as client:
        quiet = client.listener
        with progress_view(output) as client.listener:  # it must not draw while the shell has the terminal
            if attach:
                workers.check_is_dev(handle := RunHandle.find(client, attach))
            else:
                with submitting(client, output):
                    handle, _ = RunHandle.submit(client, workers.prepare_dev(client, job, settings or (), idle_s))
                output.line(submitted(handle.plans))
            with attached(handle, output, _how_to_return(handle)):
                is_up = workers.await_setup(handle)
        client.listener = quiet
        handle = RunHandle(client, handle.selection)
        with attached(handle, output, _how_to_return(handle)):
            if is_up and not detach:
                status, is_up = _use(handle, output, stay)
            if is_up:
                output.line(_how_to_return(handle))
                output.document(to_data(handle.states()[0]))
                raise typer.Exit(status)
        with progress_view(output) as client.listener:
            handle = RunHandle(client, handle.selection)
            states = handle.wait()
            folders = handle.fetch(states, out)
    show_summary(output, states, None, folders)
    exit_by(states)
    raise typer.Exit(status)


def _use(handle: "RunHandle", output: Output, stay: bool) -> tuple[int, bool]:
    """The shell's exit status, and whether the run still has a worker."""
    from gpuyard import wording
    from gpuyard.cli.attach import command_for
    from gpuyard.client.attach.dev import give_back, sending_edits
    from gpuyard.client.attach.shell import join_terminal
    from gpuyard.client.attach.workers import find_worker
    from gpuyard.worker.visits.visitor import WorkerEnded, say

    with contextlib.closing(find_worker(handle)) as worker:
        try:
            with sending_edits(handle, worker, say):
                ends = "It ends" if stay else "It ends with this shell, or"
                output.line(f"{handle.id} is yours, on {worker.node}.", "bold")
                output.line(f"{ends} when it is idle for {wording.duration(handle.plans[0].dev_idle_s or 0)}.")
                output.line(f"For an editor: {command_for('shell --ssh-config', handle)}")
                status = join_terminal(worker)
        except WorkerEnded as ended:
            if ended.may_be_retried:
                raise
            say(ended.message)
            return 0, False
        if not stay:
            give_back(handle, worker)
        return status, stay


def _how_to_return(handle: "RunHandle") -> str:
    from gpuyard import wording
    from gpuyard.cli.attach import command_for

    verbs = {"Get back in": "dev --attach", "End it now": "cancel", "Then fetch": "fetch"}
    lines = [f"  {what + ':':<13}{command_for(verb, handle)}" for what, verb in verbs.items()]
    idle = wording.duration(handle.plans[0].dev_idle_s or 0)
    return "\n".join([f"{handle.id} goes on until its worker is idle for {idle}.", *lines])


def register(app: typer.Typer) -> None:
    examples = options.examples("dev job.yaml -s dev --set gpus=1 --idle 1h", "dev --attach last -s dev")
    app.command(rich_help_panel=options.RUNS, epilog=examples)(dev)
