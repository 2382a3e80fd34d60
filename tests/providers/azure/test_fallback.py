"""Runs with a list of pools, and runs that wait for others."""

import os

from gpuyard.share import layout
from tests.providers.azure.test_growth import enqueue, outcome


def queue(cloud, pool):
    return [ticket.run for ticket in layout.tickets(os.listdir(cloud.share / layout.PoolPaths(pool).active))]


def test_when_spot_has_no_capacity_the_run_succeeds_on_the_regular_pool(cloud, project, gpuyard):
    spot, regular = cloud.declare_pools(gpu={"spot": True}, regular={})
    spot.stock, cloud.with_agents = 0, True
    project.job("true", pool=["gpu", "regular"], secrets=["HOME"], budget=5)
    plan = gpuyard("train --dry-run --json").json
    state = gpuyard("train --json").json
    (attempt,) = state["history"]
    assert (state["state"], state["pool"], attempt["pool"]) == ("succeeded", "regular", "regular")
    assert attempt["usd_per_hour"] == plan["fallbacks"][0]["usd_per_hour"] > 0
    assert "It moved from pool gpu to regular. Azure is out of Spot Standard_NC4as_T4_v3" in state["warnings"][0]
    spot.settle()
    assert (spot.vms, len(regular.vms), queue(cloud, "gpu")) == ([], 1, [])


def test_a_detached_run_moves_at_once_for_lack_of_quota(cloud, project, gpuyard):
    spot, regular = cloud.declare_pools(gpu={"spot": True}, regular={})
    spot.quota["lowPriorityCores"] = 0
    project.job("true", pool=["gpu", "regular"], sweep={"N": [1, 2, 3, 4, 5]}, search={"parallel": 2})
    states = gpuyard("train --detach --json").json
    assert ({state["pool"] for state in states}, spot.capacities, regular.capacities) == ({"regular"}, [], [2])
    assert {state["state"] for state in gpuyard("cancel last --json").json} == {"cancelled"}
    assert queue(cloud, "gpu") + queue(cloud, "regular") == []


def test_one_reconcile_moves_a_run_that_azure_has_since_refused_and_grows_its_next_pool(cloud, project, gpuyard):
    dear, spot = cloud.declare_pools(dear={}, gpu={"spot": True})
    spot.stock = 0
    spot.allocation.clear()
    project.job("true", pool=["gpu", "dear"])
    run = gpuyard("train --detach --json").json["id"]
    spot.allocation.set()
    spot.settle()
    first, second = gpuyard("reconcile --json").json
    assert (first["added"], second["moved"], queue(cloud, "dear")) == (1, [run], [run])
    assert (spot.capacities, dear.capacities) == ([1], [1])


def test_with_no_client_a_chain_goes_on_in_an_empty_pool_that_grows_itself(cloud, project, gpuyard):
    first, second, _ = cloud.declare_pools(gpu={}, large={"grows_itself": True}, other={})
    cloud.with_agents = True
    first.allocation.clear()
    project.job('echo prepared >"$GPUYARD_OUTPUT/data"', pool="gpu")
    gpuyard("train --detach")
    project.job('cat "$GPUYARD_INPUT_DATA"', pool="large", inputs={"data": "run:last/data"})
    run = gpuyard("train --detach --json").json["id"]
    assert (
        "new nodes of other later, only `gpuyard wait`"
        in gpuyard("train --detach --set pool=other --set inputs= --set after=last").out
    )
    first.allocation.set()
    project.until_logged(run, "prepared")
    assert (second.capacities, second.growers) == ([1], [first.vms[0].node])


def test_a_run_that_waits_for_another_buys_no_node_and_a_whole_chain_ends_with_its_first(cloud, gpuyard, connect):
    enqueue(cloud, "prepare")
    enqueue(cloud, "train", workers=3, after=["prepare"], queue_timeout_s=0.001)
    enqueue(cloud, "evaluate", after=["train"])
    connect().reconcile()
    cloud.arm.settle()
    assert (cloud.arm.capacities, outcome(cloud, "train")) == ([1], None)
    gpuyard("cancel prepare")
    assert connect().reconcile().ended == ["train", "evaluate"]
    assert outcome(cloud, "evaluate").message == "It was to follow train, which has failed."
