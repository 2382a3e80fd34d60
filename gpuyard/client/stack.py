"""An open stack: its pools, and the runs on their shares."""

import heapq
import itertools
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import field, replace
from types import TracebackType

from gpuyard.client.caller import Caller
from gpuyard.client.damage import WRITING_S, is_stand_in, stand_in
from gpuyard.client.history import active_ids, growing_batches, one_of_each_submission, submitted_ids
from gpuyard.client.listener import Listener
from gpuyard.errors import HostError, Refused
from gpuyard.frozen import frozen
from gpuyard.plan.value import Plan
from gpuyard.providers.base import PoolClient
from gpuyard.providers.registry import open_pools
from gpuyard.runs.journal import StoredRun
from gpuyard.runs.sweeps import read_sweep
from gpuyard.share import layout
from gpuyard.share.protocol import Span
from gpuyard.share.records import unseal
from gpuyard.spec.problems import suggest
from gpuyard.spec.project import Target

LOOK_BACK = 500  # submissions that are searched for the caller's last. Each is one call on the share

_PLANS_A_CALL = 128
_OTHER_STACK = "For a run on another stack, pass `-s NAME`."
_ID = re.compile(r"[a-z0-9][a-z0-9-]*")


@frozen
class Selection:
    """The runs that a name stands for: one, or all of a sweep."""

    pool: PoolClient
    plans: list[Plan]
    sweep: str | None = None
    doubt: str = ""  # if it was found as `last`: why it may not be the caller's own last run
    stack_pools: Mapping[str, PoolClient] = field(default_factory=dict, compare=False)

    @property
    def id(self) -> str:
        return self.sweep or self.plans[0].id

    @property
    def pools(self) -> list[PoolClient]:
        """The one that it was submitted to, and those that its runs may move to."""
        return [self.pool, *(self.stack_pools[name] for name in self.plans[0].pools[1:] if name in self.stack_pools)]

    def only(self, run: StoredRun) -> "Selection":
        """With its plan as it was submitted, which names all its pools and secrets."""
        return replace(self, plans=[plan for plan in self.plans if plan.id == run.id], sweep=None)

    def pool_of(self, run: StoredRun) -> PoolClient:
        """The one that a run is in now."""
        return self.stack_pools.get(run.plan.pool, self.pool) if run.step.moves else self.pool


class StackClient:
    def __init__(self, target: Target, listener: Listener) -> None:
        self.target = target
        self.listener = listener
        self.pools = open_pools(target, listener.warn)
        self._left_out: set[str] = set()  # pools whose share could not be reached

    def __enter__(self) -> "StackClient":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        for pool in self.pools.values():
            pool.close()

    def pool(self, name: str) -> PoolClient:
        if name not in self.pools:
            raise Refused(f"The stack `{self.target.name}` has no pool `{name}`.", next_step=suggest(name, self.pools))
        return self.pools[name]

    def latest(self, limit: int | None) -> list[Selection]:
        """The last runs to be submitted, one to a selection, newest first."""
        return list(itertools.islice(self.history(expected=limit or _PLANS_A_CALL), limit))

    def history(
        self, wanted: Callable[[str], bool] = lambda _: True, expected: int = 1, only_active: bool = False
    ) -> Iterator[Selection]:
        """Runs, one to a selection, newest first. Plans are read as they are needed, and only for `wanted` ids."""

        def on_share(pool: PoolClient) -> Iterator[Selection]:
            ids = active_ids(pool.share, self._pools_beside(pool)) if only_active else self._complete_ids(pool)
            for batch in growing_batches(filter(wanted, ids), expected, _PLANS_A_CALL):
                yield from (self.select(pool, [plan]) for plan in self._plans(pool, batch, all_exist=False))

        seen: set[str] = set()  # other hosts may show the same share again
        # Separate shares have no common order but the submitters' clocks.
        shares = map(on_share, self._reachable_shares())
        for selection in heapq.merge(*shares, key=lambda one: -one.plans[0].origin.submitted_at):
            if selection.id not in seen:
                seen.add(selection.id)
                yield selection

    def last(self) -> Selection:
        """One run of the caller's last submission in this project. If there is none, of the newest, with a doubt."""
        caller, passed = Caller.on(self.target), list[Selection]()
        for one in itertools.islice(self.history(one_of_each_submission()), LOOK_BACK):
            if caller.owns(one.plans[0]):
                return replace(one, doubt=self._doubt_after(passed))
            passed.append(one)
        if not passed:
            raise Refused(f"The stack `{self.target.name}` has no runs yet.", next_step=_OTHER_STACK)
        newest = passed[0].plans[0]
        among = f" among the last {LOOK_BACK} submissions" if len(passed) == LOOK_BACK else ""
        by = f", by {newest.origin.submitted_by}" if newest.origin.submitted_by else ""
        where = f" in {newest.origin.project}" if newest.origin.project not in (None, "", caller.project) else ""
        where += f" on the stack `{newest.stack}`" if newest.stack != caller.stack else ""
        lack = f"You ({caller.name}) have no run in this project{among}"
        return replace(passed[0], doubt=f"{lack}, so `last` is the newest: {newest.sweep or newest.id}{by}{where}.")

    def _doubt_after(self, newer: Iterable[Selection]) -> str:
        if self._left_out:
            return f"Your last run may be on the pool {min(self._left_out)}, which cannot be reached."
        damaged = next((one.id for one in newer if is_stand_in(one.plans[0])), None)
        return f"Your last run may be {damaged}, whose plan is damaged." if damaged else ""

    def name_to_change(self, name: str) -> str:
        """For `cancel` and `rm`, which take `last` only for what is surely the caller's own."""
        if name.strip().lower() != "last":
            return name
        last = self.last()
        refuse_if_in_doubt(found := last.plans[0].sweep or last.id, last.doubt)
        return found

    def find(self, name: str, on_sweep: Callable[[PoolClient, str], None] | None = None) -> Selection:
        """By id, by a unique prefix, or `last`. The id of a sweep stands for all its runs.

        `on_sweep` gets a sweep's pool and id before its plans are read, which takes seconds if they are many. Given
        the whole id, it is called even before any folder is listed, and the search may still be refused afterwards.
        """
        name = name.strip().lower()
        if name == "last":
            if (last := self.last()).doubt:
                self.listener.warn(last.doubt)
            if last.plans[0].sweep:
                return replace(self.find(last.plans[0].sweep, on_sweep), doubt=last.doubt)
            return last
        candidates: dict[str, tuple[PoolClient, list[str]]] = {}
        for pool in self._reachable_shares() if _ID.fullmatch(name) else ():
            plans = read_plans(pool, [name, *(layout.first_trials(name) if on_sweep else ())])
            if plans and plans[0].id == name:
                return self.select(pool, plans[:1])
            if plans and on_sweep and plans[0].sweep == name:
                on_sweep(self.select(pool, plans).pool, name)
                on_sweep = None
            if not on_sweep and (found := self._recorded_sweep(pool, name)):
                return found
            for run in sorted(run for run in pool.share.names(layout.RUNS) if run.startswith(name)):
                whole = sweep if layout.is_trial(run) and (sweep := layout.sweep_of(run)).startswith(name) else run
                if candidates.setdefault(whole, (pool, []))[0] is pool:  # other hosts may show the same share again
                    candidates[whole][1].append(run)
        if not candidates:
            raise Refused(
                f"The stack `{self.target.name}` has no run `{name}`.",
                next_step=f"`gpuyard runs` lists them. {_OTHER_STACK}",
            )
        if len(candidates) > 1 and name not in candidates:
            raise Refused(
                f"`{name}` could mean several runs.", evidence=list(candidates)[:10], next_step="Type more of it."
            )
        whole = name if name in candidates else next(iter(candidates))
        pool, ids = candidates[whole]
        if layout.is_trial(ids[0]):
            self._refuse_if_gated(pool, layout.sweep_of(ids[0]))
        first = self.select(pool, self._plans(pool, ids[:1]), whole if whole != ids[0] else None)
        if first.sweep and on_sweep:
            on_sweep(first.pool, first.sweep)
        return replace(first, plans=[*first.plans, *self._plans(pool, ids[1:])])

    def _recorded_sweep(self, pool: PoolClient, name: str) -> Selection | None:
        """It spares the listing of all runs. Trials that have been removed are left out."""
        if (record := read_sweep(pool.share, name)) is None:
            return None
        self._refuse_if_gated(pool, name)
        plans = self._plans(pool, record.trials, all_exist=False)
        return self.select(pool, plans, name) if plans else None

    def _refuse_if_gated(self, pool: PoolClient, sweep: str) -> None:
        if sweep in self._gated_sweeps(pool):
            raise Refused(
                _incomplete(sweep),
                next_step="If its client has died, submit it again. The pool's nodes clear what is left.",
            )

    def _complete_ids(self, pool: PoolClient) -> Iterator[str]:
        """The history, without the sweeps that are still being submitted."""
        gated: set[str] | None = None
        for run in submitted_ids(pool.share):
            if gated is None and layout.is_trial(run):
                gated = self._gated_sweeps(pool)
                for sweep in sorted(gated):
                    self.listener.warn(_incomplete(sweep))
            if layout.sweep_of(run) not in (gated or ()):
                yield run

    def _plans(self, pool: PoolClient, ids: list[str], all_exist: bool = True) -> list[Plan]:
        """With a stand-in for each that is damaged. Unless the runs `all_exist`, one with no such file is left out."""
        raws = dict(zip(ids, pool.share.read([Span(layout.RunPaths(run).plan) for run in ids]), strict=True))
        plans = {run: unseal(Plan, raw) for run, raw in raws.items() if all_exist or raw is not None}
        if doubtful := [run for run, plan in plans.items() if plan is None]:
            time.sleep(WRITING_S)
            plans |= {plan.id: plan for plan in read_plans(pool, doubtful)}
        return [plan or self._stand_in(pool, run) for run, plan in plans.items()]

    def _stand_in(self, pool: PoolClient, run: str) -> Plan:
        plan = stand_in(pool.share, run, self.target.name, self._pools_beside(pool))
        return replace(plan, sweep=layout.sweep_of(run)) if layout.is_trial(run) else plan

    def _gated_sweeps(self, pool: PoolClient) -> set[str]:
        queues = (pool.share.names(layout.PoolPaths(name).active) for name in self._pools_beside(pool))
        return {gate.sweep for names in queues for gate in layout.gates(names)}

    def _pools_beside(self, pool: PoolClient) -> list[str]:
        """The pools on its share."""
        return [name for name, other in self.pools.items() if other.share_id == pool.share_id]

    def select(self, reached_by: PoolClient, plans: list[Plan], sweep: str | None = None) -> Selection:
        """A run whose pool has since left the stack can still be read through another pool on its share."""
        return Selection(self.pools.get(plans[0].pool, reached_by), plans, sweep, stack_pools=self.pools)

    def _reachable_shares(self) -> Iterator[PoolClient]:
        pools = list({pool.share_id: pool for pool in reversed(self.pools.values())}.values())[::-1]
        failures = []
        for pool in pools:
            try:
                if len(pools) > 1:
                    pool.share.missing([layout.RUNS])
            except HostError as error:
                failures.append(error)
                if len(failures) == len(pools):
                    raise
                if pool.name not in self._left_out:
                    self.listener.warn(f"The runs of pool {pool.name} are left out. {error.message}")
                self._left_out.add(pool.name)
            else:
                yield pool


def refuse_if_in_doubt(found: str, doubt: str) -> None:
    if doubt:
        raise Refused(
            "Nothing was changed, since `last` may not be your own last run.",
            evidence=[doubt],
            next_step=f"If you mean {found}, give that id.",
        )


def _incomplete(sweep: str) -> str:
    return f"The submission of {sweep} is not complete, so none of its runs is queued."


def read_plans(pool: PoolClient, ids: list[str]) -> list[Plan]:
    """The plans of those runs that have a whole one."""
    raws = pool.share.read([Span(layout.RunPaths(run).plan) for run in ids])
    return [plan for raw in raws if (plan := unseal(Plan, raw))]
