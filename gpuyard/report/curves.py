"""Make a curve of each metric in a run's files, along its steps, its epochs or else its lines."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field

from gpuyard.frozen import frozen
from gpuyard.report.columns import Column, MetricTable, tables_in
from gpuyard.report.series import Series
from gpuyard.runs.metrics import MAX_NAMES

_AXES = ("step", "epoch")
_COUNTERS = (*_AXES, "total_steps")


@frozen
class MetricCurve:
    axis: str  # step, epoch or line
    attempts: dict[int, Series] = field(default_factory=lambda: defaultdict(Series))


@frozen
class _Axis:
    """Along one table. A row that does not say where it is stays where the one before was."""

    rows: Sequence[int] = ()
    values: Sequence[float] = ()
    before: float | None = None  # where the tables before this one ended

    @property
    def last(self) -> float | None:
        return self.values[-1] if self.values else self.before

    def at(self, row: int) -> float | None:
        index = bisect.bisect_right(self.rows, row)
        return self.values[index - 1] if index else self.before

    def is_in(self, row: int) -> bool:
        return bisect.bisect_right(self.rows, row) > bisect.bisect_left(self.rows, row)


def curves_in(files: Mapping[int, Iterable[bytes]]) -> dict[str, MetricCurve]:
    """`files` has the pieces of each attempt's file."""
    curves: dict[str, MetricCurve] = {}
    for attempt, pieces in files.items():
        axes = dict.fromkeys((*_AXES, "line"), _Axis())
        for table in tables_in(pieces):
            axes = {name: _continued(axis, name, table) for name, axis in axes.items()}
            for name, column in table.columns.items():
                if name not in curves and name not in _COUNTERS and len(curves) < MAX_NAMES:
                    curves[name] = MetricCurve(_choose_axis(axes, column.first_row))
                if curve := curves.get(name):
                    _extend(curve.attempts[attempt], column, axes[curve.axis])
    return curves


def _continued(axis: _Axis, name: str, table: MetricTable) -> _Axis:
    if name == "line":
        first = int(axis.last or 0) + 1
        return _Axis(table.rows, range(first, first + len(table.rows)), axis.last)
    if column := table.columns.get(name):
        return _Axis(column.rows, column.values, axis.last)
    return _Axis(before=axis.last)


def _choose_axis(axes: Mapping[str, _Axis], row: int) -> str:
    """One that the metric's first row has, or else one that an earlier row had."""
    own = [name for name in _AXES if axes[name].is_in(row)]
    earlier = [name for name in _AXES if axes[name].at(row) is not None]
    return [*own, *earlier, "line"][0]


def _extend(series: Series, column: Column, axis: _Axis) -> None:
    def x_at(index: int) -> float:
        x = axis.at(column.rows[index])
        return 0 if x is None else x

    series.extend(column.values, x_at)
    series.not_finite += column.not_finite
