"""Keep `rm` from removing a pack that a new run has just found on the share.

Each side says what it is doing before it looks at the other. A submission lists its packs in its first marker, and then
waits for the removals that are under way. `rm` lists the packs that it is about to remove, and then reads the markers.
So at least one of the two sees the other.
"""

import os
import time
from collections.abc import Callable, Collection, Iterable

from gpuyard.client.batches import batches, remove_paths
from gpuyard.client.listener import Listener
from gpuyard.errors import HostError, Unreachable
from gpuyard.plan.value import Plan
from gpuyard.share import layout
from gpuyard.share.protocol import Share, Span
from gpuyard.share.records import seal, unseal

PATIENCE_S = 60.0  # a removal that takes longer was left by a client that died
_PACKS_A_REMOVAL = 64


def pack_list(packs: Iterable[str]) -> bytes:
    return seal(sorted(packs))


def await_removals(share: Share, packs: Collection[str], listener: Listener, while_waiting: Callable[[], None]) -> None:
    """Call it once a marker lists these packs. Those that are on the share afterwards stay there."""
    removals = [f"{layout.REMOVALS}/{name}" for name in share.names(layout.REMOVALS)]
    rivals = [path for path, listed in _lists(share, removals).items() if listed.intersection(packs)]
    deadline = time.monotonic() + PATIENCE_S
    while rivals and len(share.missing(rivals)) < len(rivals):
        while_waiting()
        listener.phase("Waiting for an `rm` of the same code")
        if time.monotonic() > deadline:
            share.remove(rivals)
        time.sleep(0.2)


def remove_packs(share: Share, packs: Collection[str], known_runs: Collection[str]) -> None:
    """Remove those that no run needs. The caller has already ruled out that `known_runs` need any."""
    for batch in map(set, batches(sorted(packs), _PACKS_A_REMOVAL)):
        removal = layout.removal(os.urandom(4).hex())
        try:
            _announce(share, removal, batch)
            remove_paths(share, [[layout.pack(pack)] for pack in _unneeded(share, batch, known_runs)])
        finally:
            share.remove([removal])


def _announce(share: Share, removal: str, packs: set[str]) -> None:
    try:
        share.write({removal: pack_list(packs)})
    except Unreachable:
        raise
    except (OSError, HostError):
        return  # `rm` is the cure for a full share, and while it is full no submission succeeds


def _unneeded(share: Share, packs: set[str], known_runs: Collection[str]) -> set[str]:
    """The markers before the plans, since a marker stops listing packs once its plan is there.

    A queued run with neither may need any pack: release 0.1.0 is submitting it, or its plan is damaged.
    """
    pools = map(layout.PoolPaths, share.names(layout.POOLS))
    queued = [(pool, ticket) for pool in pools for ticket in layout.tickets(share.names(pool.active))]
    markers = {pool.marker(ticket): ticket.run for pool, ticket in queued if ticket.run not in known_runs}
    listed = _lists(share, list(markers))
    raws = share.read([Span(layout.RunPaths(run).plan) for run in share.names(layout.RUNS) if run not in known_runs])
    plans = [plan for raw in raws if (plan := unseal(Plan, raw))]
    told = [*(markers[path] for path in markers if listed[path]), *(plan.id for plan in plans)]
    # The runs of a sweep have the same packs.
    if set(map(layout.submission_of, markers.values())) - set(map(layout.submission_of, told)):
        return set()
    return packs.difference(*listed.values(), *(plan.packs for plan in plans))


def _lists(share: Share, paths: list[str]) -> dict[str, set[str]]:
    raws = share.read([Span(path) for path in paths])
    return {path: set(unseal(list[str], raw) or ()) for path, raw in zip(paths, raws, strict=True)}
