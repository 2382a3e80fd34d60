"""Tables for a terminal."""

from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

STATE_STYLES = {
    "queued": "yellow",
    "starting": "cyan",
    "running": "cyan",
    "busy": "cyan",
    "succeeded": "green",
    "idle": "green",
    "failed": "red",
    "unusable": "red",
    "unreachable": "red",
    "cancelled": "yellow",
}


def styled_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for index, heading in enumerate(headings):
        table.add_column(heading, no_wrap=index == 0, overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell, STATE_STYLES.get(cell, "")) for cell in row))
    return table
