"""Runs on a share that goes away, and in a pool whose settings change."""

from gpuyard.share.mounted import ShareAway
from tests.support.folders import find
from tests.support.project import until

WAIT = 'until [ -e "$GATES/{}" ]; do sleep 0.05; done'


def test_an_attempt_that_wrote_where_the_share_had_been_is_run_again_and_its_log_is_whole(project, tmp_path):
    lines = ["echo before", WAIT.format("away"), 'mkdir -p "$GPUYARD_OUTPUT"', 'echo model > "$GPUYARD_OUTPUT/model"']
    project.job("\n".join([*lines, "echo after", 'touch "$GATES/done"']), env={"GATES": str(tmp_path)})
    run = project.submit()
    project.until_logged(run, "before")

    project.share.rename(tmp_path / "unmounted")
    (tmp_path / "away").touch()
    until((tmp_path / "done").exists)
    until(lambda: ShareAway(project.share).strerror in project.agent_logs())
    until(lambda: any("saving its log" in path.read_text() for path in find(project.home, "status.json")))
    project.share.rename(tmp_path / "bare")
    (tmp_path / "unmounted").rename(project.share)

    state = project.json("wait", run)
    assert [attempt["result"] for attempt in state["history"]] == ["node_lost", "succeeded"]
    assert "the share was not mounted" in state["history"][0]["message"]
    assert (project.share / "runs" / run / "attempts/2/output/model").read_text() == "model\n"
    assert [project.log(run, attempt) for attempt in (1, 2)] == ["before\nafter\n"] * 2
    assert [path.name for path in (tmp_path / "bare").rglob("*") if path.is_file()] == ["model"]


def test_a_changed_setting_takes_effect_without_a_new_agent(project, tmp_path):
    project.local(nodes=1, gpus=1)
    project.job("echo started; " + WAIT.format("open"), gpus=1, env={"GATES": str(tmp_path)})
    first = project.submit()
    project.until_logged(first, "started")
    agents = project.pids("agent")

    project.local(nodes=1, gpus=2)
    assert project.json("train", "--set=command=true")["state"] == "succeeded"
    assert (project.pids("agent"), project.json("status", first)["state"]) == (agents, "running")


def test_a_run_that_is_retried_keeps_its_turn(project, tmp_path):
    project.local(nodes=1, gpus=1)
    lines = ['echo "$WHO" >> "$GATES/turns"', WAIT.format("open"), '[ "$WHO$GPUYARD_ATTEMPT" != A1 ]']
    project.job("\n".join(lines), gpus=1, retries=1, env={"GATES": str(tmp_path)})
    runs = [project.submit(f"--set=env.WHO={who}") for who in "AB"]
    (tmp_path / "open").touch()
    for run in runs:
        project.run("wait", run)
    assert (tmp_path / "turns").read_text().split() == ["A", "A", "B"]
