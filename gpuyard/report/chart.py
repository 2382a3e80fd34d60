"""Lay out a line chart: scales, ticks and coordinates. The template draws it."""

import math
from collections.abc import Callable, Sequence

from gpuyard.frozen import frozen

WIDTH, HEIGHT = 440, 250
LEFT, RIGHT, TOP, BOTTOM = 52, 426, 10, 212
_LOG_RATIO = 100  # values that span more than this get a logarithmic scale
_LIMIT = 1e300  # so that the difference of two values is still finite


@frozen
class Line:
    label: str
    colour: int
    points: list[tuple[float, float]]
    superseded: bool = False  # a later attempt followed


@frozen
class Chart:
    title: str
    x_label: str
    note: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[tuple[Line, list[tuple[float, float]]]]  # each with its points' places


def lay_out(title: str, x_label: str, lines: Sequence[Line], note: str = "", y_spans: Sequence[float] = ()) -> Chart:
    """`y_spans` are values that the vertical scale must include."""
    xs = [x for line in lines for x, _ in line.points] or [0]
    ys = [y for line in lines for _, y in line.points] + list(y_spans) or [0]
    is_log = min(ys) > 1 / _LIMIT and _bounded(max(ys)) / min(ys) > _LOG_RATIO
    place_x, x_ticks = _linear(min(xs), max(xs) if max(xs) > min(xs) else xs[0] + 1, LEFT, RIGHT, widen=False)
    place_y, y_ticks = _logarithmic(min(ys), max(ys)) if is_log else _linear(min(ys), max(ys), BOTTOM, TOP, widen=True)
    return Chart(
        title,
        x_label,
        "; ".join(filter(None, ["log scale" if is_log else "", note])),
        [(place_x(tick), _label(tick)) for tick in x_ticks],
        [(place_y(tick), _label(tick)) for tick in y_ticks],
        [(line, [(place_x(x), place_y(y)) for x, y in line.points]) for line in lines if line.points],
    )


Scale = tuple[Callable[[float], float], list[float]]


def _linear(low: float, high: float, start: int, end: int, widen: bool) -> Scale:
    """`widen` moves both ends out to a tick."""
    low, high = _bounded(low), _bounded(high)
    if high - low <= max(abs(high) * 1e-5, 1 / _LIMIT):
        margin = abs(high) / 10 if abs(high) > 1 / _LIMIT else 1
        low, high = low - margin, high + margin
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= (high - low) / 5)
    first, last = math.ceil(low / step), math.floor(high / step)
    if widen:
        first, last = math.floor(low / step), math.ceil(high / step)
        low, high = first * step, last * step
    ticks = [index * step for index in range(first, last + 1)]
    return lambda value: round(start + (_bounded(value) - low) / (high - low) * (end - start), 1), ticks


def _logarithmic(low: float, high: float) -> Scale:
    def exponent(value: float) -> float:
        return math.log10(_bounded(value))

    first, last = math.floor(exponent(low)), math.ceil(exponent(high))
    place, _ = _linear(first, last, BOTTOM, TOP, widen=False)
    ticks = [10.0**power for power in range(first, last + 1, max(1, math.ceil((last - first) / 5)))]
    return lambda value: place(exponent(value)), ticks


def _bounded(value: float) -> float:
    return float(max(-_LIMIT, min(_LIMIT, value)))


def _label(value: float) -> str:
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if unit <= abs(value) < unit * 1000:
            return f"{value / unit:.7g}{suffix}"
    return f"{value:.7g}".replace("e-0", "e-").replace("e+", "e")
