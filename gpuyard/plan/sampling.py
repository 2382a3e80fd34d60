"""The values of a sweep's trials: every combination, or a sample that covers the space evenly.

A sample is a Latin hypercube: each variable's range is cut into as many equal parts as there are trials, and each part
gets one. A scrambled Halton sequence decides which parts go together, so pairs of variables are covered evenly too, and
so is any first part of the trials.
"""

import itertools
import math
import random
from collections.abc import Iterator, Mapping

from gpuyard.spec.job_search import Range

Space = Mapping[str, list[str] | Range]


def combinations(space: Space, trials: int | None, seed: int) -> list[dict[str, str]]:
    lists = [values for values in space.values() if isinstance(values, list)]
    is_grid = len(lists) == len(space)
    if trials is None or (is_grid and trials >= math.prod(map(len, lists))):
        rows = list(itertools.product(*lists))
    else:
        columns = [
            _column(values, _parts(trials, base, random.Random(f"{seed}:{name}")))
            for (name, values), base in zip(sorted(space.items()), _primes(), strict=False)
        ]
        by_name = dict(zip(sorted(space), columns, strict=True))
        rows = list(zip(*(by_name[name] for name in space), strict=True))
        if is_grid:
            rows = _without_repeats(rows, lists)
    return [dict(zip(space, row, strict=True)) for row in rows]


def _parts(trials: int, base: int, draws: random.Random) -> list[tuple[float, float, float]]:
    """For each trial: where its part of [0, 1) begins, a point in it, and where it ends.

    Only `random()` is drawn from, since Python keeps no other method's results the same from release to release.
    """
    places = math.ceil(math.log(trials + 1, base))
    scrambles = [sorted(range(base), key=lambda _: draws.random()) for _ in range(places)]

    def halton(trial: int) -> list[int]:
        return [scramble[trial // base**place % base] for place, scramble in enumerate(scrambles)]

    part_of = {trial: part for part, trial in enumerate(sorted(range(trials), key=halton))}
    parts = (part_of[trial] for trial in range(trials))
    return [(part / trials, (part + draws.random()) / trials, (part + 1) / trials) for part in parts]


def _column(values: list[str] | Range, parts: list[tuple[float, float, float]]) -> list[str]:
    if isinstance(values, Range):
        return [_shortest(*(_at(values, share) for share in part)) for part in parts]
    if len(values) > len(parts):
        return [values[int(point * len(values))] for _, point, _ in parts]
    return [values[int((start + end) / 2 * len(values))] for start, _, end in parts]


def _at(span: Range, share: float) -> float:
    if span.scale == "uniform":
        return span.low + share * (span.high - span.low)
    return math.exp(math.log(span.low) + share * (math.log(span.high) - math.log(span.low)))


def _shortest(start: float, value: float, end: float) -> str:
    """With four digits, or as many more as keep it inside its part."""
    rounded = (float(f"{value:.{digits}g}") for digits in range(4, 17))
    return repr(next((number for number in rounded if start < number < end), value)).removesuffix(".0")


def _without_repeats(rows: list[tuple[str, ...]], lists: list[list[str]]) -> list[tuple[str, ...]]:
    """A combination that was drawn twice gives way to one that was not drawn."""
    drawn = dict.fromkeys(rows)
    others = (row for row in itertools.product(*lists) if row not in drawn)
    return [*drawn, *itertools.islice(others, len(rows) - len(drawn))]


def _primes() -> Iterator[int]:
    return (n for n in itertools.count(2) if all(n % divisor for divisor in range(2, math.isqrt(n) + 1)))
