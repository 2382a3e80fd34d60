import os
import random
from dataclasses import replace

import pytest

from gpuyard.plan import fit
from gpuyard.plan.value import Origin, Plan, Search, Shape
from gpuyard.worker.folder import WorkerKey
from tests.agent.simulation import POOL, Host, World

pytestmark = pytest.mark.usefixtures("quick_records")


def submit(world, shape):
    draw, earlier = world.random, sorted({one.plan.sweep or one.plan.id for one in world.runs.values()})
    plan = Plan(
        f"run-{len(world.runs):06x}",
        "run",
        "true",
        shape=shape,
        retries=draw.randint(0, 1),
        priority=draw.choice(["low", "normal", "normal", "high"]),
        after=draw.sample(earlier, min(len(earlier), draw.choice([0, 0, 0, 1, 2]))),
        origin=Origin(submitted_by=draw.choice(["ada", "ada", "bob", "cyd"])),
    )
    if draw.random() < 0.15:
        world.submit_sweep(replace(plan, search=Search(parallel=draw.randint(1, 2))), trials=4, mean_s=8)
    else:
        world.submit(plan, mean_s=draw.choice([8, 8, 100]))  # a long one outlasts its node's outage


def stir(world, per_node):
    chance, host = world.random.random(), world.random.choice(world.hosts)
    if chance < 0.08:
        shape = Shape(world.random.randint(1, 4), world.random.randint(0, 3))
        if fit.capacity(shape, per_node) >= shape.workers:
            submit(world, shape)
    elif chance < 0.10:
        host.away_until = world.now + world.random.choice([3, 15, 25, 34, 36, 38, 60])
    elif chance < 0.11:
        host.reboot()
        host.away_until = world.now + world.random.choice([0, 50])
    elif chance < 0.13:
        host.restart_agent()
    elif chance < 0.135:
        for host in world.hosts:
            host.away_until = world.now + 45
    elif chance < 0.145 and world.runs:
        world.cancel(world.random.choice(list(world.runs)))


@pytest.mark.parametrize("seed", range(int(os.environ.get("GPUYARD_TEST_SEEDS", "16"))))
def test_in_any_order_of_events_gangs_run_whole_and_alone_chains_in_order_and_every_run_ends_truly(seed, tmp_path):
    world = World(random.Random(seed), tmp_path)
    world.hosts = [Host(world, f"n{number}", world.random.choice([2, 4])) for number in range(3)]
    per_node = [host.hardware.resources(host.name) for host in world.hosts]
    while world.now < 200 or not world.runs:
        stir(world, per_node)
        world.tick()
    world.is_stormy = False
    while world.folders[POOL.active] or any(host.processes for host in world.hosts):
        assert world.now < 3000, "a run never ends, or a worker is left"
        world.tick()

    for run in (world.reader(name).read() for name in world.runs):
        assert run.has_ended
        assert run.step.outcome.reason in ("succeeded", "exit", "cancelled", "dependency")
        if run.step.outcome.reason == "dependency":
            awaited = [one for one in world.runs.values() if {one.plan.id, one.plan.sweep} & set(run.plan.after)]
            assert {one.step.outcome.reason for one in awaited} != {"succeeded"}
        assert sum(attempt.outcome.reason == "exit" for attempt in run.step.attempts) <= run.plan.retries + 1
        if run.step.outcome.reason == "succeeded":
            placement = run.step.attempts[-1].placement
            assert all(WorkerKey(run.id, placement, rank) in world.finished for rank in range(run.plan.shape.workers))
