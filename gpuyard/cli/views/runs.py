"""The summary of a run or of a sweep."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from gpuyard import wording
from gpuyard.cli.output import Output
from gpuyard.cli.views.plain import placement, stack_and_pool
from gpuyard.report.savings import savings_of
from gpuyard.runs.journal import Metrics
from gpuyard.runs.state import RunState, shown_state
from gpuyard.share.records import to_data

Rows = tuple[list[str], list[list[str]]]

_EVIDENCE_LINES = 12
_SWEEP_WARNINGS = 10
_STYLES = {"succeeded": "bold green", "failed": "bold red", "cancelled": "bold yellow"}


def metrics_line(metrics: Metrics, leave_out: Collection[str] = ()) -> str:
    return "  ".join(f"{name} {wording.metric(value)}" for name, value in metrics.items() if name not in leave_out)


def scores_line(state: RunState) -> str:
    """The last values of up to three metrics. The search's metric comes first, with its best value if that differs."""
    scores = [name for name in state.metrics if name.endswith(("loss", "error", "accuracy"))]
    first = next(iter(state.best), "")
    names = dict.fromkeys([first, *(["step"] if state.is_pruned else scores or state.metrics)])
    items = {name: metrics_line({name: state.metrics[name]}) for name in names if name in state.metrics}
    if first in items and state.best[first] != state.metrics[first]:
        items[first] += f" (best {wording.metric(state.best[first])})"
    return "  ".join(list(items.values())[:3])


def sweep_rows(states: Sequence[RunState]) -> Rows:
    def row(state: RunState) -> list[str]:
        values = " ".join(f"{name}={value}" for name, value in state.sweep_values.items())
        return [state.id, shown_state(state), values, state.message if state.state == "failed" else scores_line(state)]

    return ["run", "state", "values", "result"], list(map(row, states))


def show_summary(
    output: Output, states: Sequence[RunState], sweep: str | None, folders: dict[str, Path] | None = None
) -> None:
    """Prints the text, and the JSON document: a run, or for a sweep the list of its runs."""
    if sweep:
        tally = ", ".join(f"{number} {state}" for state, number in Counter(map(shown_state, states)).items())
        output.line(f"{sweep}: {tally}{', simulated' if states[0].simulated else ''}", "bold")
        output.table(*sweep_rows(states))
        if failed := next((one for one in states if one.state == "failed" and (one.evidence or one.hint)), None):
            output.line(f"Why {failed.id} failed:")
            _show_cause(output, failed)
        _show_sweep_warnings(output, states)
        if savings := savings_of(states):
            output.line(str(savings))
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
    ran = f" after {wording.duration(state.ran_s)}" if state.has_ended and state.ran_s >= 1 else ""
    attempts = f", in attempt {state.attempts}" if state.attempts > 1 else ""
    output.line(f"{state.id} {state.state}{reason}{ran}{attempts}", _STYLES.get(state.state, "bold"))
    if state.message:
        output.line(f"  {state.message}")
    _show_cause(output, state)
    for warning in state.warnings:
        output.line(f"  Warning: {warning}", "yellow")
    output.line(f"  Pool: {stack_and_pool(state.stack, state.pool)}{_where(state)}")
    if state.state == "queued" and state.usd_per_hour:
        output.line("  Only a client grows a pool: `gpuyard wait` does, and so does `gpuyard reconcile`.", "yellow")
    if cost := state.cost:
        parts = {"boot": cost.boot_usd, "work": cost.work_usd, "idle": cost.idle_usd}
        split = ", ".join(f"{name} {usd:.2f}" for name, usd in parts.items())
        output.line(f"  Cost: about {cost.usd:.2f} USD so far ({split})")
    if state.metrics:
        _show_metrics(output, "Metrics", state.metrics)
    best = {name: value for name, value in state.best.items() if value != state.metrics.get(name)}
    if state.sweep and best:
        _show_metrics(output, "Best", best)


def _show_cause(output: Output, state: RunState) -> None:
    shown = state.evidence if state.reason == "stalled" else state.evidence[-_EVIDENCE_LINES:]
    for line in shown:
        output.line(f"  | {line}", "dim")
    if state.hint:
        output.line(f"  {state.hint}", "yellow")


def _where(state: RunState) -> str:
    if state.workers:
        return f", on {placement(state)}"
    nodes = f", on {', '.join(dict.fromkeys(state.history[-1].nodes))}" if state.history else ""
    return f"{nodes}, simulated" if state.simulated else nodes


def _show_metrics(output: Output, heading: str, metrics: Metrics) -> None:
    line = f"  {heading}:"
    for name, value in metrics.items():
        item = metrics_line({name: value})
        if len(line) + len(item) > 76 and output.is_terminal:
            output.line(line)
            line = " " * len(f"  {heading}:")
        line += f" {item} "
    output.line(line.rstrip())
