"""The summary of a run or of a sweep."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from gpuyard import wording
from gpuyard.cli.output import Output
from gpuyard.cli.views.plain import placement
from gpuyard.runs.journal import Metrics
from gpuyard.runs.state import RunState
from gpuyard.share.records import to_data

Rows = tuple[list[str], list[list[str]]]

_EVIDENCE_LINES = 12
_SWEEP_WARNINGS = 10
_STYLES = {"succeeded": "bold green", "failed": "bold red", "cancelled": "bold yellow"}


def metrics_line(metrics: Metrics, leave_out: Collection[str] = ()) -> str:
    return "  ".join(f"{name} {wording.metric(value)}" for name, value in metrics.items() if name not in leave_out)


def sweep_rows(states: Sequence[RunState]) -> Rows:
    def result(state: RunState) -> str:
        scores = {name: value for name, value in state.metrics.items() if name.endswith(("loss", "error", "accuracy"))}
        return (
            state.message
            if state.state == "failed"
            else metrics_line(dict(list((scores or state.metrics).items())[:3]))
        )

    return ["run", "state", "values", "result"], [
        [one.id, one.state, " ".join(f"{name}={value}" for name, value in one.sweep_values.items()), result(one)]
        for one in states
    ]


def show_summary(
    output: Output, states: Sequence[RunState], sweep: str | None, folders: dict[str, Path] | None = None
) -> None:
    """Prints the text, and the JSON document: a run, or for a sweep the list of its runs."""
    if sweep:
        tally = ", ".join(f"{number} {state}" for state, number in Counter(one.state for one in states).items())
        output.line(f"{sweep}: {tally}{', simulated' if states[0].simulated else ''}", "bold")
        output.table(*sweep_rows(states))
        _show_sweep_warnings(output, states)
        if costs := [one.cost.usd for one in states if one.cost]:
            output.line(f"Cost: about {sum(costs):.2f} USD so far")
    else:
        _show_run(output, states[0])
    if folders:
        first = folders[states[0].id]
        output.line(f"Artifacts: {first.parent if sweep else first}", "bold")
    documents: list[Any] = [
        to_data(one) | ({"artifacts": str(folders[one.id].absolute())} if folders else {}) for one in states
    ]
    output.document(documents if sweep else documents[0])


def _show_sweep_warnings(output: Output, states: Sequence[RunState]) -> None:
    runs: dict[str, list[str]] = {}
    for state in states:
        for warning in state.warnings:
            runs.setdefault(warning, []).append(state.id)
    for warning, ids in list(runs.items())[:_SWEEP_WARNINGS]:
        output.line(f"Warning, of {wording.some(ids, 1)}: {warning}", "yellow")
    if len(runs) > _SWEEP_WARNINGS:
        output.line(f"There are {len(runs) - _SWEEP_WARNINGS:,} more warnings. `status --json` has all.", "yellow")


def _show_run(output: Output, state: RunState) -> None:
    reason = f" ({state.reason})" if state.reason else ""
    ran = f" after {wording.duration(state.ran_s)}" if state.has_ended and state.attempts else ""
    attempts = f", in attempt {state.attempts}" if state.attempts > 1 else ""
    output.line(f"{state.id} {state.state}{reason}{ran}{attempts}", _STYLES.get(state.state, "bold"))
    if state.message:
        output.line(f"  {state.message}")
    shown = state.evidence if state.reason == "stalled" else state.evidence[-_EVIDENCE_LINES:]
    for line in shown:
        output.line(f"  | {line}", "dim")
    if state.hint:
        output.line(f"  {state.hint}", "yellow")
    for warning in state.warnings:
        output.line(f"  Warning: {warning}", "yellow")
    output.line(f"  Pool: {state.stack}/{state.pool}{_where(state)}")
    if state.state == "queued" and state.usd_per_hour:
        output.line("  Only a client grows a pool: `gpuyard wait` does, and so does `gpuyard reconcile`.", "yellow")
    if cost := state.cost:
        parts = {"boot": cost.boot_usd, "work": cost.work_usd, "idle": cost.idle_usd}
        split = ", ".join(f"{name} {usd:.2f}" for name, usd in parts.items())
        output.line(f"  Cost: about {cost.usd:.2f} USD so far ({split})")
    if state.metrics:
        _show_metrics(output, state.metrics)


def _where(state: RunState) -> str:
    if state.workers:
        return f", on {placement(state)}"
    nodes = f", on {', '.join(dict.fromkeys(state.history[-1].nodes))}" if state.history else ""
    return f"{nodes}, simulated" if state.simulated else nodes


def _show_metrics(output: Output, metrics: Metrics) -> None:
    line = "  Metrics:"
    for name, value in metrics.items():
        item = metrics_line({name: value})
        if len(line) + len(item) > 76 and output.is_terminal:
            output.line(line)
            line = " " * len("  Metrics:")
        line += f" {item} "
    output.line(line.rstrip())
