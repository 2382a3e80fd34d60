"""Keep a pool at the size that its queue needs: remove failed nodes, add new ones, and end runs that cannot be served.

It keeps no state that matters between processes, so any number of clients may do this at once.
"""

import contextlib
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from gpuyard.frozen import frozen
from gpuyard.plan.placement import Resources
from gpuyard.plan.value import Shape
from gpuyard.pools.active import LOOK_AHEAD, ActiveRuns, Survey
from gpuyard.pools.demand import failures_allowed, free_and_waiting, nodes_to_add, unserved
from gpuyard.pools.settings import Settings, read_settings
from gpuyard.providers.azure.config import PoolConfig
from gpuyard.providers.azure.failures import Forbidden
from gpuyard.providers.azure.scaling import obstacles
from gpuyard.providers.azure.scaling.failed_nodes import FailedNodes
from gpuyard.providers.azure.scaling.node_states import NodeStates, PoolNode, tally
from gpuyard.providers.azure.scaling.obstacles import Obstacle
from gpuyard.providers.azure.scaling.scale_set import ChangedMeanwhile, ScaleSet
from gpuyard.providers.azure.scaling.values import Capacity, Complaint
from gpuyard.providers.base import Warn
from gpuyard.providers.status import PoolStatus
from gpuyard.runs.journal import Step, StoredRun
from gpuyard.runs.transitions import Watched, next_step, without_nodes
from gpuyard.share.protocol import Share
from gpuyard.share.secrets import SecretStore

PAUSE_S = 300.0  # after Azure has refused, before it is asked again
_REPEAT_S = 60.0  # before a capacity that Azure has not filled is asked for again
_RACES = 4


@frozen
class _Look:
    runs: list[StoredRun]
    members: list[PoolNode]
    queue: list[Shape]
    free: list[Resources]  # of each node that serves, or is on its way
    unlisted: int
    headroom: int  # up to `max`


class Autoscaler:
    def __init__(
        self, pool: PoolConfig, scale_set: ScaleSet, share: Share, secrets: Callable[[], SecretStore], warn: Warn
    ) -> None:
        """`secrets` is called only when a run is ended, since the vault's SDK is slow to import."""
        self._pool = pool
        self._set = scale_set
        self._share = share
        self._secrets = secrets
        self._active = ActiveRuns(share, pool.name, time.monotonic)
        self._survey = Survey()
        self._moved: list[str] = []
        self._node_states = NodeStates(share, scale_set, pool.name, pool.size.gpus)
        self._failed_nodes = FailedNodes(pool, scale_set, share, self._node_states, warn)
        self._refusal: Obstacle | None = None
        self._paused_until = 0.0
        self._has_grown = self._is_on_sale = False

    def members(self) -> list[PoolNode]:
        return self._node_states.members(self._node_states.records(self.dismissed()), self._runs())

    def status(self, target: int, removed: list[str]) -> PoolStatus:
        return PoolStatus(self._pool.name, target, tally(self.members()), removed=removed)

    def is_queue_served(self) -> bool:
        """At the last look every run that could use nodes had them, so Azure need not be asked."""
        return not any(one.run.may_need_nodes for one in self._survey.runs)

    def clear_queue(self) -> list[str]:
        """Hand on moved runs and end those whose `after` cannot be met, as a node would. Returns the ended ones."""
        ended: list[str] = []
        while True:
            steps = [(run, step) for run in self._runs() if run.awaited and (step := next_step(Watched(run), {}))]
            for run_id in self._survey.moved:
                self._active.retire(run_id, self._secrets())
            if not steps:
                return ended
            ended += [run.id for run, step in steps if self._take(run, step)]

    def tend(self, floor: int = 0, has_new_runs: bool = False) -> PoolStatus:
        """`floor` is the least number of nodes to have, whatever the queue."""
        self._moved = []
        floor, dismissed = max(floor, self._pool.spec.min), self.dismissed()
        runs, records = self._runs(), self._node_states.records(dismissed)
        members = self._node_states.members(records, runs)
        earlier_refusal = self._hear_of_refusals(members)
        removed = self._failed_nodes.clear(members, records, runs)
        look = self._look(runs, _as_leaving(members, removed))
        if earlier_refusal and not has_new_runs:  # else a scheduled `reconcile` would only ever ask again
            self._turn_away(look, earlier_refusal, only_with_fallback=True)
            look = self._look(self._runs(), look.members)
        target, added, obstacle = len(look.free) + self._wanted(look, floor), 0, None
        if target > len(look.free):
            obstacle = self._standing_obstacle(look)
            if obstacle is None and time.monotonic() >= self._paused_until:
                look, added, obstacle = self._grow(look, floor, removed, dismissed)
        elif not removed and not any(member.is_coming for member in members):
            self._failed_nodes.reset_count()
        ended, released = self._give_up(look, obstacle) if obstacle else ([], [])
        problem = (obstacle.message, obstacle.next_step) if obstacle else ("", "")
        nodes = tally(_as_leaving(look.members, released), look.unlisted)
        target = max(target, len(look.free))  # another client may have come between
        return PoolStatus(self._pool.name, target, nodes, added, removed + released, ended, *problem, self._moved)

    def _take(self, run: StoredRun, step: Step) -> bool:
        """A step by which it leaves this pool."""
        if is_taken := self._active.reader(run.id).append(run, step):
            self._active.retire(run.id, self._secrets())
            self._moved += [run.id] if step.phase == "queued" else []
        return is_taken

    def dismissed(self) -> list[str]:
        return (read_settings(self._share, self._pool.name) or Settings()).dismissed

    def _runs(self, also: Collection[str] = ()) -> list[StoredRun]:
        self._survey = self._active.survey(also)
        return [watched.run for watched in self._survey.runs if not watched.run.has_ended]

    def _whole_queue(self, runs: Sequence[StoredRun]) -> list[StoredRun]:
        """With the runs that were too far back for the last look to read."""
        return [*(run for run in runs if run.is_placed), *self._survey.line]

    def _look(self, runs: list[StoredRun], members: list[PoolNode], unlisted: int = 0) -> _Look:
        names = [member.name for member in members if member.serves] + [f"?{number}" for number in range(unlisted)]
        draining = {member.name for member in members if member.is_draining}
        serving = [replace(self._pool.resources, node=name) for name in names]
        free, queue = free_and_waiting(self._whole_queue(runs), serving, draining)
        headroom = max(0, self._pool.spec.max - len(free) - len(draining))
        return _Look(runs, members, queue, free, unlisted, headroom)

    def _wanted(self, look: _Look, floor: int, at_most: int | None = None) -> int:
        at_most = look.headroom if at_most is None else min(at_most, look.headroom)
        for_queue = nodes_to_add(look.free, look.queue, self._pool.resources, at_most)
        return max(for_queue, min(floor - len(look.free), at_most))

    def _hear_of_refusals(self, members: Sequence[PoolNode]) -> Obstacle | None:
        """Returns a refusal of another client's request. It may be hours old, so it is worth asking again."""
        complaints = [
            one.instance.complaint or Complaint("", one.detail) for one in members if one.cause == "allocation"
        ]
        complaints += self._set.late_complaints()
        if complaints and not self._has_grown:
            return obstacles.of_complaints(self._pool.stack, self._pool.name, complaints)
        if complaints:
            self._refused(complaints)
        return None

    def _refused(self, complaints: Sequence[Complaint]) -> Obstacle:
        self._refusal = obstacles.of_complaints(self._pool.stack, self._pool.name, complaints)
        self._paused_until = time.monotonic() + PAUSE_S
        return self._refusal

    def _standing_obstacle(self, look: _Look) -> Obstacle | None:
        if len(failures := self._failed_nodes.failures()) >= failures_allowed(look.queue, self._pool.resources):
            return obstacles.of_failures(failures)
        if time.monotonic() >= self._paused_until:
            self._refusal = None
        return self._refusal

    def _grow(
        self, look: _Look, floor: int, removed: list[str], dismissed: Sequence[str]
    ) -> tuple[_Look, int, Obstacle | None]:
        for _ in range(_RACES):
            # The capacity first: whatever changes after that changes its tag too, and fails the update.
            capacity, runs = self._set.capacity(), self._runs()
            members = _as_leaving(self._node_states.members(self._node_states.records(dismissed), runs), removed)
            unfilled = max(0, capacity.target - len(members))
            look = self._look(runs, members, unfilled if capacity.is_changing else 0)
            if not self._wanted(look, floor):
                return look, 0, None
            count, obstacle = self._preflight(look, floor)
            if not count:
                return look, 0, obstacle
            with contextlib.suppress(ChangedMeanwhile):
                if complaints := self._ask_for(capacity, count - (unfilled - look.unlisted)):
                    return look, 0, self._refused(complaints)
                return self._look(runs, members, look.unlisted + count), count, obstacle
        return look, 0, obstacles.CONTENDED

    def _ask_for(self, capacity: Capacity, more: int) -> list[Complaint]:
        """An eviction can leave a capacity unfilled. Asking for the same again has Azure fill it."""
        complaints = self._set.grow(capacity, capacity.target + max(0, more))
        self._has_grown = True
        if more <= 0:
            self._paused_until = time.monotonic() + _REPEAT_S
        return complaints

    def _preflight(self, look: _Look, floor: int) -> tuple[int, Obstacle | None]:
        """How many nodes to ask for. Whoever may not read the subscription gets the same answers later, from Azure."""
        stack, name, wanted = self._pool.stack, self._pool.name, self._wanted(look, floor)
        with contextlib.suppress(Forbidden):
            if not self._is_on_sale and (obstacle := obstacles.of_sale(stack, name, self._set.sale())):
                return 0, obstacle
            self._is_on_sale = True
            for quota in obstacles.quotas_of(stack, name, self._set.quotas())[:1]:
                if (within := obstacles.nodes_within(stack, name, quota)) < wanted:
                    obstacle = obstacles.of_quota(stack, name, quota, wanted)
                    is_being_freed = obstacle.may_pass and any(member.state == "leaving" for member in look.members)
                    return self._wanted(look, floor, within), replace(obstacle, is_brief=is_being_freed)
        return wanted, None

    def _give_up(self, look: _Look, obstacle: Obstacle) -> tuple[list[str], list[str]]:
        """End or move the runs that the pool cannot serve, and let go of nodes that were coming only for those."""
        if obstacle.is_brief:
            return [], []
        had_unserved = bool(unserved(look.runs, look.free, self._pool.resources))
        ended, runs = self._turn_away(look, obstacle)
        waiting = sum(run.needs_nodes for run in runs)
        if not had_unserved or waiting > len(unserved(runs, look.free, self._pool.resources)):  # some can use them
            return ended, []
        coming = [member for member in look.members if member.is_coming]
        spare = coming[: max(0, len(look.free) - self._pool.spec.min)]
        self._set.delete([member.instance for member in spare])
        return ended, [member.name for member in spare]

    def _turn_away(
        self, look: _Look, obstacle: Obstacle, only_with_fallback: bool = False
    ) -> tuple[list[str], list[StoredRun]]:
        """The runs that it has ended, and those that are left."""
        why = obstacle.message, obstacle.evidence, obstacle.next_step, obstacle.may_pass
        ended, runs = list[str](), look.runs
        while True:
            refused = unserved(self._whole_queue(runs), look.free, self._pool.resources)
            ids = [
                run.id for run in refused if (run.plan.fallbacks or not only_with_fallback) and without_nodes(run, *why)
            ]
            if not (batch := ids[:LOOK_AHEAD]):
                return ended, runs
            steps = [(run, step) for run in self._runs(batch) if run.id in batch and (step := without_nodes(run, *why))]
            if not steps:
                return ended, runs
            ended += [run.id for run, step in steps if self._take(run, step) and step.phase == "ended"]
            runs = self._runs()


def _as_leaving(members: Sequence[PoolNode], names: Sequence[str]) -> list[PoolNode]:
    return [PoolNode(member.instance, "leaving") if member.name in names else member for member in members]
