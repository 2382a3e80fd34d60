"""A curve of any length in bounded memory."""

from collections.abc import Callable
from typing import NamedTuple

MAX_BUCKETS = 400


class Point(NamedTuple):
    position: int
    x: float
    y: float


class Series:
    """Neighbouring points share a bucket, which keeps its lowest and its highest: thinning never hides a spike."""

    def __init__(self) -> None:
        self.count = 0
        self.not_finite = 0
        self._stride = 1
        self._buckets: list[tuple[Point, Point]] = []
        self._ends: list[Point] = []

    def add(self, x: float, y: float | None) -> None:
        if y is None:
            self.not_finite += 1
            return
        point = Point(self.count, x, y)
        self._add_stretch(point, point, length=1)
        self._ends[1:] = [point]

    def extend(self, ys: list[float], x_at: Callable[[int], float]) -> None:
        """As `add` of each, but a bucket at a time. `x_at` takes an index of `ys`, and is asked for only a few."""
        before = self.count

        def point_at(index: int) -> Point:
            return Point(before + index, x_at(index), ys[index])

        while (start := self.count - before) < len(ys):
            stretch = ys[start : start + self._stride - self.count % self._stride]
            lowest, highest = stretch.index(min(stretch)), stretch.index(max(stretch))
            self._add_stretch(point_at(start + lowest), point_at(start + highest), len(stretch))
        if ys:
            self._ends = [self._ends[0] if self._ends else point_at(0), point_at(len(ys) - 1)]

    @property
    def points(self) -> list[tuple[float, float]]:
        kept = {*self._ends, *(point for bucket in self._buckets for point in bucket)}
        return [(point.x, point.y) for point in sorted(kept)]

    def _add_stretch(self, lowest: Point, highest: Point, length: int) -> None:
        """Of points that all belong in one bucket."""
        if self.count == MAX_BUCKETS * self._stride:
            self._buckets = list(map(_merged, self._buckets[::2], self._buckets[1::2]))
            self._stride *= 2
        if self.count % self._stride:
            self._buckets[-1] = _merged(self._buckets[-1], (lowest, highest))
        else:
            self._buckets.append((lowest, highest))
        self.count += length


def _merged(one: tuple[Point, Point], other: tuple[Point, Point]) -> tuple[Point, Point]:
    return one[0] if one[0].y <= other[0].y else other[0], one[1] if one[1].y >= other[1].y else other[1]
