"""Keep up with the runs that are placed on this node, and with no others."""

from collections.abc import Callable, Collection

from gpuyard.pools.active import Survey
from gpuyard.pools.inbox import Notice, notices_for
from gpuyard.pools.markers import has_left
from gpuyard.pools.run_watch import RunWatch, sweep_cancellers
from gpuyard.runs.journal import StoredRun
from gpuyard.runs.reader import RunReader
from gpuyard.runs.transitions import Watched
from gpuyard.share import layout
from gpuyard.share.protocol import Share
from gpuyard.share.records import NewerFormat
from gpuyard.worker.folder import WorkerKey

# A listing may be stale for some seconds: it may lack a new run's plan, or show a notice again that has been served.
_REMEMBERED_S = 60.0


class OwnRuns:
    def __init__(self, share: Share, pool: str, node: str, clock: Callable[[], float]) -> None:
        self._share = share
        self._pool = pool
        self._node = node
        self._clock = clock
        self._notices: list[Notice] = []
        self._watches: dict[str, RunWatch] = {}
        self._wanted_at: dict[str, float] = {}

    def check_inbox(self) -> None:
        self._notices = notices_for(self._share, self._pool, self._node)

    def survey(self, workers: Collection[WorkerKey]) -> Survey:
        now = self._clock()
        known = {run: one.last for run, one in self._watches.items() if one.last and self._is_here(one.last)}
        unfinished = [run for run, last in known.items() if self._node in last.unfinished.values()]
        wanted = dict.fromkeys([*(key.run for key in workers), *(notice.run for notice in self._notices), *unfinished])
        self._wanted_at |= dict.fromkeys(wanted, now)
        self._wanted_at = {run: at for run, at in self._wanted_at.items() if now - at < _REMEMBERED_S}
        self._watches = {
            run: self._watches.get(run) or RunWatch(self._share, run, self._clock) for run in self._wanted_at
        }
        # A run is followed a while longer, for the last of its nodes to finish can close the attempt at once.
        wanted |= dict.fromkeys(run for run in self._watches if run in known and self._node in known[run].step.nodes)
        found, cancellers = Survey(), sweep_cancellers(self._share, self._pool, wanted)
        for run_id in wanted:
            watch = self._watches[run_id]
            try:
                watched = watch.look(cancellers.get(layout.sweep_of(run_id)))
            except (OSError, NewerFormat) as error:
                found.unreadable[run_id] = error
                watched = Watched(watch.last) if watch.last else None
            if watched and self._is_here(watched.run):
                found.runs.append(watched)
        return found

    def reader(self, run_id: str) -> RunReader:
        return self._watches[run_id].reader

    def drop_served_notices(self, workers: Collection[WorkerKey]) -> None:
        if served := [notice for notice in self._notices if self._is_served(notice, workers)]:
            self._share.remove([notice.path(self._pool) for notice in served])
            self._notices = [notice for notice in self._notices if notice not in served]

    def _is_here(self, run: StoredRun) -> bool:
        """The pool that a run has moved to may have a node of this one's name."""
        return not has_left(run, self._pool)

    def _is_served(self, notice: Notice, workers: Collection[WorkerKey]) -> bool:
        watch = self._watches[notice.run]
        if watch.last is None or watch.last.step.number < notice.placement:
            return self._clock() - watch.first_seen > _REMEMBERED_S  # the run has been removed
        ranks = [
            rank for rank, node in watch.last.unfinished.items() if node == self._node and self._is_here(watch.last)
        ]
        return all(WorkerKey(notice.run, watch.last.step.placement, rank) in workers for rank in ranks)
