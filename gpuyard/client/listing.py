"""Search a stack's runs by who submitted them, their name and their state."""

import itertools
import typing
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import field, replace
from fnmatch import fnmatchcase

from gpuyard.client.batches import batches
from gpuyard.client.caller import caller_name
from gpuyard.client.history import active_ids, growing_batches, one_of_each_submission
from gpuyard.client.stack import Selection, StackClient
from gpuyard.client.states import states_of
from gpuyard.errors import Refused
from gpuyard.frozen import frozen
from gpuyard.plan.value import Plan
from gpuyard.runs.state import RunState, State, shown_state
from gpuyard.share import layout
from gpuyard.share.layout import submission_of
from gpuyard.spec.problems import suggest

READ_WHOLE = 100  # trials. Of a larger sweep only those are read that may be running

_ACTIVE = ("running", "starting", "queued")
_PRECEDENCE = (*_ACTIVE, "ended", "failed", "cancelled", "succeeded", "pruned")
_MOST_AT_ONCE = 128


@frozen
class RunFilter:
    """A run must meet all that is set."""

    submitter: str | None = None  # exactly as it is recorded
    user: str | None = None  # as a person types it
    name: str | None = None
    states: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls,
        mine: bool = False,
        user: str | None = None,
        state: str | Iterable[str] | None = None,
        name: str | None = None,
    ) -> "RunFilter":
        typed = [state] if isinstance(state, str) else state or ()
        states = frozenset(word.strip().lower() for words in typed for word in words.split(","))
        for unknown in sorted(states.difference(typing.get_args(State))):
            raise Refused(f"There is no state `{unknown}`.", next_step=suggest(unknown, typing.get_args(State)))
        return cls(caller_name() if mine else None, user, name, states)

    def admits(self, plan: Plan) -> bool:
        """All but the state. It is the same for every run of a sweep."""
        by = plan.origin.submitted_by
        return (
            self.submitter in (None, by)
            and (self.user is None or _matches(self.user, by) or _matches(self.user, by.partition("@")[0]))
            and (self.name is None or _matches(self.name, plan.name))
        )

    @property
    def wants_only_active(self) -> bool:
        return bool(self.states) and self.states.issubset(_ACTIVE)


def _matches(pattern: str, text: str) -> bool:
    pattern, text = pattern.strip().casefold(), text.casefold()
    return pattern == text or fnmatchcase(text, pattern)


@frozen
class Submitted:
    """A run, or those runs of a sweep that a filter let through."""

    plan: Plan  # of any one of them
    states: list[RunState]
    unread: Counter[str] = field(default_factory=Counter)  # a large sweep's other runs: `queued` or `ended`

    @property
    def id(self) -> str:
        return self.plan.sweep or self.plan.id

    @property
    def tally(self) -> dict[str, int]:
        """How many are in each state. The first is the one that stands for them all."""
        counts = Counter(map(shown_state, self.states)) + self.unread
        return {state: counts[state] for state in _PRECEDENCE if counts[state]}

    @property
    def state(self) -> str:
        return next(iter(self.tally))


def find_runs(client: StackClient, wanted: RunFilter, limit: int | None) -> list[RunState]:
    """Newest first, and each trial of a sweep by itself."""
    expected, refused = limit or _MOST_AT_ONCE, set[str]()

    def admitted() -> Iterator[Selection]:
        for one in client.history(lambda run: submission_of(run) not in refused, expected, wanted.wants_only_active):
            if wanted.admits(one.plans[0]):
                yield one
            else:
                refused.add(submission_of(one.id))

    states = (state for batch in growing_batches(admitted(), expected, _MOST_AT_ONCE) for state in states_of(batch))
    found = (state for state in states if not wanted.states or state.state in wanted.states)
    return list(itertools.islice(found, limit))


def find_submissions(
    client: StackClient, wanted: RunFilter, limit: int | None, active_first: bool = False
) -> list[Submitted]:
    """Newest first, and a sweep as one. With `active_first`, what runs comes first, however old it is."""
    reader, expected = _SubmissionReader(wanted), limit or _MOST_AT_ONCE

    def candidates(only_active: bool) -> Iterator[Selection]:
        history = client.history(one_of_each_submission(), expected, only_active)
        return (one for one in history if wanted.admits(one.plans[0]))

    batched = growing_batches(candidates(wanted.wants_only_active), expected, _MOST_AT_ONCE)
    found = list(itertools.islice((one for batch in batched for one in reader.read(batch)), limit))
    if not active_first:
        return found
    if len(found) == limit:
        listed = {one.id for one in found}
        older = [one for one in candidates(only_active=True) if submission_of(one.id) not in listed]
        found += reader.read(older[-expected:])  # a queue is served from its oldest end
    order = {"running": 0, "starting": 0, "queued": 1}
    return sorted(found, key=lambda one: order.get(one.state, 2))[:limit]


class _SubmissionReader:
    def __init__(self, wanted: RunFilter) -> None:
        self._wanted = wanted
        self._listed: dict[str, tuple[list[str], set[str]]] = {}  # by share: all its runs, and those in a queue

    def read(self, submissions: list[Selection]) -> list[Submitted]:
        """Each is given by one of its runs."""
        singles = {state.id: state for state in states_of(one for one in submissions if not one.plans[0].sweep)}
        found = [
            Submitted(one.plans[0], [singles[one.id]]) if one.id in singles else self._sweep(one) for one in submissions
        ]
        if states := self._wanted.states:
            found = [replace(one, states=[run for run in one.states if run.state in states]) for one in found]
        return [one for one in found if one.tally]

    def _sweep(self, trial: Selection) -> Submitted:
        pool, plan = trial.pool, trial.plans[0]

        def read(ids: Iterable[str]) -> list[RunState]:
            """One trial's plan serves for all, since only their states are shown."""
            return states_of([replace(trial, plans=[replace(plan, id=run) for run in ids])])

        if pool.share_id not in self._listed:
            self._listed[pool.share_id] = (
                sorted(pool.share.names(layout.RUNS)),
                set(active_ids(pool.share, [pool.name])),
            )
        wanted, (all_ids, in_queue) = self._wanted, self._listed[pool.share_id]
        ids = [run for run in all_ids if layout.sweep_of(run) == plan.sweep]
        if len(ids) <= READ_WHOLE or (wanted.states and not wanted.wants_only_active):
            return Submitted(plan, read(ids))
        active, states = [run for run in ids if run in in_queue], list[RunState]()
        for batch in batches(active, 16):
            states += read(batch)
            if all(one.state == "queued" for one in states[-len(batch) :]):
                break
        unread = {"queued": len(active) - len(states), "ended": len(ids) - len(active)}
        return Submitted(
            plan, states, Counter({k: n for k, n in unread.items() if k in wanted.states or not wanted.states})
        )
