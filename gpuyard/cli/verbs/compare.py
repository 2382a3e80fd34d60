"""`compare`: rank runs by a metric."""

from typing import Annotated

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output
from gpuyard.errors import Refused


def compare(
    runs: options.Runs,
    metric: options.Metric = None,
    lowest: options.Lowest = None,
    best: Annotated[bool, typer.Option("--best", help="Print only the best run's id.")] = False,
    stack: options.Stack = None,
    as_json: options.Json = False,
) -> None:
    """Rank runs by a metric's last value, and show the settings that differ."""
    from gpuyard.cli.attach import open_stack
    from gpuyard.cli.views.ranking import show_best, show_ranking
    from gpuyard.report.gather import find_named_runs
    from gpuyard.report.ranking import choose_goal, rank

    output = Output(as_json)
    with open_stack(stack, output) as client:
        found = find_named_runs(client, runs)
    if (goal := choose_goal(found.plans, found.states, metric, lowest)) is None:
        if names := dict.fromkeys(name for state in found.states for name in state.metrics):
            raise Refused("Which metric decides?", next_step=f"Pass --metric with one of: {', '.join(names)}.")
        raise Refused(
            "These runs have reported no metric.",
            next_step="Have the script write TensorBoard events or lines to $GPUYARD_METRICS, or set `metrics`.",
        )
    show = show_best if best else show_ranking
    show(output, goal, rank(found.plans, found.states, goal))


def register(app: typer.Typer) -> None:
    examples = options.examples(
        "compare last", "compare last --best", "compare mnist-7f3a mnist-09c1 --metric score --highest"
    )
    app.command(rich_help_panel=options.RUNS, epilog=examples)(compare)
