"""A bound on a metric, like `<= 0.009`. Nodes judge runs by it, so it needs the standard library only."""

import operator
import re

from gpuyard.frozen import frozen

_TESTS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq, "<": operator.lt, ">": operator.gt}
_FORM = re.compile(r"\s*(<=|>=|==|<|>)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*")


@frozen
class Requirement:
    sign: str
    bound: str

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        parts = _FORM.fullmatch(text.replace("\u2264", "<=").replace("\u2265", ">="))
        if not parts:
            raise ValueError(f'`{text}` is not a bound. Write one of {" ".join(_TESTS)} and a number, like "<= 0.009".')
        return cls(parts[1], parts[2])

    def is_met_by(self, value: float) -> bool:
        return bool(_TESTS[self.sign](value, float(self.bound)))

    def __str__(self) -> str:
        return f"{self.sign} {self.bound}"
