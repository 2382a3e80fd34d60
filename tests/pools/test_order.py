import itertools
import random
from dataclasses import replace

import pytest

from gpuyard.plan.value import Origin, Search, Shape
from gpuyard.pools import order
from gpuyard.pools.scheduler import placements
from gpuyard.runs.journal import Step
from gpuyard.runs.transitions import Watched
from tests.agent.values import node, placed, pool, queued


def by(person):
    return {"origin": Origin(submitted_by=person)}


def of(person, *names, **plan):
    return [queued(name, **by(person), **plan) for name in names]


def line(runs, served=(), **options):
    """`served` are people, the one who was served longest ago first."""
    serials = {order.account_of(queued(**by(person)).plan): serial for serial, person in enumerate(served, 1)}
    return " ".join(run.id for run in order.in_line(list(order.with_throttles(runs)), serials, **options))


def test_people_take_turns_and_each_one_s_runs_keep_their_order():
    assert line([*of("ada", "a1", "a2", "a3"), *of("bob", "b1", "b2")]) == "a1 b1 a2 b2 a3"


def test_whoever_holds_the_fewest_gpus_is_first():
    assert line([placed(gpus=2, **by("ada")), *of("ada", "a1"), *of("bob", "b1", "b2", "b3")]) == "b1 b2 a1 b3"


def test_of_equals_the_one_served_longest_ago_is_first_and_before_them_one_never_served():
    assert line([*of("ada", "a"), *of("bob", "b"), *of("cyd", "c")], served=["bob", "ada"]) == "c b a"


def test_priority_comes_before_all_else():
    runs = [*of("bob", "low", priority="low"), *of("bob", "normal"), *of("ada", "high", priority="high")]
    assert line([placed(gpus=4, **by("ada")), *runs]) == "high normal low"


def test_runs_without_gpus_cost_no_turn_at_the_gpus():
    assert line([placed(gpus=0, **by("ada")), *of("ada", "a"), *of("bob", "b")]) == "a b"


def test_a_run_that_the_pool_cannot_hold_counts_against_nobody():
    runs = [*of("ada", "huge", workers=9), *of("ada", "a"), *of("bob", "b")]
    assert (line(runs), line(runs, fits=lambda shape: shape.workers < 9)) == ("huge b a", "huge a b")


def test_a_run_with_its_turn_is_passed_only_by_higher_priority_and_by_its_owner_s_earlier_retries():
    large = replace(queued("large", **by("ada")), step=Step(has_turn=True))
    retried = replace(queued("retried", **by("ada")), step=Step(placement=1))
    runs = [placed(**by("ada")), *of("bob", "b"), retried, *of("ada", "released"), large]
    assert line([*runs, *of("bob", "high", priority="high")]) == "high retried large b released"


def test_a_run_that_waits_for_another_is_not_in_line_and_holds_up_nobody():
    first, second = of("ada", "waits", "free", after=["other"])
    assert line([first, replace(second, endings={"other": "succeeded"})]) == "free"


def test_only_as_many_trials_are_in_line_as_parallel_leaves_room_for():
    search = {"sweep": "s", "search": Search(parallel=3)}
    assert line([placed("s-1", **search), *of("", "s-2", "s-3", "s-4", **search), *of("", "later")]) == "s-2 s-3 later"


class Pool:
    """The pure rules alone, with one step of time for each look."""

    def __init__(self, draw):
        self.draw, self.runs, self.served, self.serials = draw, {}, {}, itertools.count(1)
        self.nodes = pool(*(node(name, gpus=4) for name in "ab"))

    def submit(self, person, shape):
        run = queued(f"run-{next(self.serials)}", **by(person))
        self.runs[run.id] = replace(run, plan=replace(run.plan, shape=shape))
        return run.id

    def look(self, lasting):
        for run in list(self.runs.values()):
            if run.is_placed and run.id not in lasting and self.draw.random() < 0.3:
                del self.runs[run.id]
        runs = list(self.runs.values())
        ordered = [*(run for run in runs if run.is_placed), *order.in_line(runs, self.served)]
        for run, step in placements([Watched(run, step_age_s=60) for run in ordered], self.nodes):
            self.runs[run.id] = replace(run, step=step)
            if step.phase == "placed":
                self.served[order.account_of(run.plan)] = next(self.serials)
        for name in self.nodes:
            here = [run.plan.shape for run in self.runs.values() for at in run.step.nodes if at == name]
            assert (sum(shape.gpus for shape in here) <= 4, sum(shape.cpus for shape in here) <= 8) == (True, True)


@pytest.mark.parametrize("seed", range(30))
def test_a_large_run_starts_however_long_others_go_on_submitting_small_ones(seed):
    """Its owner keeps one GPU throughout, so everybody else holds fewer each time that their runs end."""
    world = Pool(draw := random.Random(seed))
    lasting = [world.submit("ada", Shape(1, 1))]
    world.look(lasting)
    large = world.submit("ada", draw.choice([Shape(7, 1), Shape(2, 3, cpus=8), Shape(2, 0, cpus=8), Shape(1, 4)]))
    for _ in range(150):
        for person in ("bob", "cyd"):
            if sum(run.plan.origin.submitted_by == person for run in world.runs.values()) < draw.choice([1, 1, 6]):
                world.submit(person, Shape(1, draw.randint(0, 1), cpus=draw.choice([0, 2])))
        world.look(lasting)
        if world.runs[large].is_placed:
            return
    pytest.fail("it has starved")
