"""The whole way, with the real command line, SDKs, sshd, agent and Docker."""

import json
import os
import shutil

from tests.providers.azure.fake.cloud import SPOT_PRICE
from tests.providers.azure.fake.vm import BOOT_S
from tests.support.docker import IMAGE
from tests.support.folders import files_holding
from tests.support.project import until

SECRET = "s3cret-of-the-journey"
TRAINER = """
    import os, pathlib, signal, sys, time

    rank, stopping = os.environ["GPUYARD_RANK"], []
    checkpoint = pathlib.Path(os.environ["GPUYARD_CHECKPOINTS"], f"rank-{rank}")
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    if checkpoint.exists():
        result = f"resumed at step {checkpoint.read_text()} with {len(os.environ['TOKEN'])} secret letters"
        pathlib.Path(os.environ["GPUYARD_OUTPUT"], f"rank-{rank}.txt").write_text(result)
        sys.exit(0)
    print("training with", os.environ["TOKEN"], flush=True)
    while not stopping:
        time.sleep(0.05)
    checkpoint.write_text("41")
    sys.exit(143)
"""


def test_a_run_goes_from_zero_nodes_through_an_eviction_to_its_artifacts_and_back_to_zero(cloud, project, dockerd):
    cloud.use_ssh()
    cloud.with_agents, cloud.docker = True, dockerd
    cloud.declare(runtime="docker", spot=True, max=2, idle="10s")
    project.job(python=TRAINER, image=IMAGE, workers=2, secrets=["TOKEN"])
    cloud.arm.allocation.clear()
    with (view := project.scratch / "view").open("w") as file:
        client = project.start("train", "--json", env={"TOKEN": SECRET}, stderr=file)
    until(lambda: client.poll() is not None or "allocating" in view.read_text(), 180)
    assert "Pool gpu: target 2 nodes; 2 allocating." in view.read_text()
    cloud.arm.allocation.set()

    (run,) = os.listdir(cloud.share / "runs")
    for rank in (0, 1):
        assert SECRET not in project.until_logged(run, "training with", rank=rank)
    assert len(dockerd.containers()) >= 2
    survivor, victim = cloud.vms
    cloud.give_notice(victim)
    until(lambda: len(list(cloud.share.glob("runs/*/records/*.exit.json"))) == 2 and not victim.is_busy)
    cloud.evict(victim)

    state = json.loads(project.finish(client).stdout)
    first, second = state["history"]
    assert (first["result"], first["message"]) == ("node_lost", f"Node {victim.node} was evicted.")
    assert (second["result"], len(set(second["nodes"]))) == ("succeeded", 2)
    assert survivor.node in second["nodes"]

    cloud.until_nodes(0)
    assert sorted(by for _, by, _ in cloud.arm.deletions) == ["an eviction", "itself", "itself"]
    assert not any(was_busy for *_, was_busy in cloud.arm.deletions)
    assert cloud.arm.throttled == []
    assert (cloud.vault.ever, cloud.vault.secrets, cloud.vault.deleted) == ({f"run-{run}"}, {}, {})
    assert files_holding(cloud.share, SECRET) == []

    shutil.rmtree(project.root / "artifacts")
    (empty := project.scratch / "teammate").mkdir()
    teammate = {"HOME": str(empty), "GPUYARD_HOME": str(empty / "data")}
    project.run("fetch", "last", "--out", "results", env=teammate)
    for rank in (0, 1):
        result = (project.root / "results" / "output" / f"rank-{rank}.txt").read_text()
        assert result == f"resumed at step 41 with {len(SECRET)} secret letters"
    assert "training with" in (project.root / "results" / "logs" / "attempt-1" / "rank-0.log").read_text()

    report = project.json("cost", env=teammate)
    (rate,), (line,) = report["rates"], [line for line in report["runs"] if line["name"] == run]
    assert (rate["source"], SPOT_PRICE < rate["usd_per_hour"] < SPOT_PRICE + 0.1) == ("retail", True)
    assert report["total"]["boot_s"] == 3 * BOOT_S
    assert min(line["boot_s"], line["work_s"], line["idle_s"], line["cost"]["usd"]) > 0
