"""Nodes that add nodes, with no client."""

import re
from unittest.mock import Mock

import pytest

from gpuyard.agent.azure.growth import LOOK_S, NOTICE_LOOK_S, PATIENCE_S, Growth
from gpuyard.agent.platform import AgentView
from gpuyard.agent.wake import WAKE
from gpuyard.node.home import Home, NodeConfig
from gpuyard.node.local_files import ring, save
from gpuyard.plan.value import Fallback
from gpuyard.pools.active import ActiveRuns
from gpuyard.pools.heartbeats import Beat, Gpu, Hardware, Node
from gpuyard.pools.node_records import Boot, Departure, read_all
from gpuyard.pools.settings import read_settings
from gpuyard.runs.journal import Step
from gpuyard.runs.reader import RunReader
from gpuyard.share.disk import DiskShare
from gpuyard.share.records import seal
from tests.providers.azure.test_growth import PATHS, beat, enqueue
from tests.support.project import until

RESUMING = """
    if [ -e "$GPUYARD_CHECKPOINTS/step" ]; then cat "$GPUYARD_CHECKPOINTS/step"; exit; fi
    trap 'echo resumed at 41 >"$GPUYARD_CHECKPOINTS/step"; exit 143' TERM
    echo training
    while :; do sleep 0.1; done
"""


class OnNode:
    """A node's part in growth, in this process and on a clock that the test moves."""

    def __init__(self, cloud, vm, is_scheduler=True):
        self.cloud, self.share, self.now = cloud, DiskShare(cloud.share), 0.0
        self.vm, self.is_scheduler = vm, is_scheduler
        config = NodeConfig.load(vm.write_config())
        save(Home(vm.folder / "home").hardware, Hardware([Gpu(0, "T4")], 4, 2**30))
        self.spy = Mock(wraps=self.share)
        self.growth = Growth(config, self.spy, read_settings(self.share, "gpu"), lambda: self.now)

    def turn(self, after_s=0):
        """One turn of the agent's loop. Returns whether it asked Azure."""
        self.now += after_s
        runs = [watched.run for watched in ActiveRuns(self.share, "gpu", lambda: 0).survey().runs]
        nodes = {name: Node(one) for name, one in read_all(self.share, Beat, PATHS.nodes).items()}
        queue = "placed" if runs else ""
        if self.is_scheduler and runs:
            view = AgentView(runs, True, 0, nodes, True, queue)
        else:
            view = AgentView([run for run in runs if self.vm.node in run.step.nodes], True, 0, {}, False, queue)
        if look := self.growth.tend(view, has_notice=nodes[self.vm.node].is_evicted):
            look.join()
            self.cloud.arm.settle()
        return bool(look)

    def tend(self, after_s=PATIENCE_S):
        assert not self.turn()
        return self.turn(after_s)

    def evict(self):
        beat(self.cloud, self.vm, "evicted")
        return self.turn()


@pytest.fixture
def pool(cloud, connect):
    """Makes nodes that have a run each, and returns the first."""

    def pool(nodes=1, **settings):
        cloud.declare(**{"spot": True, "grows_itself": True} | settings)
        connect().publish()
        for number, vm in enumerate(cloud.add(nodes)):
            beat(cloud, vm)
            enqueue(cloud, f"busy-{number}", step=Step("placed", nodes=[vm.node]))
        cloud.arm.capacities.clear()
        cloud.arm.calls.clear()
        return OnNode(cloud, cloud.vms[0])

    return pool


@pytest.mark.parametrize("lack", ["capacity", "quota"])
def test_a_node_moves_a_run_to_its_next_pool_when_azure_refuses(cloud, pool, lack):
    node = pool()
    enqueue(cloud, "stays")
    enqueue(cloud, "moves", fallbacks=[Fallback("regular")])
    if lack == "quota":
        cloud.arm.quota["lowPriorityCores"] = 4
    else:
        cloud.arm.stock = 1
        cloud.add(1)
    assert node.tend()
    pools = [RunReader(node.share, run).read().plan.pool for run in ("stays", "moves")]
    assert pools == ["gpu", "regular"]


def test_a_detached_run_outlives_the_eviction_of_its_only_node_with_no_client(cloud, project, gpuyard):
    cloud.with_agents = True
    cloud.declare(spot=True, grows_itself=True, max=1, idle="1h")
    project.job(RESUMING)
    run = gpuyard("train --detach --json").json["id"]
    project.until_logged(run, "training")
    (victim,) = cloud.vms
    cloud.arm.allocation.clear()  # as on Azure, the replacement comes only after the victim has gone

    cloud.give_notice(victim)
    until(lambda: cloud.arm.capacity == 2, 180, project.agent_logs())
    until(lambda: list(cloud.share.glob("runs/*/records/*.exit.json")) and not victim.is_busy, 180)
    cloud.arm.remove(victim, "an eviction", lowers=True)
    until(lambda: not cloud.vms, 180)
    cloud.arm.allocation.set()
    until(lambda: not list(cloud.share.glob(f"{PATHS.active}/*")), 180, project.agent_logs())

    assert cloud.arm.growers == ["a client", victim.node]
    state = gpuyard("status last --json").json
    (replacement,) = cloud.vms
    assert [(one["result"], one["nodes"]) for one in state["history"]] == [
        ("node_lost", [victim.node]),
        ("succeeded", [replacement.node]),
    ]
    assert "resumed at 41" in (cloud.share / f"runs/{run}/attempts/2/logs/rank-0.log").read_text()
    gpuyard("report last --out report.html")
    page = " ".join(re.sub(r"<[^>]*>", " ", (project.root / "report.html").read_text()).split())
    assert f"on {victim.node} allocation 40s code and inputs" in page  # though that node is gone


def test_live_agents_take_up_grows_itself_and_the_scheduler_replaces_an_evicted_follower(cloud, project, gpuyard):
    cloud.with_agents = True
    cloud.declare(spot=True, max=2, idle="1h")
    project.job(RESUMING, workers=2)
    cloud.arm.allocation.clear()
    run = gpuyard("train --detach --json").json["id"]
    cloud.arm.allocation.set()
    for rank in range(2):
        project.until_logged(run, "training", rank=rank)
    agents = project.pids("agent")
    cloud.declare(spot=True, grows_itself=True, max=2, idle="1h")
    gpuyard("reconcile")
    for vm in cloud.vms:
        ring(Home(vm.folder / "home").bell, WAKE)  # or it reads its settings only every 30 s
    until(lambda: project.agent_logs().count("settings have changed") == 2)

    def only_scheduler():
        found = [name for name, one in read_all(DiskShare(cloud.share), Beat, PATHS.nodes).items() if one.queue]
        return len(found) == 1 and found[0]

    scheduler = until(only_scheduler)
    (victim,) = [vm for vm in cloud.vms if vm.node != scheduler]
    assert project.pids("agent") == agents
    cloud.give_notice(victim)
    until(lambda: not list(cloud.share.glob(f"{PATHS.active}/*")), 180, project.agent_logs())
    assert (cloud.arm.growers, cloud.arm.capacities) == (["a client", scheduler], [2, 3])
    assert [one["result"] for one in gpuyard("status last --json").json["history"]] == ["node_lost", "succeeded"]


def test_a_node_grows_the_pool_for_its_queue_up_to_max_and_asks_azure_only_now_and_then(cloud, pool):
    node = pool(max=3)
    assert not node.tend(3600)
    for name in "abc":
        enqueue(cloud, name)
    assert (node.tend(PATIENCE_S - 1), cloud.arm.calls) == (False, [])
    assert (node.tend(1), cloud.arm.capacities) == (True, [3])
    assert (node.tend(LOOK_S), node.tend(LOOK_S), cloud.arm.capacities) == (False, True, [3])


def test_changed_settings_turn_growth_on_and_off_and_a_higher_max_is_used_at_once(cloud, connect, pool):
    node = pool(grows_itself=False)

    def turn_with(after_s, **settings):
        cloud.declare(spot=True, **settings)
        connect().publish()
        node.growth.adopt(read_settings(node.share, "gpu"))
        return node.turn(after_s), cloud.arm.capacity

    for name in "abc":
        enqueue(cloud, name)
    assert not node.tend()
    assert turn_with(0, grows_itself=True, max=2) == (True, 2)
    assert turn_with(1, grows_itself=True, max=2, idle="1h") == (False, 2)
    assert turn_with(1, grows_itself=True, max=3) == (True, 3)
    assert turn_with(3600, max=4) == (False, 3)


def test_a_scheduler_that_is_leaving_grows_the_pool_only_while_some_node_stays(cloud, pool):
    node = pool(2)
    enqueue(cloud, "waiting")
    for vm in cloud.vms:
        beat(cloud, vm, "leaving")
    assert not node.tend()
    beat(cloud, cloud.vms[1])
    assert (node.turn(), cloud.arm.capacities) == (True, [3])


def test_a_node_and_a_client_that_grow_at_once_add_one_node_and_delete_none(cloud, connect, pool):
    node = pool()
    enqueue(cloud, "waiting")

    def client_comes_between(operation):
        if operation == "update":
            cloud.arm.before = lambda _: None
            connect().grow()

    cloud.arm.before = client_comes_between
    node.tend()
    assert (cloud.arm.calls.count("update"), cloud.arm.growers, cloud.arm.capacities) == (2, ["a client"], [2])


def test_where_azure_has_no_vm_the_empty_instances_go_and_the_pauses_grow(cloud, pool):
    node = pool()
    cloud.arm.stock = 1
    enqueue(cloud, "waiting")
    assert [node.tend(), node.tend(2 * LOOK_S), node.tend(3 * LOOK_S)] == [True, True, False]
    assert (len(cloud.vms), [by for _, by, _ in cloud.arm.deletions]) == (2, [cloud.vms[0].node])
    cloud.arm.stock = 64
    assert node.tend(LOOK_S)
    assert [vm.provisioning for vm in cloud.vms] == ["Succeeded"] * 2


def test_nodes_that_keep_failing_are_not_replaced_for_ever(cloud, pool, caplog):
    node = pool()
    failed = {PATHS.boot(name): seal(Boot("failed")) for name in "ab"}
    node.share.write(failed | {PATHS.departure("c"): seal(Departure("unusable"))})
    enqueue(cloud, "waiting")
    assert (node.tend(), cloud.arm.capacities) == (True, [])
    assert "3 nodes have failed" in caplog.text


def test_a_gang_that_azure_never_completes_does_not_get_new_nodes_for_ever(cloud, pool):
    node = pool()
    node.share.write({PATHS.departure(name): seal(Departure("hold")) for name in "abcd"})
    node.share.remove([PATHS.active])
    enqueue(cloud, "pair", workers=2)
    assert (node.tend(), cloud.arm.capacities) == (True, [])
    enqueue(cloud, "at-work", step=Step("placed", nodes=[node.vm.node]))  # then those nodes only waited their turn
    assert (node.turn(2 * LOOK_S), cloud.arm.capacities) == (True, [3])


def test_the_scheduler_replaces_evicted_followers_once_each_and_they_make_no_call(cloud, pool):
    scheduler = pool(4, max=4)
    followers = [OnNode(cloud, vm, is_scheduler=False) for vm in cloud.vms[1:]]
    enqueue(cloud, "waiting")
    assert [follower.evict() for follower in followers[:2]] == [False, False]
    assert (scheduler.turn(), cloud.arm.capacities) == (True, [6])
    assert [followers[2].evict(), scheduler.evict()] == [False, False]
    assert (scheduler.turn(NOTICE_LOOK_S), scheduler.turn(NOTICE_LOOK_S), cloud.arm.capacities) == (True, False, [6, 8])
    for follower in followers:
        assert not follower.turn(3600)
        follower.growth.replace_this_node()
        assert follower.spy.mock_calls == []
    assert cloud.arm.calls.count("get") == 2


def test_idle_nodes_that_are_evicted_together_bring_back_min(cloud, pool):
    first = pool(2, min=2)
    second = OnNode(cloud, cloud.vms[1])
    first.share.remove([PATHS.active])
    assert [first.evict(), second.evict(), first.turn(NOTICE_LOOK_S)] == [True, True, False]
    assert cloud.arm.capacities == [3, 4]


def test_a_capacity_that_an_eviction_left_unfilled_is_asked_for_again(cloud, pool):
    node = pool(max=1)
    cloud.evict(*cloud.add(1))
    node.evict()
    assert (cloud.arm.capacities[-1], len(cloud.vms)) == (2, 2)


def test_a_capacity_that_many_evictions_left_unfilled_brings_no_nodes_beyond_max(cloud, pool):
    node = pool(2, max=2)
    for vm in cloud.add(3):
        cloud.evict(vm)
    cloud.arm.deletions.clear()
    node.evict()
    assert (cloud.arm.capacities[-1], len(cloud.vms), cloud.arm.deletions) == (3, 3, [])


@pytest.mark.parametrize(("settings", "has_run"), [({}, False), ({"spot_restore": True}, True)])
def test_an_evicted_node_is_not_replaced_if_nothing_needs_it_or_azure_restores_it(cloud, pool, settings, has_run):
    node = pool(**settings)
    if not has_run:
        node.share.remove([PATHS.active])
    node.evict()
    assert cloud.arm.capacities == []


def test_a_refusal_is_logged_and_tried_again_while_the_notice_lasts(cloud, pool, caplog):
    node = pool()
    cloud.arm.quota["lowPriorityCores"] = 4
    node.evict()
    assert "exceeding approved lowPriorityCores quota" in caplog.text
    cloud.arm.quota["lowPriorityCores"] = 8
    assert (node.turn(1), node.turn(NOTICE_LOOK_S), cloud.arm.capacities) == (False, True, [2])


@pytest.mark.parametrize("fault", [{"mig": {0: 0}}, {"busy": [0]}], ids=["MIG has no device", "others have it"])
def test_a_node_with_no_usable_gpu_asks_for_another_and_deletes_itself(cloud, project, gpuyard, fault):
    cloud.with_agents, cloud.gpu_fault = True, fault
    cloud.declare(grows_itself=True, max=1, idle="1s")
    project.job("true")
    cloud.arm.allocation.clear()
    gpuyard("train --detach")
    cloud.arm.allocation.set()
    cloud.arm.settle()
    (bad,), cloud.gpu_fault = cloud.vms, {}
    until(lambda: cloud.arm.deletions and not list(cloud.share.glob(f"{PATHS.active}/*")), 180, project.agent_logs())
    assert (cloud.arm.growers, cloud.arm.deletions[0]) == (["a client", bad.node], (bad.node, "itself", False))
    assert gpuyard("status last --json").json["state"] == "succeeded"
