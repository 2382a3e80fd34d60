"""`stop_early` on a node: rank 0 puts its trial's scores on the share, and reads those of the others.

Only `watch` touches the share, and nothing waits long for it. While the share fails, the trial goes on.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence

from gpuyard.runs import halving
from gpuyard.runs.halving import Board, Climb, Clock, Reading
from gpuyard.runs.journal import Exit, Metrics
from gpuyard.share.layout import SweepPaths
from gpuyard.share.protocol import Share
from gpuyard.worker.folder import Assignment

_PAUSE_S, _BILLED_PAUSE_S = 0.5, 15.0  # the least between two looks at one rung. Azure bills each
_LAST_SCORES_S = 5.0  # how long a trial that has ended waits for them to be written
_MAX_EARLY = 100_000


class Pruner:
    def __init__(self, assignment: Assignment, share: Share, on_verdict: Callable[[], None]) -> None:
        plan = assignment.plan
        assert plan.search
        assert plan.sweep
        self._search = plan.search
        self._trial = plan.id.rpartition("-")[2]
        self._folder = SweepPaths(plan.sweep).scores
        self._share = share
        self._on_verdict = on_verdict
        self._pause_s = _BILLED_PAUSE_S if assignment.config.azure else _PAUSE_S
        self._taking = threading.Lock()
        self._clocks: dict[str, Clock] = {}  # by source
        self._total_steps: float | None = None
        self._climb = Climb()
        # A later attempt holds its reports back until it has read the rungs of the earlier ones.
        self._early: list[Reading] | None = [] if assignment.attempt > 1 else None
        self._has_metric = self._has_step = False
        self._news, self._has_ended, self._is_done = threading.Event(), threading.Event(), threading.Event()
        self._written: set[str] = set()
        self._board = Board()
        self._judged = Climb()
        self._rung_at = self._due_at = 0.0
        self._ending = ""  # the reason of the worker's exit
        self._error: OSError | None = None
        self.verdict: Exit | None = None

    def take(self, source: str, rows: Sequence[Metrics]) -> None:
        """Any thread may call this."""
        with self._taking:
            clock, reports = self._clocks.get(source, Clock()).read(rows, self._search.metric)
            self._clocks[source] = clock
            if clock.step is not None:  # or it counts in epochs
                self._total_steps = clock.total_steps or self._total_steps
            self._has_metric = self._has_metric or any(self._search.metric in row for row in rows)
            self._has_step = self._has_step or bool(reports)
            if self._early is None:
                self._climb = self._climb.after(reports)
            elif len(self._early) < _MAX_EARLY:
                self._early += reports
        if reports:
            self._news.set()

    def watch(self) -> None:
        while not self._ending:
            try:
                self._look()
                self._error = None
            except OSError as error:
                self._error = error
                self._has_ended.wait(self._pause_s)
            self._news.wait(self._pause_s)
            self._news.clear()
        with contextlib.suppress(OSError):
            self._record_the_end()
        self._is_done.set()

    def finish(self, reason: str) -> list[str]:
        """Call it when all rows have been taken. Returns the warnings."""
        self._ending = reason
        self._has_ended.set()
        self._news.set()
        if reason != "pruned":
            self._is_done.wait(_LAST_SCORES_S)
        return self._warnings() if reason == "succeeded" else []

    def _warnings(self) -> list[str]:
        metric, start = self._search.metric, "`stop_early` could not judge it"
        if not self._has_metric:
            return [
                f"{start}: it never reported `{metric}`. Set `search.metric` to a metric that it reports, "
                "to TensorBoard, to $GPUYARD_METRICS or by a pattern in `metrics`."
            ]
        if not self._has_step:
            return [
                f"{start}: it reported `{metric}` with no `step` or `epoch` above 0. Report one of those beside it "
                "as it trains, or add a pattern for one to `metrics`."
            ]
        if self._error:
            return [f"{start}: the sweep's scores on the share were out of reach. {self._error}"]
        if self._climb.has_gone_back:
            return [f"{start} once its `step` had gone back. Report a `step` that keeps rising, or only the `epoch`."]
        first = halving.first_step(self._search, self._total_steps)
        if self._climb.scores and self._climb.scores[-1].step < first:
            return [
                f"{start}: it reached no rung from step {first:g} on. "
                "Lower `search.min_step`, or report `total_steps` in the same unit as `step`."
            ]
        if halving.is_out_of_step(self._board, self._trial, first):
            return [
                f"{start}: no other trial had reported `{metric}` at the same steps. "
                "Have all report it at the same steps, such as the number of the epoch."
            ]
        return []

    def _look(self) -> None:
        self._resume()
        climb, now = self._climb, time.monotonic()
        if self.verdict or climb == self._judged or climb.has_gone_back:
            return
        if climb.scores != self._judged.scores:
            self._rung_at = now
        elif now < self._due_at or not climb.is_near_a_rung:
            return
        self._record(climb)
        if climb.step >= halving.first_step(self._search, self._total_steps):
            self._judge(climb)
        self._judged = climb
        self._due_at = now + max(self._pause_s, (now - self._rung_at) / 10)

    def _resume(self) -> None:
        if self._early is not None:
            earlier = Board.of(self._share.names(self._folder), self._search).scores_of(self._trial)
            self._written.update(halving.score_name(self._trial, score) for score in earlier)
            with self._taking:
                self._judged = Climb(earlier)
                self._climb, self._early = self._judged.after(self._early), None

    def _record(self, climb: Climb, *more: str) -> None:
        for name in [*(halving.score_name(self._trial, score) for score in climb.scores), *more]:
            if name not in self._written:
                self._share.write({f"{self._folder}/{name}": b""})
                self._written.add(name)

    def _judge(self, climb: Climb) -> None:
        self._board = Board.of([*self._share.names(self._folder), *self._written], self._search)
        now = self._climb  # a slow share may have let it get further
        if now.scores != climb.scores or now.has_gone_back:
            return
        if reason := halving.reason_to_prune(self._board, self._trial, self._search, now.step, self._total_steps):
            self.verdict = Exit("pruned", reason)
            self._on_verdict()

    def _record_the_end(self) -> None:
        """What a pruned trial reached while it was being stopped must stop no other, or none might finish."""
        if self._ending != "pruned":
            self._resume()
            has_finished = self._ending == "succeeded" and self._climb.step
            self._record(self._climb, *([halving.end_name(self._trial, self._climb.step)] if has_finished else []))
