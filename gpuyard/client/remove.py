"""Remove ended runs from the share, with the code, inputs, images and packages that only they used."""

import contextlib
import time
from collections.abc import Iterable, Sequence

from gpuyard.client.batches import remove_paths
from gpuyard.client.damage import is_stand_in
from gpuyard.client.listener import Listener
from gpuyard.client.packs import remove_packs
from gpuyard.client.stack import Selection, read_plans
from gpuyard.client.states import read_run, read_runs, retire
from gpuyard.errors import HostError, Refused
from gpuyard.plan.value import Plan
from gpuyard.providers.base import PoolClient
from gpuyard.runs.journal import StoredRun
from gpuyard.share import layout
from gpuyard.share.parallel import in_parallel
from gpuyard.share.protocol import CACHED_S


def remove(selections: Sequence[Selection]) -> list[str]:
    """All or none. Returns the ids."""
    unfinished = [(one, run) for one in selections for _, run in read_runs([one]) if not run.has_ended]
    if unfinished and all(is_stand_in(run.plan) for _, run in unfinished):
        time.sleep(CACHED_S)  # a plan that another host has just written may not look whole yet
    for selection, run in unfinished:
        if not is_stand_in(run.plan) or read_plans(selection.pool, [run.id]):
            raise Refused(f"{run.id} has not ended.", next_step=f"Stop it first: gpuyard cancel {selection.id}")
    by_share: dict[str, list[Selection]] = {}
    for selection in selections:
        by_share.setdefault(selection.pool.share_id, []).append(selection)
    removals = [_Removal(group[0].pool, [plan for one in group for plan in one.plans]) for group in by_share.values()]
    for selection, run in unfinished:
        _stop_damaged(selection.only(run))
    for selection in selections:
        retire(selection)
    for removal in removals:
        removal.carry_out()
    return list(dict.fromkeys(plan.id for selection in selections for plan in selection.plans))


def runs_needed_by(run: StoredRun) -> dict[str, str]:
    """The runs and sweeps that must stay for its sake, each with the reason."""
    if run.has_ended:
        return {}
    plan = run.plan
    needs = {name: f"is to follow {name}, and has not started" for name in run.awaited}
    needs |= {name: f"needs the output of {name}" for name in plan.input_runs}
    if plan.resumes:
        needs[plan.resumes] = f"resumes {plan.resumes}, and may still need its checkpoints"
    return needs


def _stop_damaged(selection: Selection) -> None:
    """Only a node that read the plan before can still end such a run, so one that does not end has no workers."""
    from gpuyard.client.cancel import cancel

    with contextlib.suppress(HostError):
        cancel(selection, Listener())


class _Removal:
    """Of runs on one share."""

    def __init__(self, pool: PoolClient, plans: list[Plan]) -> None:
        self._share = pool.share
        self._doomed = {plan.id: plan for plan in plans}
        self._others = read_plans(pool, [run for run in pool.share.names(layout.RUNS) if run not in self._doomed])
        names = {name for plan in plans for name in (plan.id, plan.sweep)}
        users = [plan for plan in self._others if names.intersection(filter(None, [plan.resumes, *plan.after]))]
        for run in in_parallel(lambda plan: read_run(pool, plan.id, plan), users):
            for name, why in runs_needed_by(run).items():
                if name in names:
                    raise Refused(f"{run.id} {why}.", next_step="Wait until it has ended, or cancel it.")

    def carry_out(self) -> None:
        """The plans go near the end, so that a removal that is cut short can be repeated."""
        share, doomed, others = self._share, list(self._doomed.values()), self._others
        runs = [layout.RunPaths(plan.id) for plan in doomed]
        remove_paths(share, [[run.attempts, run.checkpoints] for run in runs])
        remove_packs(share, _packs(doomed) - _packs(others), {plan.id for plan in [*doomed, *others]})
        remove_paths(share, [[layout.saved_images(build)] for build in _builds(doomed) - _builds(others)])
        remove_paths(share, [[run.plan, run.folder] for run in runs])
        remove_paths(share, [[path] for path in [*self._history(), *self._sweep_cancels()]])
        remove_paths(share, [[layout.SweepPaths(sweep).folder] for sweep in _sweeps(doomed) - _sweeps(others)])
        # Last, since a submission with a freed key makes runs of the same ids.
        remove_paths(share, [[layout.key_claim(key)] for key in _keys(doomed) - _keys(others)])

    def _history(self) -> list[str]:
        pages = [f"{layout.HISTORY}/{page}" for page in self._share.names(layout.HISTORY)]
        tickets = [ticket for names in in_parallel(self._share.names, pages) for ticket in layout.tickets(names)]
        return [layout.history_entry(ticket) for ticket in tickets if ticket.run in self._doomed]

    def _sweep_cancels(self) -> list[str]:
        """Left by a `cancel` that was cut short."""
        gone = _sweeps(self._doomed.values()) - _sweeps(self._others)
        sweeps = {(pool, plan.sweep) for plan in self._doomed.values() if plan.sweep in gone for pool in plan.pools}
        requests = {pool: self._share.names(layout.PoolPaths(pool).cancels) for pool, _ in sweeps}
        return [
            f"{layout.PoolPaths(pool).cancels}/{name}"
            for pool, sweep in sweeps
            for name in requests[pool]
            if sweep in layout.cancelled_sweeps([name])
        ]


def _packs(plans: list[Plan]) -> set[str]:
    return {pack for plan in plans for pack in plan.packs}


def _builds(plans: list[Plan]) -> set[str]:
    return {build for plan in plans for build in plan.builds}


def _sweeps(plans: Iterable[Plan]) -> set[str]:
    return {plan.sweep for plan in plans if plan.sweep}


def _keys(plans: list[Plan]) -> set[str]:
    return {plan.key for plan in plans if plan.key}
