"""A preview for a pull request: how the cost changes, and all of it as Markdown."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuyard.cli.output import Output
from gpuyard.cli.views.changes import change_rows, tally
from gpuyard.deploy.changes import Change
from gpuyard.errors import Refused
from gpuyard.plan.cost import HOURS_A_MONTH, StackCost
from gpuyard.spec.azure.sizes import PRICES_DATED
from gpuyard.wording import printable

_COST_HEADINGS = ["Cost, USD", "Before", "After", "Change"]
_LEVELS = {"idle": ("idle, a month", HOURS_A_MONTH), "full": ("full size, an hour", 1)}


def show_cost_change(output: Output, before: StackCost, after: StackCost) -> dict[str, float | None]:
    """Returns the same for --json."""
    output.line()
    output.table(_COST_HEADINGS, _cost_rows(before, after))
    totals = {level: _totals(before, after, level) for level in _LEVELS}
    return {
        f"{level}_usd_per_hour": None if old is None or new is None else round(new - old, 4)
        for level, (old, new) in totals.items()
    }


def append_summary(path: Path, text: str) -> None:
    try:
        with path.open("a", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise Refused(f"Cannot write the summary to {path}: {error.strerror}.") from error


def markdown(
    stack: str, changes: Sequence[Change], before: StackCost | None, after: StackCost, warnings: Sequence[str]
) -> str:
    parts = [f"### Stack {_text(stack)}: {tally(changes) if changes else 'no resource changes'}"]
    parts += [f"> **Warning:** {_text(warning)}" for warning in warnings]
    if changes:
        parts.append(_table(*change_rows(changes)))
    if after.charges or (before and before.charges):
        if before:
            parts.append(_table(_COST_HEADINGS, _cost_rows(before, after)))
        else:
            parts.append(_table(["Cost, USD", ""], [(row[0], row[2]) for row in _cost_rows(after, after)]))
        without = f" The totals leave out: {_text(', '.join(after.unpriced))}." if after.unpriced else ""
        parts.append(f"Estimated from list prices of {PRICES_DATED}, with Spot at its upper bound.{without}")
    return "\n\n".join(parts) + "\n\n"


def _cost_rows(before: StackCost, after: StackCost) -> list[list[str]]:
    """The totals, and then each item that changes."""
    rows = [
        _row(label.capitalize(), hours, *_totals(before, after, level)) for level, (label, hours) in _LEVELS.items()
    ]
    for level, (label, hours) in _LEVELS.items():
        old, new = _amounts(before, level), _amounts(after, level)
        changed = [item for item in old | new if old.get(item, 0) != new.get(item, 0)]
        rows += [_row(f"{item}: {label}", hours, old.get(item, 0), new.get(item, 0)) for item in changed]
    return rows


def _amounts(cost: StackCost, level: str) -> dict[str, float | None]:
    return {charge.item: getattr(charge, level) for charge in cost.charges}


def _totals(before: StackCost, after: StackCost, level: str) -> tuple[float | None, float | None]:
    """An item without a price is left out if it had none before either. Else leaving it out would fake a change."""
    old, new = _amounts(before, level), _amounts(after, level)

    def total(own: dict[str, float | None], other: dict[str, float | None]) -> float | None:
        is_comparable = all(other.get(item, 0) is None for item, amount in own.items() if amount is None)
        return sum(amount or 0 for amount in own.values()) if is_comparable else None

    return total(old, new), total(new, old)


def _row(label: str, hours: int, before: float | None, after: float | None) -> list[str]:
    amounts = ["unknown" if amount is None else f"{amount * hours:,.2f}" for amount in (before, after)]
    return [label, *amounts, "unknown" if before is None or after is None else f"{(after - before) * hours:+z,.2f}"]


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(text: str) -> str:
    """Tags and names come from the pull request, and must not become markup."""
    return re.sub(r"[\\`*_\[\]<>|&~$#!@]", r"\\\g<0>", " ".join(printable(text).split()))
