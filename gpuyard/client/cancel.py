"""Cancel runs, and see that they have stopped."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from gpuyard.client.batches import batches
from gpuyard.client.caller import caller_name
from gpuyard.client.damage import with_true_end
from gpuyard.client.follow.follower import Follower
from gpuyard.client.listener import Listener
from gpuyard.client.stack import Selection, StackClient
from gpuyard.client.states import existing, retire
from gpuyard.errors import HostError, Refused, Unreachable
from gpuyard.pools.active import LOOK_AHEAD
from gpuyard.pools.run_watch import RunWatch
from gpuyard.providers.base import PoolClient
from gpuyard.runs.journal import Cancel
from gpuyard.runs.state import RunState
from gpuyard.runs.transitions import Watched, next_step
from gpuyard.share import layout
from gpuyard.share.parallel import in_parallel

FULL_PATIENCE_S = 30.0  # beyond the workers' grace, for a node to make room and record their end


def find_and_tell(client: StackClient, name: str) -> Selection:
    """As `find`, but a sweep is told to stop as soon as its id is known."""
    told: list[tuple[PoolClient, str]] = []
    try:
        return client.find(name, on_sweep=lambda pool, sweep: told.append((pool, _tell_sweep(pool, sweep))))
    except Refused:  # its submission is not complete, and one with the same key would make runs of the same ids
        for pool, request in told:
            pool.share.remove([request])
        raise


def _tell_sweep(pool: PoolClient, sweep: str) -> str:
    """Tell all its runs in one call, which holds even if this client gets no further. Returns the request's path."""
    path = layout.PoolPaths(pool.name).sweep_cancel(sweep, caller_name())
    _Room(pool).make_for(lambda: pool.share.write({path: b""}))
    return path


def cancel(selection: Selection, listener: Listener) -> list[RunState]:
    pool, room, by = selection.pool, _Room(selection.pool), caller_name()
    watches = {plan.id: RunWatch(pool.share, plan.id, time.monotonic, plan) for plan in selection.plans}
    requests = [_tell_sweep(one, selection.sweep) for one in selection.pools if selection.sweep]
    has_ended_here: dict[str, bool] = {}

    def stop(runs: Sequence[str]) -> None:
        has_ended_here.update(zip(runs, in_parallel(lambda run: _stop(watches[run], by, room), runs), strict=True))

    # The running ones, at the head of the queue, get requests of their own too: release 0.1.0 knows no other.
    queue = layout.tickets(pool.share.names(layout.PoolPaths(pool.name).active)) if selection.sweep else []
    for batch in batches(list(dict.fromkeys(one.run for one in queue if one.run in watches)), LOOK_AHEAD):
        stop(batch)
        if not any((run := watches[one].last) and run.is_placed for one in batch):
            break
    # The rest from the back, since the nodes end them from the front.
    stop([run for run in reversed(watches) if run not in has_ended_here])
    if ended := [plan for plan in selection.plans if has_ended_here[plan.id]]:
        retire(replace(selection, plans=ended))
    if requests:
        pool.share.remove(requests)
    follower = Follower(selection, listener, watches=watches, grows=False)
    if not room.lack:
        return follower.follow()
    states = follower.follow(selection.plans[0].grace_s + FULL_PATIENCE_S)
    if not all(state.has_ended for state in states):
        raise HostError(
            f"The nodes have been told to stop {selection.id}, but the share has no room to record its end.",
            evidence=[str(room.lack)],
            next_step="Make room, as with `gpuyard rm` of an ended run. The run then ends as cancelled.",
        )
    return states


def _stop(watch: RunWatch, by: str, room: "_Room") -> bool:
    """True if that has ended the run."""
    reader, token = watch.reader, os.urandom(4).hex()
    watch.look()
    run = watch.last = with_true_end(reader, existing(watch.last, reader.paths.run))
    if run.has_ended:
        return False
    # A queued run is ended from here, since its pool may have no node to do that.
    step = None if run.is_placed else next_step(Watched(replace(run, cancel=run.cancel or Cancel(by))), {})
    # Then it needs no request. But on a full share the step would be claimed and not written, so one goes first.
    if not (step and room.is_proven and reader.append(run, step)):
        record = reader.paths.record(layout.cancel_record(token, by))
        room.make_for(lambda: reader.request_cancel(token, by), or_only_name=record if run.is_placed else None)
        room.is_proven |= step is not None
        if not (step and reader.append(run, step)):
            return False
    watch.last = reader.known()
    return True


class _Room:
    """Makes room on a full share, by removing the reserve files that its nodes keep."""

    def __init__(self, pool: PoolClient) -> None:
        self._share = pool.share
        self._paths = layout.PoolPaths(pool.name)
        self._lock = threading.Lock()
        self.is_proven = False  # a whole record has just been written
        self.lack: Exception | None = None  # why a request has only its name

    def make_for(self, write: Callable[[], None], or_only_name: str | None = None) -> None:
        """If the name of that file is enough, the reserves stay: the nodes need them to record that the run stops."""
        if _try(write) is None:
            return
        with self._lock:  # one at a time, since one reserve has room for many records
            while error := _try(write):
                if or_only_name and not self._share.missing([or_only_name, self._paths.upgraded]):
                    self.lack = error
                    return
                if not (reserves := self._share.names(self._paths.reserves)):
                    raise error
                self._share.remove([self._paths.reserve(reserves[0])])


def _try(write: Callable[[], None]) -> Exception | None:
    """The error, if lack of room may be its cause. Over SSH that cannot be told from others."""
    try:
        write()
    except Unreachable:
        raise
    except (OSError, HostError) as error:
        return error
    return None
