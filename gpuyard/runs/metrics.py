"""Read the JSON lines that a job appends to its metrics file."""

import json
import math
from collections.abc import Callable, Collection

from gpuyard.plan import goals
from gpuyard.plan.value import Plan
from gpuyard.runs.journal import Metrics

MAX_NAMES = 200
MAX_LINE_BYTES = 1024 * 1024


class WholeLines:
    """Takes a file in pieces, and holds back the line that is not yet whole, unless it grows too long."""

    def __init__(self) -> None:
        self._partial = b""

    def feed(self, data: bytes, final: bool = False) -> list[bytes]:
        *lines, self._partial = (self._partial + data + (b"\n" if final else b"")).split(b"\n")
        if len(self._partial) > MAX_LINE_BYTES:
            self._partial = b""
        return lines


class MetricsParser:
    """Takes the file in pieces. Numbers count; other values, and lines that are no JSON object, are passed over."""

    def __init__(
        self, always: Collection[str] = (), is_lowest_best: Callable[[str], bool | None] | None = None
    ) -> None:
        """`last` goes into every heartbeat, so beyond MAX_NAMES it takes only the names in `always`."""
        self._always = always
        self._is_lowest_best = is_lowest_best
        self._lowest: dict[str, bool] = {}  # of the names in `last` whose goal is known
        self.last: Metrics = {}
        self.best: Metrics = {}  # of those names, once they have had a finite value
        self._lines = WholeLines()

    def feed(self, data: bytes, final: bool = False) -> list[Metrics]:
        rows = [row for line in self._lines.feed(data, final) if (row := numbers_in(line))]
        for row in rows:
            for name, value in row.items():
                if name in self.last or self._admit(name):
                    self.last[name] = value
                    if value is not None and name in self._lowest:
                        best = self.best.get(name)
                        if best is None or (value < best if self._lowest[name] else value > best):
                            self.best[name] = value
        return rows

    def _admit(self, name: str) -> bool:
        if name not in self._always and len(self.last) >= MAX_NAMES:
            return False
        if self._is_lowest_best and (lowest := self._is_lowest_best(name)) is not None:
            self._lowest[name] = lowest
        return True


def combined(own: Metrics, scalars: Metrics) -> Metrics:
    """What the job reported itself wins over what was read from its event files and its log."""
    return own | without(scalars, own)


def lowest_is_best(plan: Plan, metric: str) -> bool | None:
    """None if neither the plan nor the metric's name tells."""
    if plan.search and plan.search.metric == metric and plan.search.lowest is not None:
        return plan.search.lowest
    return goals.lowest_by_bounds(plan.require).get(metric, goals.lowest_by_name(metric))


def best_of(plan: Plan, best: Metrics, row: Metrics) -> Metrics:
    """`best`, with each value of `row` that is better. The metric of the plan's search comes first, for the views."""
    found = dict(best)
    for name, value in row.items():
        if value is not None and (lowest := lowest_is_best(plan, name)) is not None:
            known = found.get(name)
            found[name] = value if known is None else min(known, value) if lowest else max(known, value)
    first = plan.search.metric if plan.search else ""
    return {first: found[first]} | found if first in found else found


def without(row: Metrics, names: Collection[str]) -> Metrics:
    return {name: value for name, value in row.items() if name not in names}


def numbers_in(line: bytes) -> Metrics:
    try:
        row = json.loads(line)
        items = row.items() if isinstance(row, dict) else ()
        return {name: value if math.isfinite(value) else None for name, value in items if type(value) in (int, float)}
    except (ValueError, OverflowError, RecursionError):
        return {}
