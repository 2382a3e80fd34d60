"""Keep up with a pool's active runs. Only their small folder is listed, never the history."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from gpuyard.plan import fit
from gpuyard.plan.placement import Resources
from gpuyard.pools import order
from gpuyard.pools.gates import ABANDONED_S, GateWatch, older_by_s
from gpuyard.pools.run_watch import RunWatch, sweep_cancellers
from gpuyard.runs.reader import RunReader
from gpuyard.runs.transitions import Watched
from gpuyard.share import layout
from gpuyard.share.parallel import in_parallel
from gpuyard.share.protocol import Share
from gpuyard.share.records import NewerFormat
from gpuyard.share.secrets import SecretStore

LOOK_AHEAD = 16  # queued runs that are read; those further back could not start yet anyway
_STEADY_S = 60.0  # a run that seems to stand as it was is still read this often


@dataclass(frozen=True)
class Survey:
    runs: list[Watched]  # in the order of the queue
    abandoned: list[str]  # runs and sweeps that are half made, and too old for that to change
    unreadable: dict[str, OSError | NewerFormat]


class ActiveRuns:
    def __init__(self, share: Share, pool: str, clock: Callable[[], float], threads: int = 1) -> None:
        self._share = share
        self._threads = threads
        self._paths = layout.PoolPaths(pool)
        self._clock = clock
        self._tickets: list[layout.Ticket] = []
        self._watches: dict[str, RunWatch] = {}
        self._cancelled: dict[str, str] = {}
        self._gates = GateWatch(share, pool, clock)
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
    ) -> Survey:
        """Those that were last listed. `also` names runs to read even if they are far back, or no longer listed.

        Given the live nodes' resources, it looks past runs that those cannot hold, since later runs may pass them.
        A run is not read again while `is_steady` vouches for what is known of it.
        """
        listed = dict.fromkeys([*self.listed, *also])
        self._watches = {run: self._watches.get(run) or RunWatch(self._share, run, self._clock) for run in listed}
        self._cancelled = sweep_cancellers(self._share, self._paths.pool, listed)
        found, queued, too_large = Survey([], list(self.abandoned_sweeps), {}), 0, set[str | None]()

        def is_wanted(run_id: str) -> bool:
            last = self._watches[run_id].last
            is_far_back = queued >= LOOK_AHEAD or layout.sweep_of(run_id) in too_large
            return not is_far_back or run_id in also or bool(last and last.is_placed)

        wanted = filter(is_wanted, listed)
        while batch := list(itertools.islice(wanted, self._threads)):
            known = {run_id: self._vouched_for(run_id, is_steady) for run_id in batch}
            unknown = [run_id for run_id in batch if not known[run_id]]
            read = in_parallel(lambda run_id: self._look(run_id, found), unknown, self._threads)
            for watched in filter(None, (known | dict(zip(unknown, read, strict=True))).values()):
                found.runs.append(watched)
                plan, is_queued = watched.run.plan, watched.run.step.phase == "queued"
                if is_queued and per_node is not None and fit.capacity(plan.shape, per_node) < plan.shape.workers:
                    too_large.add(plan.sweep)  # so are the other runs of its sweep
                else:
                    queued += is_queued
        return replace(found, runs=order.in_order(found.runs, self._tickets))

    def _vouched_for(self, run_id: str, is_steady: Callable[[Watched], bool]) -> Watched | None:
        watch = self._watches[run_id]
        known = None if layout.sweep_of(run_id) in self._cancelled else watch.as_last_read()
        return known if known and self._clock() - watch.read_at < _STEADY_S and is_steady(known) else None

    def _look(self, run_id: str, found: Survey) -> Watched | None:
        watch = self._watches[run_id]
        try:
            watched = watch.look(self._cancelled.get(layout.sweep_of(run_id)))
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
        """Take an ended or abandoned run off the list. The secrets go first, so that they cannot be forgotten."""
        if run_id not in self._watches:
            self._gates.clear(run_id, secrets)
            return
        last = self._watches[run_id].last
        if last is None or last.plan.secret_names:
            secrets.remove(run_id)
        self._share.remove([self._paths.marker(ticket) for ticket in self._tickets if ticket.run == run_id])
