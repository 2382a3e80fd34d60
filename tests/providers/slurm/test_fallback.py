"""A run moves between two pools of a real Slurm, with no client attached."""

from tests.support.project import until

MAIN = {"main": {"partition": "main", "prelude": "export WHERE=main"}}
BOTH = ["default", "main"]


def test_a_run_that_was_evicted_three_times_goes_on_in_its_next_pool_from_its_checkpoints(project, site):
    site.declare(partition="scavenge", options=["-w n1"], others=MAIN)
    project.job(
        """
        [ -n "$WHERE" ] && exec ls "$GPUYARD_CHECKPOINTS"
        touch "$GPUYARD_CHECKPOINTS/$GPUYARD_ATTEMPT"; echo started; sleep 600
        """,
        pool=BOTH,
        queue_timeout="off",
    )
    run = project.json("train", "--detach")
    project.job("true", after=run["id"], pool="main")
    follower = project.submit()
    for attempt in (1, 2, 3):
        project.until_logged(run["id"], "started", attempt=attempt)
        site.cluster.run("sbatch", "-w", "n1", "--exclusive", "-o", "/dev/null", "--wrap=true", user="other", cwd="/")
    site.until_ended()
    until(lambda: not site.cluster.jobs(), what="the first pool's job to be gone")

    ended = project.json("status", run["id"])
    assert [(one["pool"], one["result"]) for one in ended["history"]] == [
        *[("default", "node_lost")] * 3,
        ("main", "succeeded"),
    ]
    assert project.log(run["id"], attempt=4).split() == ["1", "2", "3"]
    assert project.json("status", follower)["state"] == "succeeded"


def test_a_sweep_that_waits_past_its_queue_timeout_moves_as_one_array(project, site):
    site.declare(options=["--hold"], others=MAIN)
    project.job("echo $WHERE", pool=BOTH, queue_timeout="8s", sweep={"N": ["1", "2"]})
    trials = project.json("train", "--detach")
    site.until_ended()
    until(lambda: not site.cluster.jobs(), what="the first pool's jobs to be gone")

    ended = project.json("status", trials[0]["sweep"])
    assert [(run["pool"], project.log(run["id"])) for run in ended] == [("main", "main\n")] * 2
    assert [run["slurm_job"].partition("_")[2] for run in ended] == ["0", "1"]


def test_a_run_that_starts_or_is_cancelled_in_time_leaves_no_job_behind(project, site):
    site.declare(others={"main": {"options": ["--hold"]}})
    project.job("true", pool=BOTH)
    assert project.json("train")["pool"] == "default"
    project.run("cancel", project.submit("--set=pool=[main, default]"))
    assert sum(".alarm" in call for _, call in site.calls("sbatch")) == 2
    until(lambda: not site.cluster.jobs())


def test_a_job_that_slurm_refuses_goes_to_the_next_pool_and_leaves_nothing_if_all_refuse(project, site):
    project.job("echo $WHERE", pool=BOTH)
    site.declare(options=["-C ib"], others={"main": {"options": ["-C nvlink"]}})
    assert "Invalid feature specification" in project.run("train", status=2).stderr
    assert not [*project.share.glob("pools/*/active/*"), *project.share.glob("runs/*")]

    site.declare(options=["-C ib"], others=MAIN)
    run = project.json("train")
    assert (run["pool"], project.log(run["id"])) == ("main", "main\n")
    assert "Invalid feature specification" in run["warnings"][0]
