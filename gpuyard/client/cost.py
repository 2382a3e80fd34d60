"""What runs, people and pools have cost. These are estimates: the bill is Azure's."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from gpuyard.client.stack import Selection, StackClient
from gpuyard.client.states import states_of
from gpuyard.errors import HostError
from gpuyard.frozen import frozen
from gpuyard.pools.ledger import Page, Spent, day_of
from gpuyard.providers.base import Priced, Rate
from gpuyard.runs.state import Cost, RunState
from gpuyard.share import layout
from gpuyard.share.protocol import Share, Span
from gpuyard.share.records import unseal

_DAY_S = 86400


@frozen
class Booking:
    run: str
    pool: str
    spent: Spent
    usd_per_hour: float | None


@frozen
class CostLine:
    """The names of these fields, and of the next class's, are JSON that programs read. Times are of one node."""

    name: str | None  # None for time that is booked to no run and no person
    boot_s: float
    work_s: float
    idle_s: float
    cost: Cost | None  # None if none of the time has a price


@frozen
class CostReport:
    since: str  # a day, in UTC
    total: CostLine
    runs: list[CostLine]
    people: list[CostLine]
    pools: list[CostLine]
    rates: list[Rate]


def report(client: StackClient, back_s: float) -> CostReport:
    since, pool = day_of(max(0.0, time.time() - back_s)), next(iter(client.pools.values()))
    if isinstance(pool, Priced):
        bookings, rates = _from_ledger(pool, pool.share, since)
    else:
        bookings, rates = _from_runs(client, since), []
    return CostReport(
        since,
        _line("total", bookings),
        _lines(bookings, lambda one: one.run),
        _lines(bookings, lambda one: one.spent.person),
        _lines(bookings, lambda one: one.pool),
        rates,
    )


def with_costs(selection: Selection, states: Sequence[RunState]) -> list[RunState]:
    """The same states, each with its cost if it has one. A summary is not worth failing for that."""
    costs: dict[str | None, Cost | None] = {}
    if isinstance(selection.pool, Priced) and any(state.attempts for state in states):
        submitted = selection.plans[0].origin.submitted_at
        ends = [datetime.fromisoformat(one.ended_at).timestamp() if one.ended_at else time.time() for one in states]
        with contextlib.suppress(HostError):  # a day's margin, for clocks and for the idle time that follows
            bookings, _ = _from_ledger(
                selection.pool, selection.pool.share, day_of(submitted - _DAY_S), day_of(max(ends) + _DAY_S)
            )
            costs = {line.name: line.cost for line in _lines(bookings, lambda one: one.run)}
    return [replace(state, cost=costs.get(state.id)) for state in states]


def _from_ledger(pool: Priced, share: Share, first: str, last: str = "9999") -> tuple[list[Booking], list[Rate]]:
    folders = [f"{layout.LEDGER}/{day}" for day in sorted(share.names(layout.LEDGER)) if first <= day <= last]
    spans = [Span(f"{folder}/{name}") for folder in folders for name in share.names(folder)]
    pages = [page for raw in share.read(spans) if (page := unseal(Page, raw))]
    rates = {kind: pool.rate(*kind) for kind in sorted({(page.pool, page.size, page.spot) for page in pages})}
    return [
        Booking(run, page.pool, spent, rates[page.pool, page.size, page.spot].usd_per_hour)
        for page in pages
        for run, spent in page.runs.items()
    ], list(rates.values())


def _from_runs(client: StackClient, since: str) -> list[Booking]:
    """Hosts that are simply there have no price and no boot, but it still tells who used them."""
    recent = [one for one in client.latest(None) if day_of(one.plans[0].origin.submitted_at) >= since]
    return [Booking(one.id, one.pool, Spent(one.submitted_by, work_s=_node_s(one)), None) for one in states_of(recent)]


def _node_s(state: RunState) -> float:
    closed = sum(attempt.ran_s * len(set(attempt.nodes)) for attempt in state.history)
    open_s = state.ran_s - sum(attempt.ran_s for attempt in state.history)
    return closed + open_s * len({worker.node for worker in state.workers})


def _lines(bookings: Iterable[Booking], key: Callable[[Booking], str]) -> list[CostLine]:
    groups: defaultdict[str, list[Booking]] = defaultdict(list)
    for booking in bookings:
        groups[key(booking)].append(booking)
    lines = [_line(name or None, group) for name, group in groups.items()]
    return sorted(lines, key=lambda line: (line.cost.usd if line.cost else 0, line.work_s), reverse=True)


def _line(name: str | None, bookings: Sequence[Booking]) -> CostLine:
    def total(part: Callable[[Spent], float]) -> tuple[float, float]:
        usd = sum(part(one.spent) * (one.usd_per_hour or 0) / 3600 for one in bookings)
        return round(sum(part(one.spent) for one in bookings), 1), round(usd, 6)

    boot, work, idle = total(lambda one: one.boot_s), total(lambda one: one.work_s), total(lambda one: one.idle_s)
    cost = Cost(round(boot[1] + work[1] + idle[1], 6), boot[1], work[1], idle[1])
    return CostLine(name, boot[0], work[0], idle[0], cost if any(one.usd_per_hour for one in bookings) else None)
