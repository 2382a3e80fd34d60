"""Asynchronous successive halving: which scores a trial records, and whether those of the others stop it.

A trial's rungs are at 1, 3, 9... times the first step at which it reported the metric. It is judged only by its latest
score. So whoever is best at the highest step that has a score is never stopped, whatever the order of events.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import field
from typing import NamedTuple

from gpuyard import wording
from gpuyard.frozen import frozen
from gpuyard.plan.value import Search
from gpuyard.runs.journal import Metrics

FACTOR = 3  # each rung is this many times as far as the last, and about one of this many trials goes on from it

_FIRST_SHARE = 0.01  # of `total_steps`. Before that, a score says more about the initial weights than the settings
_WINDOW = 2  # a score is judged again until its trial has come this many times as far
_ROUNDING = 1 - 1e-9  # 3 * 0.1 is above 0.3
_END = "end"


class Reading(NamedTuple):
    step: float
    value: float | None  # None: NaN or infinite


@frozen
class Clock:
    """Where one source of rows stands."""

    step: float | None = None
    epoch: float | None = None
    total_steps: float | None = None

    def read(self, rows: Iterable[Metrics], metric: str) -> tuple["Clock", list[Reading]]:
        """The clock after these rows, and their values of the metric that have a positive step."""
        step, epoch, total_steps, readings = self.step, self.epoch, self.total_steps, []
        for row in rows:
            step, epoch = row.get("step", step), row.get("epoch", epoch)
            total_steps = row.get("total_steps", total_steps)
            if metric in row and (at := epoch if step is None else step) is not None and at > 0:
                readings.append(Reading(at, row[metric]))
        return Clock(step, epoch, total_steps), readings


@frozen
class Climb:
    """One trial's way up its rungs."""

    scores: tuple[Reading, ...] = ()  # in the order of their steps
    step: float = 0  # of this attempt's last report
    has_gone_back: bool = False  # as when steps count from 0 in each epoch. Then they say nothing of its progress

    def after(self, readings: Sequence[Reading]) -> "Climb":
        if not readings:
            return self
        climb = self
        if not self.step:  # a new attempt scores again what it trains again
            climb = Climb(tuple(score for score in self.scores if score.step < readings[0].step))
        rung = climb._next_rung()
        for reading in readings:
            if reading.step >= rung:
                climb = Climb((*climb.scores, reading))
                rung = climb._next_rung()
        steps = [self.step, *(reading.step for reading in readings)]
        return Climb(climb.scores, steps[-1], self.has_gone_back or steps != sorted(steps))

    @property
    def is_near_a_rung(self) -> bool:
        """Trials that run side by side pass a rung in no fixed order, so the first must look again."""
        return bool(self.scores) and 0 < self.step <= _WINDOW * self.scores[-1].step

    def _next_rung(self) -> float:
        if not self.scores:
            return 0
        rung = self.scores[0].step * _ROUNDING
        while rung <= self.scores[-1].step:
            rung *= FACTOR
        return rung


def score_name(trial: str, score: Reading) -> str:
    return f"{trial}_{score.step!r}_{math.nan if score.value is None else score.value!r}"


def end_name(trial: str, step: float) -> str:
    """Says that a trial has ended by itself, with its last report at this step."""
    return f"{trial}_{step!r}_{_END}"


@frozen
class Board:
    """What the names in a sweep's folder of scores say."""

    losses: dict[float, dict[str, float]] = field(default_factory=dict)  # by step and trial. Low is good
    ends: frozenset[float] = frozenset()
    sign: int = 1  # a value times this is its loss

    @classmethod
    def of(cls, names: Iterable[str], search: Search) -> "Board":
        """If two attempts of a trial have scored at one step, the better one counts."""
        losses: dict[float, dict[str, float]] = {}
        ends, sign = set(), 1 if search.lowest else -1
        for name in names:
            try:
                trial, at, text = name.split("_")
                step, value = float(at), None if text == _END else float(text)
            except ValueError:  # such as .DS_Store
                continue
            if not 0 < step < math.inf:
                continue
            if value is None:
                ends.add(step)
            else:
                here = losses.setdefault(step, {})
                here[trial] = min(here.get(trial, math.inf), sign * value if math.isfinite(value) else math.inf)
        return cls(losses, frozenset(ends), sign)

    def scores_of(self, trial: str) -> tuple[Reading, ...]:
        own = sorted((step, here[trial]) for step, here in self.losses.items() if trial in here)
        return tuple(Reading(step, self.sign * loss if loss < math.inf else None) for step, loss in own)

    def is_last(self, step: float) -> bool:
        """One trial that gave up early does not shelter all that get further, once another has ended later."""
        return step in self.ends or step >= max(self.ends, default=math.inf)


def first_step(search: Search, total_steps: float | None) -> float:
    """No score before this one stops a trial."""
    return max(search.min_step, _FIRST_SHARE * (total_steps or 0))


def reason_to_prune(board: Board, trial: str, search: Search, step: float, total_steps: float | None) -> str | None:
    """`step` is that of the trial's last report. It may count from 0, and be below an earlier attempt's."""
    if not (scores := board.scores_of(trial)) or board.is_last(step) or (total_steps and step >= total_steps - 1):
        return None
    score = scores[-1]
    if not first_step(search, total_steps) <= score.step <= step:
        return None
    losses = board.losses[score.step]
    better = sum(loss < losses[trial] for loss in losses.values())
    if better <= (0 if score.value is None else len(losses) // FACTOR):
        return None
    had = f"no finite {search.metric}" if score.value is None else f"{search.metric} {wording.metric(score.value)}"
    return f"It had {had} at step {wording.metric(score.step)}, where {better:,} of {len(losses):,} trials did better."


def is_out_of_step(board: Board, trial: str, first: float) -> bool:
    """From step `first` on, it and at least two others have scores, but none of theirs is at a step of its own."""
    rungs = [here for step, here in board.losses.items() if step >= first]
    own = [here for here in rungs if trial in here]
    return bool(own) and all(len(here) == 1 for here in own) and len({one for here in rungs for one in here}) > 2
