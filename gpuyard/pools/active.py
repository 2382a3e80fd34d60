"""Keep up with a pool's active runs. Only their small folder is listed, never the history.

One run of each submission is read when it is first seen, which is enough to order the whole queue. After that only the
runs that are placed, and those near the head of the line, are read again.
"""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import field, replace

from gpuyard.frozen import frozen
from gpuyard.plan import fit
from gpuyard.plan.placement import Resources
from gpuyard.plan.value import Shape
from gpuyard.pools import markers, order
from gpuyard.pools.gates import ABANDONED_S, GateWatch, older_by_s
from gpuyard.pools.run_watch import RunWatch, sweep_cancellers
from gpuyard.pools.served import Served
from gpuyard.runs.dependencies import Dependencies
from gpuyard.runs.journal import Cancel, StoredRun
from gpuyard.runs.reader import RunReader
from gpuyard.runs.transitions import Watched, ending_in_queue, has_waited_too_long
from gpuyard.share import layout
from gpuyard.share.parallel import in_parallel
from gpuyard.share.protocol import Share
from gpuyard.share.records import NewerFormat
from gpuyard.share.secrets import SecretStore

LOOK_AHEAD = 16  # queued runs of one kind that are read; those further back could not start yet anyway
_STEADY_S = 60.0  # a run that seems to stand as it was is still read this often


@frozen
class Survey:
    runs: list[Watched] = field(default_factory=list)  # those that need nodes come last, in the order of the line
    abandoned: list[str] = field(default_factory=list)  # runs and sweeps that are half made, and will stay so
    unreadable: dict[str, OSError | NewerFormat] = field(default_factory=dict)
    line: list[StoredRun] = field(default_factory=list)  # all that need nodes; those further back as last known
    moved: list[str] = field(default_factory=list)  # runs that have gone on to another pool, and are still listed here


class ActiveRuns:
    def __init__(
        self, share: Share, pool: str, clock: Callable[[], float], threads: int = 16, lag_s: float = 0
    ) -> None:
        """`lag_s` is for how long this view of the share may lack a file."""
        self._share = share
        self._threads = threads
        self._paths = layout.PoolPaths(pool)
        self._clock = clock
        self._tickets: list[layout.Ticket] = []
        self._watches: dict[str, RunWatch] = {}
        self._unread: dict[str, StoredRun] = {}  # trials that are taken to be like one that was read
        self._cancelled: dict[str, str] = {}
        self._gates = GateWatch(share, pool, clock)
        self.served = Served(share, pool)
        self.dependencies = Dependencies(share, clock, threads, lag_s)
        self.abandoned_sweeps: list[str] = []

    def survey(self, also: Collection[str] = (), per_node: Sequence[Resources] | None = None) -> Survey:
        self.list_runs()
        return self.read_runs(also, per_node)

    def list_runs(self) -> list[str]:
        names = self._share.names(self._paths.active)
        self._tickets = layout.queued_tickets(names)
        self.abandoned_sweeps = self._gates.look(names)
        return self.listed

    def read_runs(
        self,
        also: Collection[str] = (),
        per_node: Sequence[Resources] | None = None,
        is_steady: Callable[[Watched], bool] = lambda _: False,
        at_work: Collection[str] = (),
    ) -> Survey:
        """Those that were last listed. `also` names runs to include even if they are far back, or no longer listed.

        Given the live nodes' resources, it looks past runs that those cannot hold, since later runs may pass them.
        A run is not read again while `is_steady` vouches for what is known of it. `at_work` are runs that have workers.
        """
        listed = dict.fromkeys([*self.listed, *sorted(also)])
        self._watches = {run: self._watches.get(run) or RunWatch(self._share, run, self._clock) for run in listed}
        self._cancelled = sweep_cancellers(self._share, self._paths.pool, listed)
        found, looked = Survey(abandoned=list(self.abandoned_sweeps)), dict[str, Watched | None]()

        def read(ids: Iterable[str]) -> bool:
            """True if any was new to this survey."""
            vouched = {run_id: self._vouched_for(run_id, is_steady) for run_id in ids if run_id not in looked}
            unknown = [run_id for run_id, watched in vouched.items() if not watched]
            seen = in_parallel(lambda run_id: self._look(run_id, found), unknown, self._threads)
            looked.update(vouched | dict(zip(unknown, seen, strict=True)))
            return bool(vouched)

        @functools.cache
        def fits(shape: Shape) -> bool:
            return per_node is None or fit.capacity(shape, per_node) >= shape.workers

        read(run for run in listed if run in also or run in at_work or self._has_left_the_line(run))
        while read(self._unseen_fronts(looked)):
            pass
        runs = self._as_known()
        self.dependencies.look(runs, {name for run in runs if not run.has_ended for name in (run.id, run.plan.sweep)})
        served = self.served.read() if len({order.account_of(run.plan) for run in runs}) > 1 else {}
        while True:  # a run that turns out to be placed changes the order
            runs = list(order.with_throttles([self.dependencies.informed(run) for run in self._as_known()]))
            leaving = {run.id: run for run in runs if run.step.phase == "queued" and self._must_leave(run)}
            line = list(order.in_line([run for run in runs if run.id not in leaving], served, fits))
            front = {*list(leaving)[:LOOK_AHEAD], *_heads(line, fits)}
            before = [self._watches[run].last for run in front]
            read(run for run in listed if run in front)
            if before == [self._watches[run].last for run in front]:
                break

        for run in (run for run in runs if run.is_throttled):
            self._watches[run.id].restart_wait()
        far_back = {*leaving, *(run.id for run in line)}.difference(front, also)
        by_id = {run.id: run for run in runs if not run.needs_nodes or run.id in leaving} | {
            run.id: run for run in line
        }
        for run in (run for run in by_id.values() if run.id not in far_back and self._watches[run.id].last):
            watched = looked.get(run.id) or Watched(run)
            found.runs.append(replace(self.dependencies.timed(watched), run=run))
        found.moved.extend(run_id for run_id in self.listed if self._has_moved(run_id))
        return replace(found, line=line)

    def _must_leave(self, queued: StoredRun) -> bool:
        waited_s = self._watches[queued.id].waited_s if queued.plan.queue_timeout_s else 0
        return bool(ending_in_queue(queued)) or has_waited_too_long(
            self.dependencies.timed(Watched(queued, 0, waited_s))
        )

    def _has_left_the_line(self, run_id: str) -> bool:
        last = self._watches[run_id].last
        return last is not None and (last.step.phase != "queued" or self._has_moved(run_id))

    def _has_moved(self, run_id: str) -> bool:
        last = self._watches[run_id].last
        return last is not None and not last.has_ended and markers.has_left(last, self._paths.pool)

    def _unseen_fronts(self, looked: Collection[str]) -> list[str]:
        """Of each submission, the next runs to read until one is found that waits. Its placed runs come before that."""
        waits, seen, unseen = set[str](), set[str](), dict[str, list[str]]()
        for run_id, watch in self._watches.items():
            if watch.last and not self._has_left_the_line(run_id):
                waits.add(watch.submission)
            elif watch.last or run_id in looked:
                seen.add(watch.submission)
            elif watch.submission not in waits:
                unseen.setdefault(watch.submission, []).append(run_id)
        return [run for name, ids in unseen.items() for run in ids[: self._threads if name in seen else 1]]

    def _as_known(self) -> list[StoredRun]:
        """The pool's runs in the order of submission, without a call."""
        samples = {watch.submission: watch.reader.plan for watch in self._watches.values() if watch.last}
        runs, unread = [], {}
        for run_id, watch in self._watches.items():
            run, sample = watch.last, samples.get(watch.submission)
            if run is None and sample and not watch.is_absent:
                run = self._unread.get(run_id) or StoredRun(replace(sample.on(self._paths.pool), id=run_id))
                unread[run_id] = run
            if run and not self._has_moved(run_id):
                by = None if run.cancel or run.has_ended else self._cancelled.get(watch.submission)
                runs.append(run if by is None else replace(run, cancel=Cancel(by)))
        self._unread = unread
        return runs

    def _vouched_for(self, run_id: str, is_steady: Callable[[Watched], bool]) -> Watched | None:
        watch = self._watches[run_id]
        known = None if watch.submission in self._cancelled else watch.as_last_read()
        return known if known and self._clock() - watch.read_at < _STEADY_S and is_steady(known) else None

    def _look(self, run_id: str, found: Survey) -> Watched | None:
        watch = self._watches[run_id]
        try:
            watched = watch.look(self._cancelled.get(watch.submission))
        except (OSError, NewerFormat) as error:
            found.unreadable[run_id] = error
            return Watched(watch.last) if watch.last else None
        if watched is None and self._half_made_s(run_id) > ABANDONED_S:
            found.abandoned.append(run_id)
        return watched

    def _half_made_s(self, run_id: str) -> float:
        """Its marker is compared once with each later one."""
        watch, own = self._watches[run_id], [ticket for ticket in self._tickets if ticket.run == run_id]
        if own and (last := self._tickets[-1]) not in (own[-1], watch.compared_with):
            age_s = older_by_s(self._share, self._paths.marker(own[-1]), self._paths.marker(last))
            watch.first_seen, watch.compared_with = min(watch.first_seen, self._clock() - age_s), last
        return self._clock() - watch.first_seen

    @property
    def listed(self) -> list[str]:
        return [ticket.run for ticket in self._tickets]

    def reader(self, run_id: str) -> RunReader:
        return self._watches[run_id].reader

    def retire(self, run_id: str, secrets: SecretStore) -> None:
        """Take an ended, moved or abandoned run off the list. Secrets go first, so that they cannot be forgotten."""
        if run_id not in self._watches:
            self._gates.clear(run_id, secrets)
            return
        watch, tickets = self._watches[run_id], [ticket for ticket in self._tickets if ticket.run == run_id]
        run = watch.reader.known() if watch.last else None  # with a step that the caller has just taken
        if run and not run.has_ended and markers.has_left(run, self._paths.pool):
            markers.hand_on(self._share, self._paths.pool, tickets, run.plan.pool)
            return
        submitted = watch.reader.plan  # a pool that the run has left may have needed a password
        if run is None or (submitted and submitted.secret_names):
            secrets.remove(run_id)
        self._share.remove([self._paths.marker(ticket) for ticket in tickets])


def _heads(line: Sequence[StoredRun], fits: Callable[[Shape], bool]) -> Iterator[str]:
    """The first few of each kind, since runs without GPUs pass those with, and runs that fit pass those that do not."""
    counts = Counter[tuple[bool, bool]]()
    for run in line:
        counts[kind := (bool(run.plan.shape.gpus), fits(run.plan.shape))] += 1
        if counts[kind] <= LOOK_AHEAD:
            yield run.id
