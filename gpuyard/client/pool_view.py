"""A pool's nodes and queue, as one client sees them."""

import time
from collections.abc import Sequence
from dataclasses import replace

from gpuyard import wording
from gpuyard.pools.active import LOOK_AHEAD, ActiveRuns
from gpuyard.pools.heartbeats import Node, NodeWatch
from gpuyard.pools.places import PlaceInLine, places_in
from gpuyard.pools.queue import Wait, admit
from gpuyard.pools.worker_beats import WorkerBeats
from gpuyard.providers.base import Delegating, PoolClient
from gpuyard.runs.dependencies import Dependencies
from gpuyard.runs.journal import StoredRun
from gpuyard.runs.state import RunState, describe


class PoolView:
    def __init__(self, pool: PoolClient) -> None:
        self._delegating = pool if isinstance(pool, Delegating) else None
        self._workers = WorkerBeats(pool.share, pool.name, time.monotonic)
        self._by_run: dict[str, dict[str, Node]] = {}
        self._nodes = NodeWatch(pool.share, pool.name, time.monotonic)
        self._active = ActiveRuns(pool.share, pool.name, time.monotonic)
        self._waits: dict[str, str] = {}
        self._places: dict[str, PlaceInLine] = {}
        self.dependencies = Dependencies(pool.share, time.monotonic)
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
        self.dependencies.look(runs)
        if self._delegating:
            return
        queued = {run.id: run for run in runs if self.dependencies.informed(run).needs_nodes}
        self._waits, self._places = dict.fromkeys(queued, "its turn"), {}
        if not queued or sum(run.is_placed for run in runs) > LOOK_AHEAD:  # a large sweep waits for its own runs
            return
        survey = self._active.survey()
        self._places = dict(places_in(survey.line, queued))
        # This only explains a wait, so a heartbeat may be believed without having been seen to change.
        believed = {name: Node(node.beat, node.silent_s) for name, node in self.nodes.items()}
        answers = {run.id: answer for run, answer in admit([watched.run for watched in survey.runs], believed)}
        for run in queued.values():
            self._waits[run.id] = _reason(run, self._places.get(run.id), answers.get(run.id))

    def nodes_of(self, run: StoredRun) -> dict[str, Node]:
        return self._by_run.get(run.id, {}) if self._delegating else self.nodes

    def describe(self, run: StoredRun) -> RunState:
        run = self.dependencies.informed(run)
        if not self._delegating or run.has_ended:
            state, place = describe(run, self.nodes, self._waits.get(run.id, "")), self._places.get(run.id)
            return replace(state, place_in_line=place.number) if place and run.needs_nodes else state
        standing = self._delegating.standing(run.id)
        state = describe(run, self.nodes_of(run), standing.waits_for)
        job = state.slurm_job if run.is_placed else standing.job or None
        return replace(state, slurm_job=job, warnings=[*state.warnings, *filter(None, [standing.warning])])


def _reason(run: StoredRun, place: PlaceInLine | None, answer: list[str] | Wait | None) -> str:
    """To follow "Waiting for". Empty if it is about to start."""
    if place is None:
        limit = run.plan.parallel
        return f"a trial to end, since its search runs {wording.count(limit, 'trial')} at a time" if limit else ""
    if isinstance(answer, list):
        return ""
    if place.number == 1:
        return f"{answer.reason}. It is first in line" if answer else "its turn"
    where = f"number {place.number:,} in line, behind {place.ahead}"
    return f"{answer.reason}. It is {where}" if answer and answer.kind != "turn" else f"its turn: it is {where}"
