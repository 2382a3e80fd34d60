from dataclasses import replace

from gpuyard.pools.heartbeats import Beat, Gpu, Hardware, Node
from gpuyard.pools.queue import admit
from gpuyard.runs.journal import Held
from tests.agent.values import placed, pool, queued

HIGH, LOW = ["GPU-2", "GPU-3"], ["GPU-0", "GPU-1"]
BUSY = {"problem": "busy with someone else's process 7", "condition": "in_use"}


def answers(runs, busy=(), problem=""):
    gpus = [Gpu(index, "T4", f"GPU-{index}", **(BUSY if index in busy else {})) for index in range(4)]
    nodes = pool(Node(Beat("a", hardware=Hardware(gpus, cpus=8, problem=problem))))
    return {run.id: getattr(answer, "reason", answer) for run, answer in admit(runs, nodes)}


def holding(gpus):
    return replace(placed("busy", gpus=len(gpus)), held={0: Held("a", gpus, [])})


def test_runs_wait_for_their_own_gpus_and_those_with_others_pass_them():
    runs = [queued(f"high-{number}", allowed_gpus=HIGH) for number in range(4)]
    assert answers([*runs, queued("low", allowed_gpus=LOW), queued("any")]) == {
        "high-0": ["a"],
        "high-1": ["a"],
        "high-2": "other runs to end: it needs 1 worker with 1 GPU, and there is room for 0. "
        "It may use only the GPUs that CUDA_VISIBLE_DEVICES named at its submission",
        "high-3": "its turn, behind high-2",
        "low": ["a"],
        "any": "its turn, behind 2 runs",
    }


def test_what_counts_is_which_gpus_the_running_workers_hold():
    run = queued(gpus=2, allowed_gpus=HIGH)
    assert answers([holding([0, 1]), run]) == {"run": ["a"]}
    assert answers([holding([3]), run])["run"].startswith("other runs to end")
    assert answers([placed("has-not-chosen"), run])["run"].startswith("other runs to end")


def test_a_waiting_run_says_why_gpus_are_left_out():
    assert answers([queued()], busy=range(4))["run"].split(". ") == [
        "nodes: 1 node with 0 GPUs holds 0 such workers, so 0 of 1 fit",
        *(f"GPU {index} on a is busy with someone else's process 7" for index in range(3)),
        "`gpuyard nodes` shows 1 more",
        "With `share_gpus: true`, an `ssh` or `local` pool uses busy GPUs too",
    ]
    assert "GPU 3 on a is busy" in answers([holding([0, 1, 2]), queued()], busy=[3])["run"]


def test_gpus_that_a_run_could_not_use_anyway_are_not_named():
    assert "GPU 0" not in answers([queued(allowed_gpus=HIGH)], busy=[0, 2, 3])["run"]
    assert "GPU 0" not in answers([queued(workers=99, gpus=0)], busy=[0])["run"]


def test_a_broken_node_gets_no_work_and_is_named():
    assert answers([queued()], problem="no driver.") == {"run": "a node. Node a is unusable: no driver"}
