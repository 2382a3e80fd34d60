"""See to a stack's pools once, as a client that waits for their runs would."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpuyard.errors import HostError
from gpuyard.providers.base import Growable, PoolClient
from gpuyard.providers.status import PoolStatus
from gpuyard.share.layout import PoolPaths


def reconcile_pools(pools: Sequence[PoolClient]) -> list[PoolStatus]:
    """Each once, and again if runs have moved to it since."""
    statuses: dict[str, PoolStatus] = {}
    due = list(pools)
    while due:
        pool = due.pop(0)
        before = _queues(pool, statuses)
        statuses[pool.name] = _together(statuses.get(pool.name), reconcile_pool(pool))
        grown = [name for name, queue in _queues(pool, before).items() if queue - before[name]]
        due += [other for other in pools if other.name in grown and other not in due]
    return list(statuses.values())


def _queues(pool: PoolClient, names: Iterable[str]) -> dict[str, set[str]]:
    """The names in other pools' queues, as this pool's share has them."""
    with contextlib.suppress(HostError):
        return {name: set(pool.share.names(PoolPaths(name).active)) for name in names if name != pool.name}
    return {}


def _together(first: PoolStatus | None, then: PoolStatus) -> PoolStatus:
    if first is None:
        return then
    sums = {name: getattr(first, name) + getattr(then, name) for name in ("added", "removed", "ended", "moved")}
    return replace(then, **sums)


def reconcile_pool(pool: PoolClient) -> PoolStatus:
    """A failure is part of the status, so that one pool's trouble does not leave another's nodes billing."""
    try:
        if isinstance(pool, Growable):
            return pool.reconcile()
        machines = pool.machines()
        if pool.share.names(PoolPaths(pool.name).active):
            pool.wake()  # after a host has restarted, nothing else starts its agent
        down = sum(machine.state == "unreachable" for machine in machines)
        return PoolStatus(pool.name, len(machines), {"up": len(machines) - down, "unreachable": down})
    except HostError as error:
        return PoolStatus(
            pool.name, None, {}, problem=" ".join([error.message, *error.evidence]), next_step=error.next_step
        )
