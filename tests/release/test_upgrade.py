"""A team upgrades one member at a time, and while runs go on."""

import io
import json
import os
import signal
import zipfile

from gpuyard.agent.bundle import bundle
from tests.release.releases import TODAY, agents_of
from tests.release.surfaces import lost_values
from tests.support.folders import find
from tests.support.project import until

JOB = """
    import json, os, pathlib, time

    rank, gate = os.environ["GPUYARD_RANK"], pathlib.Path(os.environ["GATES"], os.environ["GPUYARD_RUN"])
    print("before the gate")
    while not gate.exists():
        time.sleep(0.05)
    print("after the gate")
    rows = pathlib.Path(os.environ["GPUYARD_INPUT_DATA"], "rows").read_text()
    pathlib.Path(os.environ["GPUYARD_OUTPUT"], f"rank-{rank}").write_text(f"{rows} {os.environ['TOKEN']}")
    with open(os.environ["GPUYARD_METRICS"], "a") as metrics:
        print(json.dumps({"step": 3, "loss": 0.5}), file=metrics)
"""


def assert_whole(client, run, folder):
    state = client.json("wait", run)
    assert (state["state"], state["exit_code"], state["attempts"]) == ("succeeded", 0, 1)
    assert state["metrics"] == {"step": 3, "loss": 0.5}
    client.run("fetch", run, "--out", folder)
    for rank in (0, 1):
        assert (folder / "logs" / f"rank-{rank}.log").read_text() == "before the gate\nafter the gate\n"
        assert (folder / "output" / f"rank-{rank}").read_text() == "all rows a secret"
    assert json.loads((folder / "metrics.jsonl").read_text())["loss"] == 0.5


def test_live_and_queued_runs_outlast_an_upgrade_and_the_released_client_still_reads_the_share(
    release, project, tmp_path
):
    project.local(nodes=2, gpus=1)
    project.env["TOKEN"] = "a secret"
    project.write("data/rows", "all rows")
    project.job(python=JOB, workers=2, inputs={"data": "./data"}, env={"GATES": str(tmp_path)}, secrets=["TOKEN"])
    released, today = release.client(project), TODAY.client(project)

    def until_at_the_gate(run):
        for rank in (0, 1):
            project.until_logged(run, "before the gate", rank=rank)

    live = released.submit()
    until_at_the_gate(live)
    queued = released.submit()
    old_agent, supervisors = release.agent_on(project.share), project.pids("supervise")
    assert agents_of(project, "agent") == agents_of(project, "supervise") == [old_agent] * 2

    new = today.submit()
    new_agent = TODAY.agent_on(project.share)
    until(lambda: agents_of(project, "agent") == [new_agent] * 2, what="today's agent on both nodes")
    assert project.pids("supervise") == supervisors
    assert [state["state"] for state in today.json("runs")] == ["queued", "queued", "running"]
    (tmp_path / live).touch()
    assert_whole(today, live, tmp_path / "live")

    until_at_the_gate(queued)
    assert agents_of(project, "supervise").count(new_agent) == 2
    (tmp_path / queued).touch()
    assert_whole(today, queued, tmp_path / "queued")

    until_at_the_gate(new)
    assert released.json("status", new)["state"] == "running"
    (tmp_path / new).touch()
    assert_whole(released, new, tmp_path / "new")
    assert lost_values(released.json("runs"), today.json("runs")) == []

    project.job("true")
    assert released.json("train")["state"] == "succeeded"
    assert sorted(path.stem for path in project.share.glob("agents/*")) == [old_agent, new_agent]


def test_released_agents_and_todays_serve_one_pool_together(release, project):
    """Midway through an upgrade. Here that lasts, since today's agent goes under the released one's name."""
    project.local(nodes=3, gpus=1)
    project.job('echo "$GPUYARD_NODE" >> "$GPUYARD_OUTPUT/$GPUYARD_RANK"', workers=2, gpus=1)
    released = release.client(project)
    released.run("train")
    for node in ("local-1", "local-2"):
        (folder,) = find(project.home, f"nodes/default/{node}/agents/*")
        zipfile.ZipFile(io.BytesIO(bundle().archive())).extractall(folder)
        (before,) = project.pids("agent", f"/{node}/")
        os.kill(before, signal.SIGKILL)
        until(lambda node=node, before=before: set(project.pids("agent", f"/{node}/")) - {before})

    agents = {node: project.pids("agent", f"/{node}/") for node in ("local-0", "local-1", "local-2")}
    states = released.json("train", "--set=workers=3", "--set=sweep={TRIAL: [1, 2, 3, 4]}")
    assert [(state["state"], state["attempts"]) for state in states] == [("succeeded", 1)] * 4
    outputs = [
        sorted(path.read_text() for path in project.share.glob(f"runs/{one['id']}/*/1/output/*")) for one in states
    ]
    assert outputs == [["local-0\n", "local-1\n", "local-2\n"]] * 4
    assert [project.pids("agent", f"/{node}/") for node in agents] == list(agents.values())
    sources = [find(project.home, f"nodes/default/{node}/agents/*/gpuyard/__init__.py")[0] for node in agents]
    assert [f'"{TODAY.version}"' in source.read_text() for source in sources] == [False, True, True]
