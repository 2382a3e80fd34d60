"""The order of a pool's queue. Admission, growth and display all take it from here, through `ActiveRuns.survey`.

Any order must keep that of one sweep's runs: a follower reads only the first few that wait, and a cancel goes from the
last to the first.
"""

import functools
import hashlib
import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from gpuyard.plan.value import Plan, Shape
from gpuyard.runs.journal import StoredRun

_RANKS = {"high": 0, "normal": 1, "low": 2}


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
        limit = run.plan.search.parallel if run.plan.search else 0
        if limit and run.needs_nodes and not run.cancel:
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
    lanes: dict[tuple[int, str], deque[tuple[int, StoredRun]]] = {}
    for number, run in enumerate(runs):
        if run.is_placed:
            held[account_of(run.plan)] += len(run.unfinished) * (run.plan.shape.gpus or 1)
        elif run.needs_nodes:
            lane = _RANKS.get(run.plan.priority, _RANKS["normal"]), account_of(run.plan)
            lanes.setdefault(lane, deque()).append((number, run))
    # A person's runs keep their order, so those before a run that has its turn share it.
    turns = {lane: _last_with_turn(waiting) for lane, waiting in lanes.items()}

    def standing(lane: tuple[int, str]) -> tuple[int, bool, int, int, int]:
        (rank, account), number = lane, lanes[lane][0][0]
        return rank, number > turns[lane], held[account], last.get(account, 0), number

    serials = itertools.count(max(last.values(), default=0) + 1)
    while lanes:
        _, account = lane = min(lanes, key=standing)
        _, run = lanes[lane].popleft()
        if not lanes[lane]:
            del lanes[lane]
        if fits(shape := run.plan.shape):
            held[account] += shape.workers * (shape.gpus or 1)
            last[account] = next(serials)
        yield run


def _last_with_turn(waiting: Iterable[tuple[int, StoredRun]]) -> int:
    return max((number for number, run in waiting if run.step.has_turn), default=-1)
