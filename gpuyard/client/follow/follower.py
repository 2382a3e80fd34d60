"""Follow runs until they end. The client is only a witness: it can leave and come back at any time."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from gpuyard.client.follow.logs import LogTail, advance_all
from gpuyard.client.follow.pace import Chore, Pace
from gpuyard.client.follow.presence import Presence
from gpuyard.client.follow.runs import FollowedRuns
from gpuyard.client.follow.tending import Tending
from gpuyard.client.listener import Listener
from gpuyard.client.pool_view import PoolView
from gpuyard.client.stack import Selection
from gpuyard.client.states import retire
from gpuyard.pools.markers import move_markers
from gpuyard.pools.run_watch import RunWatch
from gpuyard.pools.settings import Settings, read_settings
from gpuyard.providers.base import Delegating
from gpuyard.runs.journal import Step, StoredRun
from gpuyard.runs.state import RunState
from gpuyard.runs.transitions import Watched, next_step

TEND_S = 10.0
_VIEW_S = 1.0
_SLOWEST_S = 60.0  # the longest rest of a chore, however many calls it takes
_DEFER_S = 3.0  # agents know more, so a step is left to them for this long
_DEFER_TO_JOB_S = 30.0  # another scheduler's job may first have to ask that scheduler what has happened


class Follower:
    def __init__(
        self,
        selection: Selection,
        listener: Listener,
        tail: Callable[[], LogTail] | None = None,
        watches: dict[str, RunWatch] | None = None,
        grows: bool = True,
    ) -> None:
        """`watches` are those of a caller that has read the runs already. `grows`: add the nodes that they need."""
        self._selection, share = selection, selection.pool.share
        self._listener = listener
        self._pools = Tending(selection, listener, grows)
        self._pace = Pace(share)
        self._runs = FollowedRuns(selection, self._pace, watches)
        self._views = {pool.name: PoolView(pool) for pool in selection.pools}
        self._presence = Presence(share, listener)
        self._tails = {plan.id: tail() for plan in selection.plans} if tail else {}
        self._tending = Chore(share, TEND_S, _SLOWEST_S)
        self._nodes, self._queue = Chore(share, _VIEW_S, _SLOWEST_S), Chore(share, _VIEW_S, _SLOWEST_S)
        self._due: dict[str, float] = {}  # since when each run has had a step to take
        self._outline: object = None
        self._has_tended = False

    def follow(self, timeout_s: float | None = None) -> list[RunState]:
        """The runs' states when all have ended, or when the time is up."""
        deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        while True:
            self._pace.begin_look()
            looked = self._runs.look(also=self._due)
            if active := self._runs.active:
                with self._pace.aside():
                    self._do_chores(active)
            states = [self._describe(watched.run) for watched in self._runs.last.values()]
            # What has just begun is announced before its log, and what has ended after its log.
            self._advance_tails([one.run for one in looked if one.run.has_ended])
            nodes = {name: node for view in self._views.values() for name, node in view.nodes.items()}
            self._listener.states(states, nodes)
            is_behind = self._advance_tails([one.run for one in looked if not one.run.has_ended])
            if not active or time.monotonic() >= deadline:
                return states
            self._step_in(looked)
            time.sleep(0.01 if is_behind else max(0.0, min(self._pace.pause_s(), deadline - time.monotonic())))

    def _do_chores(self, active: Sequence[StoredRun]) -> None:
        if self._tending.is_due and (not self._has_tended or self._presence.check(active[0].id)):
            with self._tending.doing():
                self._tend(active)
        if (outline := (active[0].id, active[0].step.number, active[0].all_ready)) != self._outline:
            self._outline = outline
            self._nodes.hurry()
        if self._nodes.is_due:
            with self._nodes.doing():
                doubts = [view.look_at_nodes(runs) for view, runs in self._by_view(active).items()]
            if any(doubts):  # a node's silence can be timed only by looks that are close together
                self._nodes.hurry()
        if self._queue.is_due:
            with self._queue.doing():
                for view, runs in self._by_view(active).items():
                    view.look_at_queue(runs)

    def _view_of(self, run: StoredRun) -> PoolView:
        return self._views[self._selection.pool_of(run).name]

    def _by_view(self, runs: Sequence[StoredRun]) -> dict[PoolView, list[StoredRun]]:
        found: dict[PoolView, list[StoredRun]] = {}
        for run in runs:
            found.setdefault(self._view_of(run), []).append(run)
        return found

    def _advance_tails(self, runs: list[StoredRun]) -> bool:
        """True if there is more to read."""
        tails = [(self._tails[run.id], run) for run in runs if run.id in self._tails]
        for run_id in advance_all(tails):
            self._pace.note_news(run_id)
        return any(tail.is_behind for tail, _ in tails)

    def _describe(self, run: StoredRun) -> RunState:
        state, note = self._view_of(run).describe(run), self._pools.notes.get(run.plan.pool)
        return replace(state, message=f"{state.message} {note}") if note and state.state == "queued" else state

    def _tend(self, active: Sequence[StoredRun]) -> None:
        for view, runs in self._by_view(active).items():
            view.dependencies.look(runs)
        awaits = any(self._view_of(run).dependencies.informed(run).awaited for run in active)
        self._pools.tend(awaits, must_answer=() if self._has_tended else {run.plan.pool for run in active})
        if not self._has_tended:  # the agents that it has just started have no heartbeat yet
            self._nodes.put_off()
            self._queue.put_off()
            self._pace.note_news()
        self._has_tended = True

    def _defer_s(self, run: StoredRun) -> float:
        return _DEFER_TO_JOB_S if run.is_placed and isinstance(self._selection.pool, Delegating) else _DEFER_S

    def _step_in(self, looked: Sequence[Watched]) -> None:
        """Take steps that are overdue, as when every node has gone and nobody else is left to take them."""
        now = time.monotonic()
        steps = {run: step for run, one in self._runs.last.items() if (step := self._next_step(one))}
        self._due = {run: self._due.get(run, now) for run in steps}
        for run in (one.run for one in looked if now - self._due.get(one.run.id, now) >= self._defer_s(one.run)):
            del self._due[run.id]
            pool, step = self._selection.pool_of(run), steps[run.id]
            if run.unfinished and not (read_settings(pool.share, pool.name) or Settings()).has_peers:
                continue  # a lone host never fences its workers, so its agent's silence says nothing about them
            has_moved = step.moves != run.step.moves
            if has_moved and isinstance(pool, Delegating):
                continue  # whoever moves it must also give it a job in its next pool
            is_taken = self._presence.check(run.id) and self._runs.reader(run.id).append(run, step)
            if is_taken and step.phase == "ended":
                retire(self._selection.only(run))
            elif is_taken and has_moved:
                move_markers(pool.share, pool.name, [run.id], step.moves[-1].to)

    def _next_step(self, watched: Watched) -> Step | None:
        view = self._view_of(watched.run)
        if watched.run.plan.parallel:  # only the scheduler knows since when there has been room for it
            watched = replace(watched, waited_s=0)
        return next_step(view.dependencies.timed(watched), view.nodes_of(watched.run))
