"""A run moves between two pools of a real Slurm, with no client attached."""

from tests.support.project import until

MAIN = {"main": {"partition": "main", "prelude": "export WHERE=main"}}
BOTH = ["default", "main"]


def test_a_run_that_was_evicted_three_times_goes_on_in_its_next_pool_and_its_followers_wait_on(project, site):
    go, no_requeue = project.scratch / "go", project.scratch / "no-requeue"
    site.stand_before("scontrol", f'[ "$1 $2" = "requeue $(cat {no_requeue})" ] && exit 1')
    site.declare(partition="scavenge", options=["-w n1"], others=MAIN)
    project.job(
        f"""
        touch "$GPUYARD_CHECKPOINTS/$GPUYARD_ATTEMPT"; ls "$GPUYARD_CHECKPOINTS"; echo "started $WHERE"
        until [ -e {go} ]; do sleep 0.1; done
        """,
        pool=BOTH,
        queue_timeout="off",
    )
    run = project.json("train", "--detach")
    project.job(f"test -e {go}", after=run["id"], pool="main", queue_timeout="40s")
    replaced = project.json("train", "--detach")
    requeued = project.json("train", "--detach", "--set=sweep.N=[1,2]", "--set=search.parallel=1")
    no_requeue.write_text(replaced["slurm_job"])
    for attempt in (1, 2, 3):
        project.until_logged(run["id"], "started", attempt=attempt)
        site.cluster.run("sbatch", "-w", "n1", "--exclusive", "-o", "/dev/null", "--wrap=true", user="other", cwd="/")
    assert project.until_logged(run["id"], "started", attempt=4).split() == ["1", "2", "3", "4", "started", "main"]

    def waiting_for_a_new_job():
        rows = site.cluster.run("squeue", "-h", "-r", "-t", "PENDING", "-o", "%E").splitlines()
        return [row for row in rows if row.startswith("afterany") and f":{run['slurm_job']}(" not in row]

    until(lambda: len(waiting_for_a_new_job()) == 3)
    go.touch()
    site.until_ended()
    until(lambda: not site.cluster.jobs(), what="the first pool's job to be gone")

    ended = {one["id"]: one for one in project.json("runs")}
    history = [(one["pool"], one["result"]) for one in ended[run["id"]]["history"]]
    assert history == [*[("default", "node_lost")] * 3, ("main", "succeeded")]
    assert {one["state"] for one in ended.values()} == {"succeeded"}
    keeps_job = [ended[one["id"]]["slurm_job"] == one["slurm_job"] for one in (*requeued, replaced)]
    assert keeps_job == [True, True, False]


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
