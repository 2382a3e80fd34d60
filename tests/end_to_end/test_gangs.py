"""Several workers and several nodes: fit, placement, stalls and lost nodes."""

import json
import os
import signal
import socket
import tarfile
import time

import pytest

from gpuyard.runs.liveness import FENCE_S
from tests.support.folders import find
from tests.support.gpus import FakeGpus
from tests.support.project import is_alive, processes_under, until
from tests.support.stuck import STUCK_TENSORFLOW


def with_gpus(project, lab, count, hosts=1):
    fakes = [FakeGpus(project.scratch / f"gpus-{number}", count) for number in range(hosts)]
    for fake in fakes:
        lab.add(env={"PATH": f"{fake.folder}:/usr/bin:/bin"})
    lab.declare(runtime="host")
    return fakes


def test_five_workers_of_five_gpus_on_three_nodes_of_eight_are_refused_with_the_arithmetic(project):
    project.local(nodes=3, gpus=8)
    project.job("true", workers=5, gpus=5)
    said = project.run("train", status=2).stderr

    assert "3 nodes with 8 GPUs hold 1 such worker each, so 3 of 5 fit" in said
    assert "5 workers with 4 GPUs each; 3 workers with 5 GPUs each; 3 workers with 8 GPUs each" in said
    assert "3 of 5 fit" in project.run("validate", "-s", "local", status=2).stderr
    assert not project.share.exists()


def test_gangs_that_share_nodes_get_disjoint_gpus_and_ports(project):
    project.local(nodes=2, gpus=3)
    project.job(
        engine="tensorflow",
        workers=3,
        python=f"""
        import glob, json, os, socket, time
        config, env = json.loads(os.environ["TF_CONFIG"]), os.environ
        port = int(config["cluster"]["worker"][config["task"]["index"]].split(":")[1])
        server = socket.create_server(("", port))
        open("{project.scratch}/seat-" + env["GPUYARD_NODE"] + "-" + env["GPUYARD_GPU_IDS"], "x").write(str(port))
        while len(glob.glob("{project.scratch}/seat-*")) < 6: time.sleep(0.1)
        """,
    )
    runs = [json.loads(project.finish(client).stdout) for client in [project.start("train", "--json") for _ in "ab"]]

    assert len({path.read_text() for path in project.scratch.glob("seat-*")}) == 6
    assert sorted(run["history"][0]["nodes"] for run in runs) == [["local-0"] * 3, ["local-1"] * 3], "the fewest nodes"


def test_a_large_run_is_not_starved_by_later_small_ones(project):
    project.local(nodes=2, gpus=1)
    project.job(f"echo $NAME >> {project.scratch}/order")
    blocker = project.submit("--set=command=sleep 600")
    project.submit("--set=env.NAME=large", "--set=workers=2")
    small = project.submit("--set=env.NAME=small")
    assert "number 2 in line, behind" in project.json("status", small)["message"]
    project.run("cancel", blocker)
    project.run("wait", small)
    assert (project.scratch / "order").read_text().split() == ["large", "large", "small"]


def test_linked_gpus_are_preferred_and_bad_or_busy_ones_left_out(project, lab):
    (gpus,) = with_gpus(project, lab, 6)
    gpus.set(busy=[0], memory_errors=[1], linked=[(0, 2), (3, 5)])
    project.job("echo $GPUYARD_GPU_IDS $CUDA_VISIBLE_DEVICES; sleep 600", gpus=2)
    linked, unlinked = project.submit(), project.submit()

    assert project.until_logged(linked, "\n") == "3,5 3,5\n"
    assert project.until_logged(unlinked, "\n") == "2,4 2,4\n"
    assert project.json("status", linked)["warnings"] == []
    assert "GPUs 2,4 lack peer-to-peer links" in project.run("status", unlinked).stdout
    listing = project.run("nodes").stdout
    assert "GPU 0 is left out: busy with someone else's process 4242" in listing
    assert "GPU 1 is left out: unhealthy: 2 uncorrected memory errors" in listing


@pytest.mark.parametrize("fault", ["echo Failed to initialize NVML; exit 18", "exec sleep 60"])
def test_a_node_whose_nvidia_smi_fails_or_hangs_gets_no_job(project, lab, fault):
    bad, _ = with_gpus(project, lab, 1, hosts=2)
    bad.set(instead=fault)
    project.job("echo $GPUYARD_NODE")
    done = project.run("train", "--json")

    assert project.log(json.loads(done.stdout)["id"]) == f"{lab.servers[1].node}\n"
    assert f"{lab.servers[0].node} is unusable: nvidia-smi failed" in done.stderr


def test_two_stacks_on_one_host_never_share_a_gpu(project, lab):
    (gpus,) = with_gpus(project, lab, 1)
    project.local()
    project.env["PATH"] = f"{gpus.folder}:{project.env['PATH']}"
    project.job("echo mine; sleep 600")
    first = project.submit()
    project.until_logged(first, "mine")
    second = project.submit("-s", "local", "--set", "command=true")

    until(lambda: "held by a worker of another pool" in project.run("nodes", "-s", "local").stdout)
    assert project.json("status", second, "-s", "local")["state"] == "queued"
    project.run("cancel", first)
    assert project.json("wait", second, "-s", "local")["attempts"] == 1


def test_a_tensorflow_rank_that_is_stuck_in_python_is_named_with_its_line(project):
    project.local(nodes=2, gpus=1)
    project.job(
        engine="tensorflow",
        workers=2,
        stall_timeout="8s",
        grace="1s",
        python=STUCK_TENSORFLOW,
    )
    run = project.json("train", status=1)

    assert (run["reason"], run["failed_rank"]) == ("stalled", 1)
    assert "is at job.py:10 in load_batch, unlike the rest" in run["message"]
    assert "at job.py:12 in <module>; last line: " in run["evidence"][0]
    with tarfile.open(project.json("debug", "last")["bundle"]) as bundle:
        stacks = bundle.extractfile(f"{run['id']}-debug/{run['id']}/attempt-1/rank-0.stacks.txt").read()
    assert b"tensorflow/python" in stacks


def test_checkpoints_and_metrics_are_signs_of_life_and_a_stall_is_retried(project):
    project.job(
        "[ $GPUYARD_ATTEMPT = 1 ] && sleep 600\n"
        'for n in $(seq 30); do echo $n > "$GPUYARD_CHECKPOINTS/$n"; sleep 0.25; done\n'
        'for n in $(seq 30); do echo {} >> "$GPUYARD_METRICS"; sleep 0.25; done',
        stall_timeout="4s",
        retries=1,
    )
    assert [attempt["result"] for attempt in project.json("train")["history"]] == ["stalled", "succeeded"]


def test_workers_that_cannot_reach_each_other_say_so_and_never_start(monkeypatch):
    from gpuyard.plan.seat import Peer
    from gpuyard.worker import reach

    monkeypatch.setattr(reach, "PATIENCE_S", 0.2)
    with socket.socket() as closed, socket.socket() as spare:
        closed.bind(("127.0.0.1", 0))
        spare.bind(("127.0.0.1", 0))
        peers = [Peer(f"n{rank}", "127.0.0.1", [one.getsockname()[1]]) for rank, one in enumerate([spare, closed])]
        spare.close()
        reach.answer("127.0.0.1", peers[0].ports[0], b"run")
        assert reach.first_unreachable(peers[:1], b"run") is None
        assert "another program answers" in reach.first_unreachable(peers[:1], b"other run")
        assert "cannot reach rank 1 on n1" in reach.first_unreachable(peers, b"run")


WRITES_CHECKPOINTS = (
    'echo pid $$ on $GPUYARD_NODE; [ $GPUYARD_ATTEMPT = 2 ] && last=10 || last=9999; trap "" TERM\n'
    'for n in $(seq $last); do echo $GPUYARD_ATTEMPT >> "$GPUYARD_CHECKPOINTS/writers"; sleep 0.1; done'
)


def test_a_lost_node_is_noticed_and_the_run_goes_on_elsewhere_with_no_client(project, lab):
    with_gpus(project, lab, 1, hosts=3)
    project.job(WRITES_CHECKPOINTS, workers=2, grace="1s")
    run = project.submit()
    _, pid, _, node = project.until_logged(run, "\n", rank=1).split()
    next(server for server in lab.servers if server.node == node).stop()
    for doomed in [pid for pid, command in processes_under(project.scratch).items() if node in command]:
        os.kill(doomed, signal.SIGKILL)
    os.kill(int(pid), signal.SIGKILL)
    until(lambda: not any(lab.share.glob("pools/lab/active/*")), 180, what="the end, with no client")

    ended = project.json("wait", run)
    assert [attempt["result"] for attempt in ended["history"]] == ["node_lost", "succeeded"]
    assert node in ended["history"][0]["message"]
    assert node not in ended["history"][1]["nodes"]
    assert set((lab.share / "runs" / run / "checkpoints" / "writers").read_text().split()) == {"1", "2"}


def test_a_node_that_is_cut_off_kills_its_worker_before_the_next_attempt_starts(project):
    """A stopped agent is what one that hangs on the share looks like."""
    project.local(nodes=2, gpus=1)
    project.job(WRITES_CHECKPOINTS, grace="10m")
    run = project.submit()
    _, pid, _, node = project.until_logged(run, "\n").split()
    (agent,) = project.pids("agent", node)
    os.kill(agent, signal.SIGSTOP)
    until(lambda: project.log(run, attempt=2), 10 * FENCE_S)
    assert not is_alive(int(pid))
    os.kill(agent, signal.SIGCONT)

    assert project.json("wait", run)["attempts"] == 2
    writers = (project.share / "runs" / run / "checkpoints" / "writers").read_text().split()
    assert writers == sorted(writers)
    assert project.json("train", "--set=command=true", "--set=workers=2")["attempts"] == 1, "the node is back in use"


def test_an_outage_of_the_whole_share_uses_up_no_retries(project):
    project.local(nodes=2, gpus=1)
    project.job(
        'echo up; [ $GPUYARD_ATTEMPT = 2 ] && exit; while touch "$GPUYARD_CHECKPOINTS/x"; do sleep 0.1; done; exit 1',
        workers=2,
    )
    run = project.submit()
    project.until_logged(run, "up", rank=1)
    project.until_logged(run, "up")
    away = project.share.with_name("away")
    project.share.rename(away)
    until(lambda: all("not mounted" in path.read_text() for path in find(project.scratch, "agent.log")))
    time.sleep(3)  # the length of the outage
    away.rename(project.share)

    ended = project.json("wait", run)
    assert [attempt["result"] for attempt in ended["history"]] == ["node_lost", "succeeded"]
    assert "No such file" in project.log(run) + project.log(run, rank=1), "the log of the outage is kept"


def test_a_long_sweep_that_the_usable_gpus_cannot_hold_lets_a_small_run_pass(project, lab):
    (gpus,) = with_gpus(project, lab, 2)
    gpus.set(busy=[0])
    project.job("true")
    project.run("train", "--detach", "--set=gpus=2", f"--set=sweep.N={list(range(20))}")
    assert project.json("train")["state"] == "succeeded"
