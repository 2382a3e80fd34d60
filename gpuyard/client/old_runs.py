"""Choose the runs that ended long enough ago to be removed."""

import time
from collections import defaultdict
from dataclasses import replace
from datetime import datetime

from gpuyard.client.caller import Caller
from gpuyard.client.damage import is_stand_in
from gpuyard.client.listing import RunFilter
from gpuyard.client.remove import runs_needed_by
from gpuyard.client.stack import Selection, StackClient
from gpuyard.client.states import read_runs, states_of
from gpuyard.errors import Refused
from gpuyard.frozen import frozen
from gpuyard.runs.state import RunState
from gpuyard.share.layout import submission_of
from gpuyard.spec.units import parse_duration


@frozen
class OldRuns:
    selections: list[Selection]  # for `remove`
    states: list[RunState]
    has_others: bool  # some are not the caller's own in this project
    passed_over: int  # runs that were submitted as long ago, but by others or in other projects


def find_old_runs(client: StackClient, age: str, user: str | None = None, everyone: bool = False) -> OldRuns:
    """The caller's own in this project, unless `user` or `everyone` says whose. A sweep goes whole or not at all."""
    try:
        before = time.time() - parse_duration(age)
    except ValueError as error:
        raise Refused(f"That is no age: {error}") from None
    if user is not None and (everyone or not user.strip()):
        raise Refused(
            "Name one user, or take everyone's runs, but not both." if everyone else "The user's name is empty."
        )
    caller, of_user = Caller.on(client.target), RunFilter(user=user)
    old = [
        one
        for one in client.latest(None)
        if not is_stand_in(one.plans[0]) and one.plans[0].origin.submitted_at <= before
    ]
    is_chosen = of_user.admits if everyone or user else caller.owns
    chosen = [one for one in old if is_chosen(one.plans[0])]
    states = states_of(chosen)
    staying = {submission_of(state.id) for state in states if not _ended_before(state, before)}
    users = [one for one in client.history(only_active=True) if one.plans[0].resumes or one.plans[0].after]
    staying |= {submission_of(name) for _, run in read_runs(users) for name in runs_needed_by(run)}

    going = [one for one in chosen if submission_of(one.id) not in staying]
    by_pool = defaultdict[tuple[str, str], list[Selection]](list)  # since a removal lists a queue for each selection
    for one in going:
        by_pool[one.pool.name, one.plans[0].pool].append(one)
    return OldRuns(
        [replace(group[0], plans=[one.plans[0] for one in group]) for group in by_pool.values()],
        [state for state in states if submission_of(state.id) not in staying],
        has_others=not all(caller.owns(one.plans[0]) for one in going),
        passed_over=len(old) - len(chosen),
    )


def _ended_before(state: RunState, moment: float) -> bool:
    """A run whose last record is damaged has no time of its end, and goes by that of its submission."""
    return state.has_ended and (not state.ended_at or datetime.fromisoformat(state.ended_at).timestamp() <= moment)
