"""Find out how the runs have ended that others wait for."""

import contextlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from gpuyard.errors import HostError
from gpuyard.runs.journal import StoredRun
from gpuyard.runs.reader import RunReader
from gpuyard.runs.sweeps import trials_of
from gpuyard.runs.transitions import Watched
from gpuyard.share import layout
from gpuyard.share.parallel import in_parallel
from gpuyard.share.protocol import Share
from gpuyard.share.records import NewerFormat

_FEW = 2
_LISTED_S = 60.0  # a run that is still in a queue is read this often, since nobody may be there to take it off
_TRIALS_A_LOOK = 16
_SWEEP_S = 5.0  # between two looks at a sweep that goes on


class Dependencies:
    """A sweep has ended when all its trials have. It has succeeded if each of them has, or was pruned."""

    def __init__(self, share: Share, clock: Callable[[], float], threads: int = 16, lag_s: float = 0) -> None:
        """`lag_s` is for how long this view of the share may lack a file."""
        self._lag_s = lag_s
        self._share = share
        self._clock = clock
        self._threads = threads
        self._awaited: dict[str, _Awaited] = {}

    def look(self, runs: Iterable[StoredRun], going_on: Collection[str | None] = ()) -> None:
        """At all that these runs wait for. Those that are known to be `going_on` need not be read."""
        names = dict.fromkeys(
            name for run in runs if not (run.step.placement or run.has_ended) for name in run.plan.after
        )
        self._awaited = {name: self._awaited.get(name) or _Awaited(self._share, name, self._lag_s) for name in names}
        unknown = [one for name, one in self._awaited.items() if not one.ending and name not in going_on]
        if len(unknown) > _FEW:  # then it is cheaper to list their queues
            queues = map(layout.PoolPaths, {pool for one in unknown for pool in one.pools})
            listed = {ticket.run for queue in queues for ticket in layout.tickets(self._share.names(queue.active))}
            listed |= {layout.submission_of(run) for run in listed}
            unknown = [one for one in unknown if one.name not in listed or self._clock() - one.read_at > _LISTED_S]
        in_parallel(self._look_at, unknown, self._threads)

    def informed(self, run: StoredRun) -> StoredRun:
        """The same run, with the endings that the last look found."""
        if not run.plan.after:
            return run
        return replace(run, endings={one.name: one.ending for one in self._ended(run)})

    def timed(self, watched: Watched) -> Watched:
        """Likewise, and without the time that it has waited for them."""
        if not watched.run.plan.after:
            return watched
        waited_s = min([watched.waited_s, *(self._clock() - one.seen_at for one in self._ended(watched.run))])
        return replace(watched, run=self.informed(watched.run), waited_s=waited_s)

    def marks_of_waiting(self, run: StoredRun) -> list[str]:
        """Paths, of which the youngest is as old as a queued run's wait. For a reader that cannot time it itself."""
        paths, step = layout.RunPaths(run.id), run.step
        own = paths.step(step.number) if step.attempts or step.moves else paths.plan
        return [own, *(one.last_record for one in self._ended(run) if one.last_record)]

    def _look_at(self, awaited: "_Awaited") -> None:
        with contextlib.suppress(OSError, NewerFormat):  # those that follow it go on waiting, and no others
            awaited.look(self._clock(), self._threads)

    def _ended(self, run: StoredRun) -> list["_Awaited"]:
        return [one for name in run.plan.after if (one := self._awaited.get(name)) and one.ending]


class _Awaited:
    def __init__(self, share: Share, name: str, lag_s: float) -> None:
        self.name = name
        self.ending = ""  # succeeded, failed, cancelled or removed
        self.seen_at = 0.0
        self.last_record = ""
        self.pools: list[str] = []
        self.read_at = float("-inf")
        self._share = share
        self._lag_s = lag_s
        self._sweep = layout.SweepPaths(name)
        self._open: list[RunReader] | None = None  # of the runs that have not ended
        self._reasons: set[str] = set()
        self._last_at = float("-inf")  # by the clocks of those who ended them, which is near enough to choose a file
        self._due_at = float("-inf")
        self._absent_since = float("inf")
        self._is_sweep = False

    def look(self, now: float, threads: int) -> None:
        if now < self._due_at:
            return
        self.read_at = now
        if self._open is None:
            self._find(now)
        if self._open is None:
            return
        while batch := self._open[-_TRIALS_A_LOOK:]:  # from the back, since those end last
            runs = in_parallel(RunReader.read, batch, threads)
            going_on = [reader for reader, run in zip(batch, runs, strict=True) if not self._has_ended(reader, run)]
            self._open[-len(batch) :] = going_on
            if going_on:
                self.pools = going_on[0].plan.pools if going_on[0].plan else []
                self._due_at = now + (_SWEEP_S if len(going_on) > 1 else 0)
                return
        self.ending, self.seen_at = self._verdict(), now
        if self._is_sweep and self.ending != "removed":  # which spares the next reader all its trials
            with contextlib.suppress(HostError):
                self._share.write({f"{self._sweep.endings}/{self.ending}": b""})

    def _find(self, now: float) -> None:
        """The runs that the name stands for, unless its ending shows without them."""
        if (reader := RunReader(self._share, self.name)).read():
            self._open = [reader]
        elif endings := self._share.names(self._sweep.endings):
            self.ending, self.seen_at, self.last_record = endings[0], now, f"{self._sweep.endings}/{endings[0]}"
        elif trials := trials_of(self._share, self.name):
            self._open, self._is_sweep = [RunReader(self._share, trial) for trial in trials], True
        else:
            self._absent_since = min(self._absent_since, now)
            self.ending = "removed" if now - self._absent_since >= self._lag_s else ""

    def _has_ended(self, reader: RunReader, run: StoredRun | None) -> bool:
        if run is None or (reader.lacks_records and reader.is_removed()):
            self._reasons.add("removed")
            return True
        if run.has_ended and run.step.outcome:
            self._reasons.add(run.step.outcome.reason)
            if run.step.at > self._last_at:
                self._last_at, self.last_record = run.step.at, reader.paths.step(run.step.number)
        return run.has_ended

    def _verdict(self) -> str:
        if self._reasons - {"succeeded", "pruned", "cancelled", "removed"}:
            return "failed"
        if "cancelled" in self._reasons:
            return "cancelled"
        if "succeeded" in self._reasons:
            return "succeeded"
        return "cancelled" if "pruned" in self._reasons else "removed"
