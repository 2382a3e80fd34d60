"""Curves are read a column at a time, and must be those that reading a value at a time gives."""

import json
import random

import pytest

from gpuyard.report import columns, series
from gpuyard.report.curves import MetricCurve, curves_in
from gpuyard.runs.metrics import MAX_NAMES, MetricsParser

NAMES = ["step", "epoch", "total_steps", "line", "loss", "accuracy", "é"]
ODD_VALUES = [float("nan"), float("inf"), -float("inf"), None, True, "text", [1], {"loss": 1}, 0, -0.0, 2**70, 1e300]
ODD_LINES = [
    b"",
    b"{}",
    b"7",
    b"not JSON",
    b'[{"loss": 1}',
    b'{"loss": 2}]',
    b'{"loss": 1}, {"loss": 2}',
    b'{"loss": 1, "step": 3',
    b'{"loss": 1, "loss": "twice"}\r',
    b'{"loss": 1e999}',
    b'{"loss": 1, "large": 1' + b"0" * 400 + b"}",
    b'{"loss": 1, "note": "\xff"}',
    b'{"loss": 1, "note": "\\ud800"}',
    b'\xef\xbb\xbf{"loss": 1}',
    b'{"loss": 1, "deep": ' + b"[" * 300 + b"]" * 300 + b"}",
    b"[" * 5000,
    json.dumps(dict.fromkeys(map(str, range(MAX_NAMES)), 1)).encode(),
]


def plain_curves(files):
    curves = {}
    for attempt, pieces in files.items():
        at = {}
        for line, row in enumerate(MetricsParser().feed(b"".join(pieces), final=True), 1):
            own = {axis: row[axis] for axis in ("step", "epoch") if row.get(axis) is not None}
            at |= own | {"line": line}
            for name, value in row.items():
                if name not in (*curves, "step", "epoch", "total_steps") and len(curves) < MAX_NAMES:
                    curves[name] = MetricCurve(next(axis for axis in (*own, "step", "epoch", "line") if axis in at))
                if name in curves:
                    curves[name].attempts[attempt].add(at.get(curves[name].axis, 0), value)
    return curves


def random_pieces(chance):
    oddness, is_uniform = chance.choice([0, 0.01, 0.3]), chance.random() < 0.3
    shares = {name: chance.choice([0, 1] if is_uniform else [0, 0.02, 0.5, 1]) for name in NAMES}

    def value():
        usual = [chance.gauss(0, 1), chance.randrange(3)]  # small integers make ties
        return chance.choice(ODD_VALUES if chance.random() < oddness else usual)

    def line():
        if chance.random() < oddness:
            return chance.choice(ODD_LINES)
        names = [name for name in chance.sample(NAMES, len(NAMES)) if chance.random() < shares[name]]
        return json.dumps({name: value() for name in names}).encode()

    whole = b"".join(line() + b"\n" for _ in range(chance.choice([0, 3, 300])))
    data, size = whole[: len(whole) - chance.choice([0, 1, 5])], chance.choice([50, 1000, 10**6])
    return [data[start : start + size] for start in range(0, len(data), size)]


def shown(curves):
    """As text, in which 1 and 1.0 differ."""
    return [
        repr((name, curve.axis, attempt, one.count, one.not_finite, one.points))
        for name, curve in curves.items()
        for attempt, one in curve.attempts.items()
    ]


@pytest.mark.parametrize("seed", range(40))
def test_any_files_give_the_curves_that_adding_each_value_gives(seed, monkeypatch):
    monkeypatch.setattr(series, "MAX_BUCKETS", 8)  # so that short files are thinned, several times
    monkeypatch.setattr(columns, "_LINES_A_TABLE", 70)
    chance = random.Random(seed)
    files = {attempt: random_pieces(chance) for attempt in (1, 2, 3)}
    assert shown(curves_in(files)) == shown(plain_curves(files))
