"""The values of a sweep's trials: every combination, or a sample that covers the space evenly.

A sample is a Latin hypercube: each variable's range is cut into as many equal parts as there are trials, and each part
gets one. A scrambled Halton sequence decides which parts go together, so pairs of variables are covered evenly too, and
so is any first part of the trials.
"""

import itertools
import math
import random
from collections import Counter
from collections.abc import Iterator, Mapping

from gpuyard.spec.job_search import Range

Space = Mapping[str, list[str] | Range]


def combinations(space: Space, trials: int | None, seed: int) -> list[dict[str, str]]:
    lists = {name: values for name, values in space.items() if isinstance(values, list)}
    is_grid = len(lists) == len(space)
    if trials is None or (is_grid and trials >= math.prod(map(len, lists.values()))):
        return [dict(zip(lists, row, strict=True)) for row in itertools.product(*lists.values())]
    parts = {
        name: _parts(trials, base, random.Random(f"{seed}:{name}"))
        for name, base in zip(sorted(space), _primes(), strict=False)
    }
    picks = {name: _picks(len(lists[name]), parts[name]) for name in sorted(lists)}
    if is_grid:
        rows = _without_repeats(list(zip(*picks.values(), strict=True)), [len(lists[name]) for name in picks])
        picks = {name: [row[column] for row in rows] for column, name in enumerate(picks)}

    def value(name: str, trial: int) -> str:
        values = space[name]
        if isinstance(values, list):
            return values[picks[name][trial]]
        return _shortest(*(_at(values, share) for share in parts[name][trial]))

    return [{name: value(name, trial) for name in space} for trial in range(trials)]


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


def _picks(size: int, parts: list[tuple[float, float, float]]) -> list[int]:
    """Places in a list of values."""
    if size > len(parts):
        return [int(point * size) for _, point, _ in parts]
    return [int((start + end) / 2 * size) for start, _, end in parts]


def _at(span: Range, share: float) -> float:
    if span.scale == "uniform":
        return span.low + share * (span.high - span.low)
    return math.exp(math.log(span.low) + share * (math.log(span.high) - math.log(span.low)))


def _shortest(start: float, value: float, end: float) -> str:
    """With four digits, or as many more as keep it inside its part."""
    rounded = (float(f"{value:.{digits}g}") for digits in range(4, 17))
    return repr(next((number for number in rounded if start < number < end), value)).removesuffix(".0")


def _without_repeats(rows: list[tuple[int, ...]], sizes: list[int]) -> list[tuple[int, ...]]:
    """A combination that was drawn twice gives way to a new one, of the values that have been used least."""
    drawn = dict.fromkeys(rows)
    uses: list[Counter[int]] = [Counter(column) for column in zip(*drawn, strict=True)]
    while len(drawn) < len(rows):
        rarest_first = [sorted(range(size), key=used.__getitem__) for size, used in zip(sizes, uses, strict=True)]
        new = next(row for row in itertools.product(*rarest_first) if row not in drawn)
        drawn[new] = None
        for used, place in zip(uses, new, strict=True):
            used[place] += 1
    return list(drawn)


def _primes() -> Iterator[int]:
    return (n for n in itertools.count(2) if all(n % divisor for divisor in range(2, math.isqrt(n) + 1)))
