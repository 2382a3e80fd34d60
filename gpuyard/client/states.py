"""The state of runs, read from the share."""

from collections.abc import Iterable
from dataclasses import replace

from gpuyard.client.batches import remove_paths
from gpuyard.client.damage import is_stand_in, with_true_end
from gpuyard.client.pool_view import PoolView
from gpuyard.client.stack import Selection
from gpuyard.errors import Refused
from gpuyard.plan.value import Plan
from gpuyard.providers.base import Delegating, PoolClient
from gpuyard.runs.journal import StoredRun
from gpuyard.runs.reader import RunReader
from gpuyard.runs.state import RunState
from gpuyard.runs.transitions import Watched, next_step
from gpuyard.share import layout
from gpuyard.share.parallel import in_parallel


def read_run(pool: PoolClient, run_id: str, plan: Plan | None = None) -> StoredRun:
    reader = RunReader(pool.share, run_id, plan)
    return with_true_end(reader, existing(reader.read(), run_id))


def read_runs(selections: Iterable[Selection]) -> list[tuple[PoolClient, StoredRun]]:
    plans = [(selection, plan) for selection in selections for plan in selection.plans]
    runs = in_parallel(lambda one: read_run(one[0].pool, one[1].id, one[1]), plans)
    found = [(selection.pool_of(run), run) for (selection, _), run in zip(plans, runs, strict=True)]
    for pool in {pool.name: pool for pool, _ in found}.values():
        _check_not_removed(pool, [run for at, run in found if at is pool and not run.claimed])
    return found


def _check_not_removed(pool: PoolClient, without_steps: list[StoredRun]) -> None:
    """To whoever has its plan from before, a removed run looks like a new one. But it is not in the queue."""
    if ids := {run.id for run in without_steps if not is_stand_in(run.plan)}:
        ids -= {ticket.run for ticket in layout.tickets(pool.share.names(layout.PoolPaths(pool.name).active))}
    for run_id in sorted(ids):
        if pool.share.missing([layout.RunPaths(run_id).plan]):
            raise Refused(f"The run {run_id} has been removed.")


def existing(run: StoredRun | None, run_id: str) -> StoredRun:
    if run is None:
        raise Refused(f"The run {run_id} has been removed, or its plan is damaged.")
    return run


def states_of(selections: Iterable[Selection]) -> list[RunState]:
    selections = list(selections)
    found = _settled(selections, read_runs(selections))
    views = {name: PoolView(pool) for name, pool in {pool.name: pool for pool, _ in found}.items()}
    for name, view in views.items():
        if active := [run for pool, run in found if pool.name == name and not run.has_ended]:
            view.look_at_nodes(active)
            view.look_at_queue(active)
    selection_of = {plan.id: selection for selection in selections for plan in selection.plans}
    states = []
    for pool, run in found:
        informed = views[pool.name].dependencies.informed(run)
        states.append(views[pool.name].describe(_end_if_after_failed(selection_of[run.id], informed)))
    return states


def _settled(
    selections: list[Selection], found: list[tuple[PoolClient, StoredRun]]
) -> list[tuple[PoolClient, StoredRun]]:
    """A job that another scheduler has killed could not say so on the share. Its pool finds that out."""
    doubted = {run.id: pool for pool, run in found if isinstance(pool, Delegating) and not run.has_ended}
    for pool in {pool.name: pool for pool in doubted.values()}.values():
        pool.wake()
    again = read_runs(replace(one, plans=[plan for plan in one.plans if plan.id in doubted]) for one in selections)
    by_id = {run.id: (pool, run) for pool, run in again}
    return [by_id.get(run.id, (pool, run)) for pool, run in found]


def _end_if_after_failed(selection: Selection, run: StoredRun) -> StoredRun:
    """A run whose `after` cannot be met is ended from here, since its pool may have no node to do that."""
    if run.has_ended or not run.awaited or not (step := next_step(Watched(run), {})):
        return run
    reader = RunReader(selection.pool.share, run.id, run.plan)
    if reader.append(run, step):
        retire(selection.only(run))
    return existing(reader.read(), run.id)


def retire(ended: Selection) -> None:
    """Remove ended runs' secrets and markers, as an agent would."""
    pool, ids = ended.pool, {plan.id for plan in ended.plans}
    if with_secrets := [plan.id for plan in ended.plans if plan.secret_names or is_stand_in(plan)]:
        pool.secrets.remove(with_secrets[0])  # alone, since a vault's client learns from its first call how to sign in
        in_parallel(pool.secrets.remove, with_secrets[1:])
    for paths in map(layout.PoolPaths, dict.fromkeys(name for plan in ended.plans for name in plan.pools)):
        tickets = [ticket for ticket in layout.tickets(pool.share.names(paths.active)) if ticket.run in ids]
        if tickets and isinstance(holder := ended.stack_pools.get(paths.pool, pool), Delegating):
            holder.release([ticket.run for ticket in tickets])
        remove_paths(pool.share, [[paths.marker(ticket)] for ticket in tickets])
