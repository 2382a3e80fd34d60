"""Where output goes: results to standard output, and with --json everything else to standard error."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from gpuyard.wording import printable

if TYPE_CHECKING:
    from rich.console import Console, RenderableType


class Output:
    has_document = False  # standard output holds one, so an error must not add a second

    def __init__(self, as_json: bool = False, aside: bool = False) -> None:
        """`aside` sends everything to standard error."""
        self.as_json = as_json
        self._stream = sys.stderr if as_json or aside else sys.stdout
        self._console: Console | None = None

    @property
    def is_terminal(self) -> bool:
        return self._stream.isatty()

    @property
    def console(self) -> "Console":
        """Rich is imported only when something is drawn."""
        if self._console is None:
            from rich.console import Console

            self._console = Console(
                file=self._stream,
                force_terminal=self.is_terminal,
                width=None if self.is_terminal else 10_000,
                markup=False,
                emoji=False,
                highlight=False,
            )
        return self._console

    def line(self, text: str = "", style: str = "") -> None:
        if self.is_terminal and (style or self._console):
            self.console.print(printable(text), style=style or None, soft_wrap=True)
        else:
            print(printable(text), file=self._stream, flush=True)

    def warn(self, text: str) -> None:
        if self.is_terminal:
            self.line(f"Warning: {text}", "yellow")
        else:
            print(printable(f"Warning: {text}"), file=sys.stderr, flush=True)

    def draw(self, view: "RenderableType") -> None:
        self.console.print(view)

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        cells = [[printable(cell).replace("\n", " ") for cell in row] for row in rows]
        if self.is_terminal:
            from gpuyard.cli.views.table import styled_table

            self.draw(styled_table(headings, cells))
        else:
            self.line("\n".join(_aligned([[heading.upper() for heading in headings], *cells])))

    def document(self, value: Any) -> None:
        """The command's one JSON document. Does nothing without --json."""
        if self.as_json:
            print(json.dumps(value, indent=2), flush=True)
            self.note_document()

    @staticmethod
    def note_document() -> None:
        Output.has_document = True


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
