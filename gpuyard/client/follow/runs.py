"""Keep up with the records of a run or a sweep, reading only those that may have changed."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace

from gpuyard.client.damage import with_true_end
from gpuyard.client.follow.pace import FEW_RUNS, Chore, Pace
from gpuyard.client.stack import Selection
from gpuyard.pools.active import LOOK_AHEAD
from gpuyard.pools.run_watch import RunWatch
from gpuyard.runs.journal import StoredRun
from gpuyard.runs.reader import RunReader
from gpuyard.runs.transitions import Watched
from gpuyard.share import layout
from gpuyard.share.parallel import in_parallel
from gpuyard.share.protocol import CACHED_S, Share, Span


class FollowedRuns:
    def __init__(self, selection: Selection, pace: Pace, watches: dict[str, RunWatch] | None = None) -> None:
        """`watches` are those of a caller that has read the runs already."""
        self._share, self._pace = selection.pool.share, pace
        self._queues = [layout.PoolPaths(pool).active for pool in selection.plans[0].pools]
        self._watches = watches or {
            one.id: RunWatch(self._share, one.id, time.monotonic, one) for one in selection.plans
        }
        self.last = {plan.id: Watched(self._watches[plan.id].last or StoredRun(plan)) for plan in selection.plans}
        self._listing = Chore(self._share, 0, 0)
        self._is_queue_moving = False
        for run in self.active:
            if run.is_placed:
                pace.note_read(run.id)

    @property
    def active(self) -> list[StoredRun]:
        return [watched.run for watched in self.last.values() if not watched.run.has_ended]

    def reader(self, run_id: str) -> RunReader:
        return self._watches[run_id].reader

    def look(self, also: Collection[str]) -> list[Watched]:
        """The runs that it has read. Of the queued ones, only those near the head of the queue can have changed."""
        active = self.active
        placed = sum(run.is_placed for run in active)
        among, wanted = placed + min(LOOK_AHEAD, len(active) - placed), {*also, *self._retired(active)}
        due = [run for run in active if run.id in wanted or (run.is_placed and self._pace.is_due(run.id, among))]
        looked = self._read(due)

        waiting = [run for run in active if not run.is_placed and run.id not in wanted]
        is_moving, self._is_queue_moving, queued = self._is_queue_moving, False, 0
        while waiting and queued < LOOK_AHEAD:
            head, waiting = waiting[: LOOK_AHEAD - queued], waiting[LOOK_AHEAD - queued :]
            first = None if queued else head[0]
            read = self._read([run for run in head if is_moving or run is first or self._pace.is_due(run.id, among)])
            moved = sum(one.run.step.phase != "queued" for one in read)
            self._is_queue_moving |= moved > 0
            looked, queued = looked + read, queued + len(head) - moved
        return looked

    def _retired(self, active: Sequence[StoredRun]) -> set[str]:
        """One listing of the queue shows which of many runs have ended."""
        if not (self._pace.is_billed and len(active) > FEW_RUNS and self._listing.is_due):
            return set()
        with self._listing.doing():
            listed = {ticket.run for queue in self._queues for ticket in layout.tickets(self._share.names(queue))}
        return {run.id for run in active} - listed

    def _read(self, runs: Sequence[StoredRun]) -> list[Watched]:
        is_first = {run.id for run in runs if self._watches[run.id].last is None}
        looked = in_parallel(self._read_one, runs)
        for before, watched in zip(runs, looked, strict=True):
            self.last[before.id] = watched
            self._pace.note_read(before.id)
            if watched.run != before:  # a run that was found running may have been so for days
                self._pace.note_news(None if before.id in is_first and watched.run.all_ready else before.id)
        return looked

    def _read_one(self, before: StoredRun) -> Watched:
        watch = self._watches[before.id]
        watched = watch.look() or Watched(before)
        if watched.step_age_s >= CACHED_S:
            watched = replace(watched, run=with_true_end(watch.reader, watched.run))
        if len(watched.run.step.attempts) > len(before.step.attempts) and not self._pace.is_billed:  # REST has no cache
            _await_results(self._share, watched.run)
        return watched


def _await_results(share: Share, run: StoredRun) -> None:
    """The host that serves the share may learn of an attempt's end before it sees what other nodes wrote last."""
    paths, number, attempt = layout.RunPaths(run.id), len(run.step.attempts), run.step.attempts[-1]
    last_bytes = [Span(paths.log(number, rank), size - 1, 1) for rank, size in enumerate(attempt.log_bytes) if size]
    names = {paths.kept(number, rank): count for rank, count in enumerate(attempt.kept) if count}
    names[paths.output(number)] = attempt.outputs
    deadline = time.monotonic() + CACHED_S
    while time.monotonic() < deadline:
        if all(share.read(last_bytes)) and all(len(share.names(folder)) >= count for folder, count in names.items()):
            return
        time.sleep(0.1)
