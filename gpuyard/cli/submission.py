"""What `run`, `train` and `rerun` share: their options, and the way from plans to fetched results."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuyard.cli.output import Output

if TYPE_CHECKING:
    from gpuyard.client.stack import StackClient
    from gpuyard.client.submit.prepare import Prepared

Detach = Annotated[bool, typer.Option("--detach", "-d", help="Submit, and do not wait.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the plan, and start nothing.")]
Files = Annotated[bool, typer.Option("--files", help="A dry run that lists the files that would be sent.")]
Key = Annotated[str | None, typer.Option(metavar="K", help="If a run was submitted with this key, attach to that one.")]
Resume = Annotated[
    str | None, typer.Option(metavar="RUN", help="Start from an ended run's checkpoints, with its --set values.")
]


def submit_and_follow(
    prepare: Callable[["StackClient"], "Prepared"],
    stack: str | None,
    output: Output,
    detach: bool,
    dry_run: bool,
    out: Path | None,
    files: bool = False,
) -> None:
    from gpuyard.cli.attach import attached, exit_by, how_to_return, open_stack, submitting

    with open_stack(stack, output, with_progress=True) as client:
        if len(client.pools) == 1:  # then the rest of the client can load while the hosts answer
            next(iter(client.pools.values())).connect_ahead()
        from gpuyard.cli.views.plan import show_files, show_plans, submitted
        from gpuyard.client.handle import RunHandle
        from gpuyard.client.transfer.destination import check_destination
        from gpuyard.share.records import to_data

        with submitting(client, output):
            prepared = prepare(client)
        plans = prepared.selection.plans
        if files:
            show_files(output, prepared.files())
            return
        if dry_run:
            show_plans(output, plans)
            output.document(to_data(plans if plans[0].sweep else plans[0]))
            return
        if not detach:
            check_destination(out)
        with submitting(client, output):
            handle, is_new = RunHandle.submit(client, prepared)
        with attached(handle, output):
            output.line(submitted(plans) if is_new else f"This key was used before, so this is that run: {handle.id}.")
            if detach:
                start = handle.start()
                if start.error:
                    raise start.error
                states, folders = handle.states(), None
                if all(state.reason not in ("capacity", "dependency") for state in states):
                    output.line("\n".join(filter(None, [start.note, how_to_return(handle)])))
                    output.document(to_data(states if handle.sweep else states[0]))
                    return
            else:
                states = handle.wait(logs=True, metrics=output.is_terminal)
                folders = handle.fetch(states, out)
    from gpuyard.cli.views.runs import show_summary

    show_summary(output, states, handle.sweep, folders)
    exit_by(states)
