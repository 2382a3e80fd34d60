from dataclasses import replace

import pytest

from gpuyard.node.home import NodeConfig
from gpuyard.plan.placement import Resources
from gpuyard.plan.value import Fallback, Shape
from gpuyard.pools.demand import unserved
from gpuyard.runs.journal import Attempt, Exit, Held, Outcome, Step, StoredRun
from gpuyard.runs.transitions import Watched, close_attempt, next_step, without_nodes
from gpuyard.worker.folder import Assignment
from gpuyard.worker.limits import overrun
from tests.agent.values import placed, queued, running

LIST = {"pool": "spot", "usd_per_hour": 1, "fallbacks": [Fallback("regular", Shape(1, 1), usd_per_hour=4)]}


def after_endings(records, **plan):
    run = running(**plan)
    step = run.step
    for record in records:
        step = close_attempt(replace(run, step=replace(step, phase="placed", nodes=["a"]), exits={0: record}), {})
    return step


def test_the_third_eviction_moves_a_run_with_its_history():
    lost = Exit("node_lost", began=True, ran_s=60)
    assert after_endings([lost] * 2, **LIST).moves == after_endings([lost] * 3).moves == []
    step = after_endings([lost] * 3, **LIST)
    assert (step.phase, [(move.left, move.to) for move in step.moves]) == ("queued", [("spot", "regular")])
    assert [(attempt.pool, attempt.usd_per_hour) for attempt in step.attempts] == [("spot", 1)] * 3


@pytest.mark.parametrize("reason", ["exit", "fenced"])
def test_its_own_failures_and_outages_of_the_share_move_no_run(reason):
    assert after_endings([Exit(reason, began=True)] * 3, retries=5, **LIST).moves == []


def test_a_run_moves_where_it_would_end_for_lack_of_nodes_and_ends_only_in_its_last_pool():
    run = queued(queue_timeout_s=60, **LIST)
    for step in (next_step(Watched(run, waited_s=60), {}), without_nodes(run, "None left.", [], "", may_pass=True)):
        assert (step.phase, step.moves[-1].to) == ("queued", "regular")
    moved = StoredRun(run.plan.on("regular"), step)
    assert without_nodes(moved, "None left.", [], "", may_pass=True).outcome.reason == "capacity"


def test_an_image_stays_pinned_only_if_the_next_pool_runs_the_same():
    def pinned(image):
        run = queued(image="one", fallbacks=[Fallback("next", image=image)])
        return without_nodes(replace(run, step=Step(image="sha256:1")), "", [], "", may_pass=False).image

    assert (pinned("one"), pinned("other")) == ("sha256:1", "")


def test_a_budget_holds_across_pools():
    hour = Attempt(1, ["a"], Outcome("node_lost"), ran_s=3600, pool="spot", usd_per_hour=1)
    run = StoredRun(queued(budget_usd=5, **LIST).plan.on("regular"), Step(attempts=[hour]))
    assignment = Assignment(
        "", NodeConfig("", "", "", ""), run.plan, 2, Held("", [], []), [], earlier_usd=run.spent_usd
    )
    assert (overrun(assignment, 3500), overrun(assignment, 3600).reason) == (None, "budget")


def test_in_a_pool_that_cannot_grow_a_run_with_a_fallback_does_not_wait_but_a_sweep_at_work_stays():
    runs = [placed("s-1", sweep="s", **LIST), queued("s-2", sweep="s", **LIST), queued("alone"), queued("free", **LIST)]
    found = unserved(runs, [Resources.of("a", 0, 8, 0)], Resources.of("new", 1, 8, 0))
    assert [run.id for run in found] == ["free"]
