"""Ranked runs, as a table."""

from collections.abc import Sequence
from itertools import zip_longest

from gpuyard import wording
from gpuyard.cli.output import Output
from gpuyard.errors import Refused
from gpuyard.report.ranking import Goal, Standing, has_best_values
from gpuyard.report.savings import Savings, savings_of
from gpuyard.runs.state import shown_state
from gpuyard.share.records import to_data

_CELL = 48


def show_ranking(output: Output, goal: Goal, standings: Sequence[Standing]) -> None:
    def row(one: Standing) -> list[str]:
        value = wording.metric(one.value) if goal.metric in one.state.metrics else "-"
        values = [value, "-" if one.best is None else wording.metric(one.best)][: len(headings)]
        start = [str(one.place or "-"), one.plan.id, shown_state(one.state), *values, wording.duration(one.state.ran_s)]
        return [*start, *(_cell(one.settings[name], differ_from[name]) for name in one.settings)]

    headings = [goal.metric, "best"] if has_best_values(standings) else [goal.metric]
    differ_from = {name: _first_difference(standings, name) for name in standings[0].settings}
    simulated = ", simulated" if any(one.state.simulated for one in standings) else ""
    output.line(f"By {goal}{simulated}:", "bold")
    output.table(["#", "run", "state", *headings, "ran", *differ_from], map(row, standings))
    if len(standings) > 1 and not differ_from:
        output.line("No setting differs.", "dim")
    if savings := savings_of([one.state for one in standings]):
        output.line(str(savings))
    _document(output, goal, standings, savings)


def show_best(output: Output, goal: Goal, standings: Sequence[Standing]) -> None:
    """Standard output gets the id alone, for `$(...)`."""
    best, aside = standings[0], Output(aside=True)
    if best.place is None:
        raise Refused(f"No run is best: none has a finite `{goal.metric}`.")
    if unfinished := sum(not one.state.has_ended for one in standings):
        aside.warn(f"This may change, with {wording.count(unfinished, 'run')} still to end.")
    if best.state.state != "succeeded":
        aside.warn(f"No run with a value has succeeded. The state of this one is `{shown_state(best.state)}`.")
    aside.line(f"By {goal}: {wording.metric(best.value)}", "dim")
    output.line(best.plan.id)
    _document(output, goal, [best], savings_of([one.state for one in standings]))


def _document(output: Output, goal: Goal, standings: Sequence[Standing], savings: Savings | None) -> None:
    runs = [
        to_data(one.state) | {"place": one.place, "value": one.value, "best_value": one.best, "settings": one.settings}
        for one in standings
    ]
    order = "lowest" if goal.lowest else "highest"
    output.document({"metric": goal.metric, "order": order, "runs": runs, "estimated_savings": to_data(savings)})


def _first_difference(standings: Sequence[Standing], name: str) -> int:
    columns = zip_longest(*(one.settings[name] or "" for one in standings))
    return next((index for index, letters in enumerate(columns) if len(set(letters)) > 1), 0)


def _cell(text: str | None, differs_at: int) -> str:
    """A long value is cut around the place where it begins to differ."""
    if text is None or len(text) <= _CELL:
        return "-" if text is None else text
    start = max(0, differs_at - _CELL // 3)
    before = "..." if start else ""
    after = "..." if len(text) > start + _CELL else ""
    return before + text[start : start + _CELL] + after
