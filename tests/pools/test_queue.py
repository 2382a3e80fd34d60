from dataclasses import replace

import pytest

from gpuyard.pools.heartbeats import Beat, Gpu, Hardware, Node
from gpuyard.pools.queue import admit
from gpuyard.runs.journal import Exit, Step
from gpuyard.runs.liveness import DOUBT_S
from tests.agent.values import node, placed, pool, queued

TWO_NODES = pool(node("a"), node("b"))


def answers(runs, nodes=TWO_NODES):
    return {run.id: getattr(answer, "reason", answer) for run, answer in admit(runs, nodes)}


def test_each_run_gets_what_the_ones_before_it_have_left():
    runs = [queued("first", gpus=3), queued("second", workers=2, gpus=2), queued("third"), queued("fourth")]
    assert answers(runs) == {
        "first": ["a"],
        "second": ["b", "b"],
        "third": ["a"],
        "fourth": "other runs to end: it needs 1 worker with 1 GPU, and there is room for 0",
    }


def test_a_gang_that_waits_keeps_out_later_runs_that_would_fit():
    runs = [placed("busy"), queued("gang", workers=2, gpus=4), queued("small"), queued("last")]
    assert answers(runs) == {
        "gang": "other runs to end: it needs 2 workers with 4 GPUs each, and there is room for 1",
        "small": "its turn, behind gang",
        "last": "its turn, behind 2 runs",
    }


def test_a_run_that_the_live_nodes_could_never_hold_lets_later_ones_pass():
    assert answers([queued("huge", workers=3, gpus=4), queued("small")]) == {
        "huge": "nodes: 2 nodes with 4 GPUs hold 1 such worker each, so 2 of 3 fit",
        "small": ["a"],
    }


@pytest.mark.parametrize("phase", ["placed", "stopping"])
def test_a_placed_run_holds_its_gpus_wherever_it_stands_in_the_queue(phase):
    busy = replace(placed("busy", gpus=4), step=Step(phase, 1, 1, ["a"]))
    assert answers([queued("next"), busy]) == {"next": ["b"]}


def test_a_worker_that_has_exited_holds_nothing():
    busy = replace(placed("busy", ["a", "b"], gpus=4), exits={1: Exit("succeeded")})
    assert answers([busy, queued("next", gpus=4)]) == {"next": ["b"]}


def test_a_run_that_has_ended_or_is_on_a_node_that_is_gone_holds_nothing():
    ended = replace(placed("ended", gpus=4), step=Step("ended", 2, 1, ["a"]))
    runs = [ended, placed("elsewhere", ["gone"], gpus=4), queued("next", workers=2, gpus=4)]
    assert answers(runs) == {"next": ["a", "b"]}


@pytest.mark.parametrize(
    "unfit",
    [
        node("a", silent_s=DOUBT_S),
        node("a", heard=False),
        *(node("a", state=state) for state in ("evicted", "leaving", "left")),
    ],
)
def test_a_node_that_is_in_doubt_or_going_gets_no_work(unfit):
    assert answers([queued()], pool(unfit)) == {"run": "a node"}


def test_a_gpu_that_has_a_problem_is_not_counted():
    half = Node(Beat("a", hardware=Hardware([Gpu(0, "simulated"), Gpu(1, "simulated", problem="unhealthy")])))
    assert answers([queued(gpus=2)], pool(half)) == {
        "run": "nodes: 1 node with 1 GPU holds 0 such workers, so 0 of 1 fit. GPU 1 on a is unhealthy"
    }


def claiming(run, **claims):
    return replace(run, plan=replace(run.plan, shape=replace(run.plan.shape, **claims)))


def test_runs_with_and_without_gpus_pass_each_other():
    runs = [placed("busy"), queued("gang", workers=2, gpus=4), queued("tool", gpus=0)]
    assert answers(runs)["tool"] == ["a"]
    crowd = [placed("busy", gpus=0), queued("crowd", workers=16, gpus=0), queued("train"), queued("tool", gpus=0)]
    assert (answers(crowd)["train"], answers(crowd)["tool"]) == (["a"], "its turn, behind crowd")


def test_a_run_without_gpus_leaves_a_waiting_one_the_cpus_that_it_claims():
    gang = claiming(queued("gang", workers=2, gpus=4), cpus=6)
    tools = [claiming(queued(f"tool-{number}", gpus=0), cpus=2) for number in range(3)]
    found = answers([placed("busy"), gang, *tools])
    assert (found["tool-0"], found["tool-1"]) == (["a"], ["b"])
    assert found["tool-2"].startswith("other runs to end")
