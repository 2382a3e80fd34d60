"""What is wrong with a file, and where."""

import difflib
from collections.abc import Iterable

from gpuyard.errors import Refused
from gpuyard.frozen import frozen

FieldPath = tuple[str | int, ...]


@frozen
class Place:
    file: str
    line: int | None = None


@frozen
class Problem:
    place: Place
    path: FieldPath
    message: str

    @property
    def field(self) -> str:
        return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.path).lstrip(".")

    def __str__(self) -> str:
        where = f"{self.place.file}:{self.place.line}" if self.place.line else self.place.file
        return ": ".join(filter(None, [where, self.field, self.message]))


class SpecError(Refused):
    """One or more problems in the files that the user wrote."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda found: (found.place.file, found.place.line or 0))
        count = len(self.problems)
        super().__init__(
            "Found 1 problem." if count == 1 else f"Found {count} problems.",
            evidence=[str(problem) for problem in self.problems],
        )


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or all of them when none is near."""
    by_lower_case = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if near:
        return f"Did you mean `{by_lower_case[near[0]]}`?"
    return f"Choose from: {', '.join(by_lower_case.values())}." if by_lower_case else "There is none to choose from."
