"""Read a metrics file into a column for each name, so that built-in functions can work on many values at once."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from operator import itemgetter
from typing import Any

from pydantic_core import from_json

from gpuyard.frozen import frozen
from gpuyard.runs.metrics import WholeLines, numbers_in

_LINES_A_TABLE = 2000  # few enough to stay in the processor's cache
_NUMBERS = {int, float}

_Object = dict[str, Any]
_Cells = tuple[Sequence[int], list[Any]]  # the rows that have a name, and its values there


@frozen
class Column:
    first_row: int  # with a number, finite or not
    rows: Sequence[int]  # those with a finite one
    values: list[float]
    not_finite: int = 0


@frozen
class MetricTable:
    """Some lines of the file, with the numbers that `numbers_in` finds in them."""

    rows: Sequence[int]  # those with any number
    columns: dict[str, Column]  # in the order of their first numbers


def tables_in(pieces: Iterable[bytes]) -> Iterator[MetricTable]:
    splitter = WholeLines()
    for piece in pieces:
        lines = splitter.feed(piece)
        for start in range(0, len(lines), _LINES_A_TABLE):
            yield _table_of_lines(lines[start : start + _LINES_A_TABLE])
    yield _table_of_lines(splitter.feed(b"", final=True))


def _table_of_lines(lines: Sequence[bytes]) -> MetricTable:
    try:
        return _table(_objects(lines))
    except OverflowError:  # an integer that no float can hold voids its whole line
        return _table([_plain_object(line) for line in lines])


def _objects(lines: Sequence[bytes]) -> list[_Object]:
    """Pydantic's parser is several times as fast as `json`, but refuses a little more, such as a byte order mark."""
    objects = []
    for line in lines:
        try:
            parsed = from_json(line)
        except ValueError:
            parsed = _plain_object(line)
        if type(parsed) is dict:
            objects.append(parsed)
    return objects


def _plain_object(line: bytes) -> _Object:
    return {name: math.nan if value is None else value for name, value in numbers_in(line).items()}


def _table(objects: Sequence[_Object]) -> MetricTable:
    columns, numbered = {}, []
    for name, cells in _cells_by_name(objects).items():
        rows, values = _only_numbers(*cells)
        if rows:
            columns[name] = _column(rows, values)
            numbered.append(rows)
    firsts = {(column.first_row, name) for name, column in columns.items()}
    first_rows = sorted({row for row, _ in firsts})
    in_order = {name: columns[name] for row in first_rows for name in objects[row] if (row, name) in firsts}
    if len(objects) in map(len, numbered):
        return MetricTable(range(len(objects)), in_order)
    return MetricTable(sorted(set[int]().union(*numbered)), in_order)


def _cells_by_name(objects: Sequence[_Object]) -> dict[str, _Cells]:
    if len(set(map(len, objects))) == 1:
        with contextlib.suppress(KeyError):  # most often, all lines have the same names
            return {name: (range(len(objects)), list(map(itemgetter(name), objects))) for name in objects[0]}
    rows_by_name = defaultdict[str, list[int]](list)
    for row, fields in enumerate(objects):
        for name in fields:
            rows_by_name[name].append(row)
    return {name: (rows, [objects[row][name] for row in rows]) for name, rows in rows_by_name.items()}


def _only_numbers(rows: Sequence[int], values: list[Any]) -> _Cells:
    types = set(map(type, values))
    if types <= _NUMBERS:
        return rows, values
    is_number = [type(value) in _NUMBERS for value in values] if types & _NUMBERS else []
    return list(compress(rows, is_number)), list(compress(values, is_number))


def _column(rows: Sequence[int], values: list[float]) -> Column:
    if math.isfinite(sum(values, 0.0)):  # as floats, so that two huge integers cannot cancel out
        return Column(rows[0], rows, values)
    is_finite = list(map(math.isfinite, values))
    return Column(rows[0], list(compress(rows, is_finite)), list(compress(values, is_finite)), is_finite.count(False))
