"""The fields of a job that make it many runs: `sweep` and `search`."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, WithJsonSchema

from gpuyard.frozen import frozen
from gpuyard.spec.problems import suggest
from gpuyard.spec.schema import FieldError, Model, Text, choice

MAX_SWEEP = 1000

_SCALES = ("uniform", "log_uniform")
_FORMS = "a list, like `[2, 4]`, or a range, like `{uniform: [0, 0.5]}` or `{log_uniform: [1e-5, 1e-2]}`"


@frozen
class Range:
    scale: str
    low: float
    high: float

    def as_typed(self) -> dict[str, list[str]]:
        return {self.scale: [repr(self.low), repr(self.high)]}


def _values(value: Any) -> list[str] | Range:
    if isinstance(value, dict):
        return _range(value)
    values = value if isinstance(value, list) else [value]
    if not values:
        raise ValueError("must not be empty.")
    for index, one in enumerate(values):
        if not isinstance(one, str | int | float):
            raise FieldError(
                (index,), f"expected text, but found {'a list' if isinstance(one, list) else 'a mapping'}."
            )
        if "\0" in str(one):
            raise FieldError((index,), "contains a NUL character, which cannot be passed to a process.")
    return [str(one) for one in values]


def _range(block: dict[str, Any]) -> Range:
    if len(block) != 1:
        raise ValueError(f"expected {_FORMS}.")
    ((name, ends),) = block.items()
    if (scale := name.strip().lower().replace("-", "_")) not in _SCALES:
        raise FieldError((name,), f"unknown key. {suggest(name, _SCALES)} For whole numbers or words, give a list.")
    try:
        low, high = map(float, ends if isinstance(ends, list) else ())
    except (TypeError, ValueError):
        raise FieldError((name,), "expected two numbers, the lowest and the highest, like `[0.001, 0.1]`.") from None
    if not (math.isfinite(high - low) and low < high):
        raise FieldError((name,), "the first number must be below the second, and both must be finite.")
    if scale == "log_uniform" and low <= 0:
        raise FieldError((name,), "both ends must be above 0. Give the values themselves, like `[1e-5, 1e-2]`.")
    return Range(scale, low, high)


_SCALAR = {"type": ["string", "number", "boolean"]}
_ENDS = {"type": "array", "items": {"type": ["number", "string"]}, "minItems": 2, "maxItems": 2}
_RANGE = {"type": "object", "patternProperties": {"^(log_)?uniform$": _ENDS}, "additionalProperties": False}
SweepValues = Annotated[
    list[str] | Range,
    PlainValidator(_values),
    WithJsonSchema({"anyOf": [{"type": "array", "items": _SCALAR, "minItems": 1}, _SCALAR, _RANGE]}),
]


class SearchFields(Model):
    trials: Annotated[int, Field(ge=1, le=MAX_SWEEP)] | None = None
    """How many runs to draw from the sweep's values. A range needs it. Default: every combination."""
    parallel: Annotated[int, Field(ge=1)] | None = None
    """The most trials that run at one time in a pool. Default: as many as fit."""
    metric: Annotated[Text, Field(min_length=1)] | None = None
    """The metric by which trials are judged. Default for `stop_early`: the first in `require`, else `loss`."""
    goal: Annotated[Literal["min", "max"], choice("min", "max")] | None = None
    """Whether a low value of the metric is best, or a high one. Default: what its name or `require` implies."""
    stop_early: bool = False
    """Stop a trial when others have done better at the same `step`, by asynchronous successive halving."""
    min_step: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    """No trial is stopped early before this step."""
    seed: int = 0
    """The same seed draws the same values."""
