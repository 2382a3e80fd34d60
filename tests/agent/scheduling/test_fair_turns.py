"""The real scheduler and its reads, on the simulated clock."""

import random
from dataclasses import replace

import pytest

from gpuyard.plan.value import Origin, Plan, Search, Shape
from gpuyard.runs.journal import Exit
from tests.agent.simulation import Host, World

pytestmark = pytest.mark.usefixtures("quick_records")


def plan(name, person, **fields):
    return Plan(name, name, "true", **{"shape": Shape(1, 1)} | fields, origin=Origin(submitted_by=person))


@pytest.fixture
def world(tmp_path):
    world = World(random.Random(0), tmp_path, is_stormy=False, is_quiet=True)
    world.hosts = [Host(world, "only", gpus=2)]
    return world


def settle(world):
    """The runs that then have workers."""
    for _ in range(10):
        world.tick()
    return {key.run for key in world.hosts[0].alive}


def finish(world, run):
    (process,) = [process for key, process in world.hosts[0].alive.items() if key.run == run]
    process.worker = replace(process.worker, status=replace(process.worker.status, exit=Exit("succeeded", began=True)))


def test_behind_a_colleague_s_1000_trials_a_run_gets_the_next_free_gpu_and_nothing_is_stopped(world):
    world.submit_sweep(plan("sweep-abcdef", "ada"), 1000, mean_s=0)
    assert settle(world) == {"sweep-abcdef-0000", "sweep-abcdef-0001"}
    world.submit(plan("urgent", "bob"), mean_s=0)
    world.hosts[0].restart_agent()
    assert settle(world) == {"sweep-abcdef-0000", "sweep-abcdef-0001"}
    finish(world, "sweep-abcdef-0001")
    assert settle(world) == {"sweep-abcdef-0000", "urgent"}


def test_who_was_served_last_is_remembered_after_their_run_and_the_agent_have_gone(world):
    for name, person in [("a1", "ada"), ("a2", "ada"), ("b1", "bob")]:
        world.submit(plan(name, person, shape=Shape(1, 2)), mean_s=0)
    assert settle(world) == {"a1"}
    world.hosts[0].restart_agent()
    finish(world, "a1")
    assert settle(world) == {"b1"}


def test_a_run_uses_none_of_its_queue_timeout_while_it_waits_for_another(world):
    world.submit(plan("first", "ada"), mean_s=0)
    world.submit(plan("second", "ada", after=["first"], queue_timeout_s=15, shape=Shape(1, 2)), mean_s=0)
    world.submit(plan("other", "ada"), mean_s=0)
    assert settle(world) == settle(world) == {"first", "other"}
    finish(world, "first")
    assert (settle(world), world.runs["second"].step.phase) == ({"other"}, "queued")
    settle(world)
    assert world.runs["second"].step.outcome.reason == "capacity"


def test_a_trial_uses_none_of_its_queue_timeout_while_parallel_holds_it_back(world):
    world.submit_sweep(plan("sweep-abcdef", "ada", search=Search(parallel=1), queue_timeout_s=8), 2, mean_s=0)
    assert settle(world) == settle(world) == {"sweep-abcdef-0000"}
    finish(world, "sweep-abcdef-0000")
    assert settle(world) == {"sweep-abcdef-0001"}


def test_a_large_run_does_not_keep_gpus_idle_for_as_long_as_an_earlier_search_lasts(world):
    world.submit_sweep(plan("sweep-abcdef", "ada", search=Search(parallel=1)), 5, mean_s=0)
    world.submit(plan("large", "ada", shape=Shape(1, 2)), mean_s=0)
    assert settle(world) == {"sweep-abcdef-0000"}
    finish(world, "sweep-abcdef-0000")
    assert settle(world) == {"large"}


def test_a_run_far_back_in_line_still_meets_its_queue_timeout(world):
    world.submit_sweep(plan("sweep-abcdef", "ada"), 40, mean_s=0)
    world.submit(plan("last", "ada", queue_timeout_s=5), mean_s=0)
    settle(world)
    assert world.runs["last"].step.outcome.reason == "capacity"


def test_a_look_reads_no_more_for_many_people_sweeps_and_chains_than_for_one_sweep(world):
    def calls():
        settle(world)
        world.hosts[0].mount.calls = 0
        world.tick()
        return world.hosts[0].mount.calls

    world.submit_sweep(plan("sweep-abcdef", "ada"), 40, mean_s=0)
    alone = calls()
    for number in range(20):
        world.submit_sweep(plan(f"sweep-{number:06d}", f"person {number}"), 10, mean_s=0)
        world.submit(plan(f"link{number}", "bob", after=[f"link{number - 1}" if number else "sweep-abcdef"]), mean_s=0)
    assert calls() <= alone + 2  # who was served when, and a heartbeat that may be due
