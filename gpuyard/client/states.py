"""The state of runs, read from the share."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpuyard.client.batches import remove_paths
from gpuyard.client.damage import is_stand_in, with_true_end
from gpuyard.client.stack import Selection
from gpuyard.errors import Refused
from gpuyard.plan.value import Plan
from gpuyard.pools.active import LOOK_AHEAD, ActiveRuns
from gpuyard.pools.heartbeats import Node, NodeWatch
from gpuyard.pools.queue import admit
from gpuyard.pools.worker_beats import WorkerBeats
from gpuyard.providers.base import Delegating, PoolClient
from gpuyard.runs.journal import StoredRun
from gpuyard.runs.reader import RunReader
from gpuyard.runs.state import RunState, describe
from gpuyard.share import layout
from gpuyard.share.parallel import in_parallel


def read_run(pool: PoolClient, run_id: str, plan: Plan | None = None) -> StoredRun:
    reader = RunReader(pool.share, run_id, plan)
    return with_true_end(reader, existing(reader.read(), run_id))


def read_runs(selections: Iterable[Selection]) -> list[tuple[PoolClient, StoredRun]]:
    plans = [(selection.pool, plan) for selection in selections for plan in selection.plans]
    found = in_parallel(lambda one: (one[0], read_run(one[0], one[1].id, one[1])), plans)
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


class PoolView:
    """A pool's nodes and queue, as one client sees them."""

    def __init__(self, pool: PoolClient) -> None:
        self._delegating = pool if isinstance(pool, Delegating) else None
        self._workers = WorkerBeats(pool.share, pool.name, time.monotonic)
        self._by_run: dict[str, dict[str, Node]] = {}
        self._nodes = NodeWatch(pool.share, pool.name, time.monotonic)
        self._active = ActiveRuns(pool.share, pool.name, time.monotonic)
        self._waits: dict[str, str] = {}
        self.nodes: dict[str, Node] = {}

    def look_at_nodes(self, runs: Sequence[StoredRun]) -> bool:
        """True if a node of these runs has not renewed its heartbeat since the last look."""
        if self._delegating:
            self._by_run = self._workers.look(runs)
            self.nodes = {name: node for nodes in self._by_run.values() for name, node in nodes.items()}
            return False
        needed, before = frozenset(node for run in runs for node in run.unfinished.values()), self.nodes
        self._nodes.look(needed)
        self.nodes = self._nodes.nodes
        return any(name in before and before[name].beat == self.nodes[name].beat for name in needed)

    def look_at_queue(self, runs: Sequence[StoredRun]) -> None:
        """Find out what those of the runs wait for that are queued."""
        if self._delegating:
            return
        queued = [run.id for run in runs if run.step.phase == "queued"]
        if not queued or len(runs) - len(queued) > LOOK_AHEAD:  # a large sweep waits for its own runs
            self._waits = dict.fromkeys(queued, "its turn")
            return
        queue = [watched.run for watched in self._active.survey().runs]
        self._waits = dict.fromkeys(self._active.listed, "its turn")
        # This only explains a wait, so a heartbeat may be believed without having been seen to change.
        believed = {name: Node(node.beat, node.silent_s) for name, node in self.nodes.items()}
        self._waits |= {run.id: why if isinstance(why, str) else "" for run, why in admit(queue, believed)}

    def nodes_of(self, run: StoredRun) -> dict[str, Node]:
        return self._by_run.get(run.id, {}) if self._delegating else self.nodes

    def describe(self, run: StoredRun) -> RunState:
        if not self._delegating or run.has_ended:
            return describe(run, self.nodes, self._waits.get(run.id, ""))
        standing = self._delegating.standing(run.id)
        state = describe(run, self.nodes_of(run), standing.waits_for)
        job = state.slurm_job if run.is_placed else standing.job or None
        return replace(state, slurm_job=job, warnings=[*state.warnings, *filter(None, [standing.warning])])


def states_of(selections: Iterable[Selection]) -> list[RunState]:
    found = _settled(read_runs(selections))
    views = {name: PoolView(pool) for name, pool in {pool.name: pool for pool, _ in found}.items()}
    for name, view in views.items():
        if active := [run for pool, run in found if pool.name == name and not run.has_ended]:
            view.look_at_nodes(active)
            view.look_at_queue(active)
    return [views[pool.name].describe(run) for pool, run in found]


def _settled(found: list[tuple[PoolClient, StoredRun]]) -> list[tuple[PoolClient, StoredRun]]:
    """A job that another scheduler has killed could not say so on the share. Its pool finds that out."""
    doubted = {run.id: pool for pool, run in found if isinstance(pool, Delegating) and not run.has_ended}
    for pool in {pool.name: pool for pool in doubted.values()}.values():
        pool.wake()

    def again(one: tuple[PoolClient, StoredRun]) -> tuple[PoolClient, StoredRun]:
        return (one[0], read_run(one[0], one[1].id, one[1].plan)) if one[1].id in doubted else one

    return in_parallel(again, found) if doubted else found


def retire(ended: Selection) -> None:
    """Remove ended runs' secrets and markers, as an agent would."""
    pool, paths, ids = ended.pool, layout.PoolPaths(ended.plans[0].pool), {plan.id for plan in ended.plans}
    if with_secrets := [plan.id for plan in ended.plans if plan.secret_names or is_stand_in(plan)]:
        pool.secrets.remove(with_secrets[0])  # alone, since a vault's client learns from its first call how to sign in
        in_parallel(pool.secrets.remove, with_secrets[1:])
    tickets = [ticket for ticket in layout.tickets(pool.share.names(paths.active)) if ticket.run in ids]
    if tickets and isinstance(pool, Delegating):
        pool.release([ticket.run for ticket in tickets])
    remove_paths(pool.share, [[paths.marker(ticket)] for ticket in tickets])
