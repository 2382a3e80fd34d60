"""`report`: one HTML page about runs."""

from pathlib import Path
from typing import Annotated

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output


def report(
    runs: options.Runs,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: artifacts/RUN/report.html.")] = None,
    metric: options.Metric = None,
    lowest: options.Lowest = None,
    open_it: Annotated[bool, typer.Option("--open", help="Show the page in your browser.")] = False,
    stack: options.Stack = None,
    as_json: options.Json = False,
) -> None:
    """Write one self-contained HTML page: curves, GPU use, timeline, cost, configuration and artifacts."""
    import webbrowser

    from gpuyard.cli.attach import open_stack
    from gpuyard.client.transfer.destination import default_parent
    from gpuyard.report.gather import find_named_runs
    from gpuyard.report.page import write_report
    from gpuyard.report.ranking import choose_goal

    output = Output(as_json)
    with open_stack(stack, output, with_progress=True) as client:
        found = find_named_runs(client, runs)
        goal = choose_goal(found.plans, found.states, metric, lowest)
        path = out or default_parent() / (found.id or "") / "report.html"
        write_report(found, goal, path, client.listener)
    if not all(state.has_ended for state in found.states):
        output.warn("Not every run has ended, so the page shows what there is so far.")
    output.line(f"Wrote {path}")
    output.document({"runs": [plan.id for plan in found.plans], "report": str(path.absolute())})
    if open_it and not webbrowser.open(path.absolute().as_uri()):
        output.warn("No browser was found to open it in.")


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel=options.RUNS, epilog=options.examples("report last --open"))(report)
