"""Runs in a list, with one row for a sweep."""

import time
from collections.abc import Sequence

from gpuyard import wording
from gpuyard.cli.views.runs import Rows
from gpuyard.client.listing import Submitted

_HEADINGS = ("run", "state", "reason", "pool", "submitted", "ran", "by", "project", "sweep")


def listing_rows(found: Sequence[Submitted], width: int | None = None) -> Rows:
    """If the table is wider than `width`, people's hosts go, and then columns that are the same in every row."""
    rows = [dict(zip(_HEADINGS, _cells(one), strict=True)) for one in found]
    headings = list(_HEADINGS)
    if len({row["project"] for row in rows} - {""}) < 2:
        headings.remove("project")
    if not any(row["sweep"] for row in rows):
        headings.remove("sweep")

    def is_too_wide() -> bool:
        needed = sum(max(len(name), *(len(row[name]) for row in rows)) + 2 for name in headings) - 2
        return width is not None and needed > width

    if is_too_wide():
        rows = [row | {"by": row["by"].partition("@")[0]} for row in rows]
    for name in ("reason", "pool"):
        if is_too_wide() and len({row[name] for row in rows}) == 1 and (name == "pool" or not rows[0][name]):
            headings.remove(name)
    return headings, [[row[name] for name in headings] for row in rows]


def _cells(one: Submitted) -> list[str]:
    plan, origin = one.plan, one.plan.origin
    reasons = dict.fromkeys(state.reason for state in one.states if state.reason and not state.is_pruned)
    return [
        one.id,
        one.state,
        ",".join(reasons),
        f"{plan.pool} (simulated)" if plan.simulated else plan.pool,
        f"{wording.duration(time.time() - origin.submitted_at if origin.submitted_at else 0)} ago",
        "-" if one.unread["ended"] else wording.duration(sum(state.ran_s for state in one.states)),
        origin.submitted_by,
        origin.project or "",
        ", ".join(f"{number:,} {state}" for state, number in one.tally.items()) if plan.sweep else "",
    ]
