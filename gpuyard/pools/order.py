"""The order of a pool's queue. Admission, growth and display all take it from here, through `ActiveRuns.survey`.

Any order must keep that of one sweep's runs: a follower reads only the first few that wait, and a cancel goes from the
last to the first.
"""

import functools
import hashlib
import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuyard.plan.value import Plan, Shape
from gpuyard.runs.journal import StoredRun

_RANKS = {"high": 0, "normal": 1, "low": 2}


class _Lane(NamedTuple):
    """Its runs keep their order."""

    rank: int
    lacks_turn: bool
    account: str


def account_of(plan: Plan) -> str:
    """Whose turn a run uses. A person has two accounts, so that runs without GPUs never cost a turn at the GPUs."""
    return f"{'gpu' if plan.shape.gpus else 'cpu'}-{_digest(plan.origin.submitted_by)}"


@functools.lru_cache(maxsize=256)
def _digest(person: str) -> str:
    return hashlib.sha256(person.encode(errors="replace")).hexdigest()[:16]


def with_throttles(runs: Sequence[StoredRun]) -> Iterator[StoredRun]:
    """The same runs, with a mark on each trial that its sweep's `parallel` leaves no room for."""
    taken = Counter(run.plan.sweep for run in runs if run.is_placed)
    for run in runs:
        if (limit := run.plan.parallel) and run.needs_nodes and not run.cancel:
            taken[run.plan.sweep] += 1
            yield replace(run, is_throttled=taken[run.plan.sweep] > limit)
        else:
            yield run


def in_line(
    runs: Sequence[StoredRun], served: Mapping[str, int], fits: Callable[[Shape], bool] = lambda _: True
) -> Iterator[StoredRun]:
    """Those of the runs that need nodes, in the order in which they get them. `runs` are in the order of submission.

    Higher priority comes first, and then a run that has been given its turn. After that comes the person who holds the
    fewest GPUs, counting those of runs further ahead, and of equals the one with the lowest number in `served`. A run
    that does not fit the pool as it is will be passed, so it counts against nobody.
    """
    held, last = Counter[str](), dict(served)
    lanes: dict[_Lane, deque[tuple[int, StoredRun]]] = {}
    for number, run in reversed(list(enumerate(runs))):
        account = account_of(run.plan)
        if run.is_placed:
            held[account] += len(run.unfinished) * (run.plan.shape.gpus or 1)
        elif run.needs_nodes:
            rank = _RANKS.get(run.plan.priority, _RANKS["normal"])
            # A run that is tried again stays ahead of its owner's later ones, also of one that has its turn.
            has_turn = run.step.has_turn or (run.step.placement > 0 and _Lane(rank, False, account) in lanes)
            lanes.setdefault(_Lane(rank, not has_turn, account), deque()).appendleft((number, run))

    def standing(lane: _Lane) -> tuple[int, bool, int, int, int]:
        return lane.rank, lane.lacks_turn, held[lane.account], last.get(lane.account, 0), lanes[lane][0][0]

    serials = itertools.count(max(last.values(), default=0) + 1)
    while lanes:
        lane = min(lanes, key=standing)
        _, run = lanes[lane].popleft()
        if not lanes[lane]:
            del lanes[lane]
        if fits(shape := run.plan.shape):
            held[lane.account] += shape.workers * (shape.gpus or 1)
            last[lane.account] = next(serials)
        yield run
