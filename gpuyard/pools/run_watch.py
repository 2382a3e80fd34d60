"""Keep up with one run."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from gpuyard.plan.value import Plan
from gpuyard.runs.journal import Cancel, StoredRun
from gpuyard.runs.reader import RunReader
from gpuyard.runs.transitions import Watched
from gpuyard.share import layout
from gpuyard.share.protocol import Share

_UNWATCHED_S = 10.0  # a run that was not read for this long may have been removed and submitted again


class RunWatch:
    """Reads one run, and times its waits on the observer's own clock."""

    def __init__(self, share: Share, run_id: str, clock: Callable[[], float], plan: Plan | None = None) -> None:
        """With a plan it stays with that run. Without one it reads whichever run has the id at the time."""
        self._share = share
        self._run_id = run_id
        self._clock = clock
        self._plan = plan
        self.submission = layout.submission_of(run_id)
        self._begin()

    def _begin(self) -> None:
        self.reader = RunReader(self._share, self._run_id, self._plan)
        self.last: StoredRun | None = None
        self.is_absent = False  # it was looked for, and had no plan
        self.compared_with: layout.Ticket | None = None
        self.first_seen = self.read_at = self._step_since = self._waiting_since = self._clock()

    def look(self, cancelled_by: str | None = None) -> Watched | None:
        """`cancelled_by` is who has cancelled its whole sweep."""
        before, run, now = self.last, self.reader.read(), self._clock()
        self.is_absent = run is None
        if run is None:
            return None
        is_doubted = self.reader.lacks_records or now - self.read_at > _UNWATCHED_S
        if before and is_doubted and self._plan is None and self.reader.is_removed():
            self._begin()
            return self.look(cancelled_by)
        if cancelled_by is not None and not (run.cancel or run.has_ended):
            run = replace(run, cancel=Cancel(cancelled_by))
        if before is None or before.claimed != run.claimed:
            self._step_since = now
        if before and (len(before.step.attempts), before.step.moves) != (len(run.step.attempts), run.step.moves):
            self._waiting_since = now
        self.last, self.read_at = run, now
        return self.as_last_read()

    def look_in(self, pool: str) -> Watched | None:
        """As `look`, for a watcher of this one run. It reads by itself whether the run's sweep is cancelled."""
        return self.look(sweep_cancellers(self._share, pool, [self._run_id]).get(self.submission))

    @property
    def waited_s(self) -> float:
        """Until now, if it still stands as it was last read."""
        return self._clock() - self._waiting_since

    def restart_wait(self) -> None:
        self._waiting_since = self._clock()

    def as_last_read(self) -> Watched | None:
        if self.last is None:
            return None
        return Watched(self.last, self.read_at - self._step_since, self.read_at - self._waiting_since)


def sweep_cancellers(share: Share, pool: str, runs: Iterable[str]) -> dict[str, str]:
    """Who has cancelled each sweep. It takes no call unless one of the runs belongs to a sweep."""
    has_trials = any(map(layout.is_trial, runs))
    return layout.cancelled_sweeps(share.names(layout.PoolPaths(pool).cancels)) if has_trials else {}
