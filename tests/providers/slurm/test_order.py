"""Priorities, chains and `parallel` on a real Slurm, with no client attached."""

import itertools
import re

from tests.support.project import until
from tests.support.slurm import Site


def submit(project, command, **fields):
    project.job(command, **fields)
    return project.json("train", "--detach")


def gate(project):
    """A file, and a command that waits for it."""
    path = project.scratch / "go"
    return path, f"until [ -e {path} ]; do sleep 0.1; done"


def options(site, name):
    return [found for _, call in site.calls("sbatch") for found in re.findall(rf"--{name}=(\S+)", call)]


def test_runs_start_by_their_priority(project, site):
    site.stand_in_for_local(nodes=1, gpus=1)
    blocker = site.cluster.run("sbatch", "--parsable", "-wn1", "-o/dev/null", "--wrap=sleep 600", user="other", cwd="/")
    until(lambda: site.cluster.jobs() == {blocker: "RUNNING"})
    order = project.scratch / "order"
    runs = [submit(project, f"echo {name} >> {order}", priority=name) for name in ("low", "normal", "high")]
    assert [run["place_in_line"] for run in runs] == [None] * 3
    site.cluster.run("scancel", blocker)
    site.until_ended()
    assert order.read_text().split() == ["high", "normal", "low"]


def test_a_chain_runs_in_order_across_pools_and_users_and_waits_without_nodes(project, lab, site):
    (go, wait), order = gate(project), project.scratch / "order"
    shared = {"share": str(site.share), "prelude": "umask 0"}
    site.share.mkdir()
    site.share.chmod(0o777)
    site.stand_before("scontrol", '[ "$1" = show ] && { $real "$@" | sed "/^MaxArraySize/s/1001/2/"; exit; }')
    site.declare(**shared)
    trials = submit(project, f"{wait}; sleep $N; echo trial >> {order}", sweep={"N": ["2", "1", "0"]})
    other = Site(project, lab, site.cluster, "other")
    other.declare(**shared, others={"short": shared | {"partition": "short", "options": ["-d singleton"]}})
    second = submit(project, f"echo second >> {order}", after=trials[0]["sweep"], pool="short", queue_timeout="2m")
    third = submit(project, f"echo third >> {order}", after=second["id"])

    arrays = ":".join(dict.fromkeys(trial["slurm_job"].partition("_")[0] for trial in trials))
    assert options(other, "dependency") == [f"singleton,afterany:{arrays}", f"afterany:{second['slurm_job']}"]
    assert project.json("status", third["id"])["message"] == f"Waiting for {second['id']} to succeed."
    assert site.cluster.jobs("--user=other") == {run["slurm_job"]: "PENDING" for run in (second, third)}
    go.touch()
    site.until_ended()
    assert order.read_text().split() == ["trial"] * 3 + ["second", "third"]

    late = submit(project, "true", after=[third["id"], trials[0]["id"]])
    assert project.json("wait", late["id"])["state"] == "succeeded"
    assert len(options(other, "dependency")) == 2


def test_a_failure_ends_the_whole_chain_before_its_jobs_get_nodes(project, site):
    go, wait = gate(project)
    first = submit(project, f"{wait}; sleep $N; [ $N = 2 ]", sweep={"N": ["0", "2"]})[0]["sweep"]
    site.declare(options=["--hold"])
    second = submit(project, "true", after=first, sweep={"N": ["1", "2"]})[0]["sweep"]
    third = submit(project, "true", after=second)
    go.touch()
    site.until_ended()
    until(lambda: not site.cluster.jobs(), what="the held jobs to be cancelled")
    ended = [run for run in project.json("runs") if run["sweep"] != first]
    assert [(run["state"], run["reason"]) for run in ended] == [("failed", "dependency")] * 3

    submitted = len(site.calls("sbatch"))
    project.job("true", after=third["id"])
    assert project.json("train", status=1)["message"] == f"It was to follow {third['id']}, which has failed."
    assert len(site.calls("sbatch")) == submitted


def test_a_job_finds_out_that_the_one_before_was_cancelled_in_slurm(project, site):
    site.declare(options=["--hold"])
    first = submit(project, "true")
    site.declare()
    second = submit(project, "true", after=first["id"])
    site.cluster.run("scancel", first["slurm_job"], user="ml")
    site.until_ended()
    assert project.json("status", second["id"])["message"] == f"It was to follow {first['id']}, which was cancelled."


def test_parallel_holds_within_an_array_and_across_several(project, site):
    site.stand_before("scontrol", '[ "$1" = show ] && { $real "$@" | sed "/^MaxArraySize/s/1001/3/"; exit; }')
    count = project.scratch / "count"
    submit(
        project, f"echo 1 >> {count}; sleep 2; echo -1 >> {count}", sweep={"N": list("abcd")}, search={"parallel": 2}
    )
    site.until_ended()
    assert options(site, "array") == ["0-2%2"]
    changes = list(map(int, count.read_text().split()))
    assert len(changes) == 8
    assert max(itertools.accumulate(changes)) <= 2


def test_a_trial_that_waits_for_its_sweeps_throttle_uses_none_of_its_queue_timeout(project, site):
    trials = submit(project, "sleep $N", sweep={"N": ["9", "0"]}, search={"parallel": 1}, queue_timeout="8s")
    assert [run["state"] for run in project.json("wait", trials[0]["sweep"])] == ["succeeded"] * 2


def test_a_throttled_sweep_times_out_once_none_of_its_trials_has_run_for_that_long(project, site):
    go, wait = gate(project)
    first, second, third = submit(project, wait, sweep={"N": [1, 2, 3]}, search={"parallel": 1}, queue_timeout="8s")
    site.cluster.run("scontrol", "hold", third["slurm_job"])
    project.run("cancel", first["id"])
    until(lambda: project.json("status", second["id"])["ran_s"] > 9)
    assert project.json("status", third["id"])["state"] == "queued"
    go.touch()
    assert [run["reason"] for run in project.json("wait", first["sweep"], status=1)][1:] == [None, "capacity"]


def test_a_poor_trial_is_pruned_and_its_job_is_no_failure(project, site):
    trials = submit(
        project,
        'echo "iter 1 score $SCORE"; [ $SCORE = 9 ] || sleep 600; echo "iter 2 score $SCORE"',
        metrics={"step": r"iter (\d+)", "score": r"score (\d+)"},
        sweep={"SCORE": [9, 1]},
        search={"metric": "score", "goal": "max", "stop_early": True, "parallel": 1},
    )
    site.until_ended()
    good, poor = project.json("wait", trials[0]["sweep"])
    assert (good["state"], poor["state"], poor["reason"]) == ("succeeded", "cancelled", "pruned")
    until(lambda: not site.cluster.jobs())
    assert "JobState=COMPLETED" in site.cluster.run("scontrol", "show", "job", poor["slurm_job"])
