"""A run that moves to its next pool: a step says so, and then its marker follows.

The old marker goes last, so whoever looks at the old pool next completes a move that was cut short.
"""

from collections.abc import Collection, Sequence

from gpuyard.plan.value import Plan
from gpuyard.runs.journal import StoredRun
from gpuyard.share import layout
from gpuyard.share.protocol import Share, Span
from gpuyard.share.records import unseal


def has_left(run: StoredRun, pool: str) -> bool:
    return any(move.left == pool for move in run.step.moves)


def move_markers(share: Share, pool: str, runs: Collection[str], to_pool: str) -> None:
    tickets = [ticket for ticket in layout.tickets(share.names(layout.PoolPaths(pool).active)) if ticket.run in runs]
    if tickets and pool != to_pool:
        hand_on(share, pool, tickets, to_pool)


def hand_on(share: Share, pool: str, tickets: Sequence[layout.Ticket], to_pool: str) -> None:
    """The run keeps its ticket, and so its place among its submitter's runs."""
    share.write({layout.PoolPaths(to_pool).marker(ticket): b"" for ticket in tickets})
    share.remove([layout.PoolPaths(pool).marker(ticket) for ticket in tickets])


def other_pools(share: Share, pool: str) -> list[str]:
    return [name for name in layout.pool_names(share.names(layout.POOLS)) if name != pool]


def may_move_to(share: Share, pool: str) -> bool:
    """Whether a run that is active in another pool has this one among its later pools."""
    queues = (share.names(layout.PoolPaths(name).active) for name in other_pools(share, pool))
    tickets = [ticket for names in queues for ticket in layout.tickets(names)]
    one_of_each = {layout.submission_of(ticket.run): ticket.run for ticket in tickets}
    plans = (unseal(Plan, raw) for raw in share.read([Span(layout.RunPaths(run).plan) for run in one_of_each.values()]))
    return any(plan and pool in plan.pools[1:] for plan in plans)
