"""What is asked of a real Slurm, and what users are told of it."""

import itertools
import json
import re
import subprocess

from tests.support.gpus import FakeGpus
from tests.support.project import processes_under, until
from tests.support.slurm import USERS, Site

HELD = ["--hold"]


def test_workers_get_the_gpus_that_slurm_gave_and_ranks_that_frameworks_can_read(project, site):
    gpus = FakeGpus(project.scratch / "gpus", 4)
    site.declare(gpu_type="a100", prelude=["echo a banner", f"export PATH={gpus.folder}:$PATH FROM_PRELUDE='a b'"])
    site.cluster.run("sbatch", "-w", "n1", "--gres=gpu:2", "-o", "/dev/null", "--wrap=sleep 600", user="other", cwd="/")
    until(lambda: set(site.cluster.jobs().values()) == {"RUNNING"})
    assert [gpu["is_taken"] for gpu in project.json("nodes")[0]["gpus"]] == [True, True, False, False]

    python = "import json, os; print(json.dumps({**os.environ, 'uid': os.getuid()}))"
    project.job(python=python, workers=5, gpus=2, cpus=2, memory="1GiB")
    run = project.json("train")
    seen = [json.loads(project.log(run["id"], rank=rank)) for rank in range(5)]

    places = [(env["GPUYARD_NODE"], env["CUDA_VISIBLE_DEVICES"]) for env in seen]
    assert places == [("n1", "2,3"), ("n2", "0,1"), ("n2", "2,3"), ("n3", "0,1"), ("n3", "2,3")]
    assert [env["SLURM_PROCID"] for env in seen] == [env["SLURM_NODEID"] for env in seen] == list("01234")
    for env in seen:
        assert (env["uid"], env["FROM_PRELUDE"], env["SLURM_JOB_ID"]) == (USERS["ml"], "a b", run["slurm_job"])
        assert (env["SLURM_NTASKS"], env["SLURM_LOCALID"], env["SLURM_CPUS_PER_TASK"]) == ("5", "0", "2")
    usage = project.share / "runs" / run["id"] / "attempts" / "1" / "usage" / "rank-0.jsonl"
    assert usage.exists()
    until(lambda: not processes_under(project.scratch), what="nothing to be left on any node")
    listing = ["ps", "eww", "-u", USERS["ml"], "-o", "command="]  # with their variables, which name their cluster
    until(lambda: site.env["SLURM_CONF"] not in site.cluster.run(*listing, check=False), what="its link to end")


def test_on_the_cluster_itself_a_job_gets_none_of_the_callers_variables(project, site):
    project.job("env")
    site.move_in(share=f"{project.scratch}/100%just-$USER")
    project.share = project.scratch / "100%just-ml"
    inherited = {"SLURM_NTASKS": "7", "SLURM_MEM_PER_NODE": "99999", "SQUEUE_STATES": "F", "MY_TOKEN": "private"}
    log = project.log(project.json("train", env=inherited)["id"])
    assert "SLURM_NTASKS=1\n" in log
    assert "private" not in log


def test_two_users_run_side_by_side_each_under_their_own_account(project, lab, site):
    project.job(f"touch {project.scratch}/$(id -un); until [ -e {project.scratch}/go ]; do sleep 0.1; done", gpus=2)
    common = project.scratch / "common"
    common.mkdir()
    common.chmod(0o777)
    runs = {}
    for one in (site, Site(project, lab, site.cluster, "other")):
        one.declare(share=str(common), prelude="umask 0", options=["--nodelist=n1"])
        runs[one.user] = project.submit()
        until((project.scratch / one.user).exists)
    listed = {run["id"]: run for run in project.json("runs")}
    assert [listed[run]["workers"][0]["gpus"] for run in runs.values()] == [[0, 1], [2, 3]]
    (project.scratch / "go").touch()
    assert [project.json("wait", run)["attempts"] for run in runs.values()] == [1, 1]


def test_what_can_never_start_is_refused_at_once_and_leaves_nothing(project, site):
    project.job("true")
    for pool, settings, words in [
        ({}, ["gpus=5"], "3 nodes with 4 GPUs hold 0 such workers each"),
        ({"partition": "short"}, ["gpus=4", "workers=3"], "so 2 of 3 fit"),
        ({"partition": "short", "options": ["-t 5"]}, [], "ask for 5m, and partition short allows 1m"),
        ({"partition": "mian"}, [], "Did you mean `main`?"),
        ({"gpu_type": "h100"}, [], "no GPU of type `h100`"),
        ({"options": ["-C", "ib"]}, ["sweep.N=[1,2]"], "Invalid feature specification"),
    ]:
        site.declare(**pool)
        assert words in project.run("train", "--key=k", *(f"--set={one}" for one in settings), status=2).stderr
    assert [check["name"] for check in project.json("doctor", status=3) if check["status"] == "failed"] == ["sbatch"]
    assert project.json("runs") == []
    assert site.cluster.jobs() == {}
    assert not [*project.share.glob("pools/*/active/*"), *project.share.glob("keys/*")]

    site.declare(options=["--ntasks-per-node=1"])
    assert "can never fit" in project.run("train", "--dry-run", "--set=workers=4", status=2).stderr
    site.declare(share="/scratch/a\\b")
    assert "no backslash" in project.run("train", status=2).stderr
    site.declare(prelude="module load nothing")
    assert "failed with status 127, at: module load nothing" in project.run("train", status=3).stderr
    site.declare(share="$SCRATCH/gpuyard")
    assert "names a variable that is not set" in project.run("runs", status=3).stderr
    site.declare()
    assert "gpuyard shell RUN" in project.run("exec", "--", "true", status=2).stderr


def test_a_thousand_trials_are_one_array_that_is_asked_about_once_in_ten_seconds(project, site):
    site.declare(options=HELD)
    project.job("true", sweep={name: list("0123456789") for name in "ABC"})
    first = project.json("train", "--detach")[0]
    assert len(site.calls("sbatch")) == 1
    assert len(site.cluster.jobs()) == 1000

    said = project.json("status", first["id"])
    assert said["message"] == (
        f"Waiting for Slurm to start job {first['slurm_job']}: it is held, until `scontrol release "
        f"{first['slurm_job']}` (JobHeldUser)."
    )
    before = len(site.calls())
    client = project.start("wait", first["sweep"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    until(lambda: len(site.calls()) >= before + 2)
    client.kill()
    assert all(later - earlier >= 10 for (earlier, _), (later, _) in itertools.pairwise(site.calls()[before:]))

    assert {run["state"] for run in project.json("cancel", first["sweep"])} == {"cancelled"}
    assert site.cluster.jobs() == {}
    assert len(site.calls("scancel")) == 1


def test_a_sweep_is_cut_into_arrays_as_large_as_the_site_allows(project, site):
    site.stand_before("scontrol", '[ "$1" = show ] && { $real "$@" | sed "/^MaxArraySize/s/1001/2/"; exit; }')
    project.job("echo $N", sweep={"N": list("abcde")})
    runs = project.json("train")
    assert [project.log(run["id"]) for run in runs] == ["a\n", "b\n", "c\n", "d\n", "e\n"]
    assert [re.findall(r"--array=\S+", call) for _, call in site.calls("sbatch")] == [["--array=0-1"]] * 2 + [[]]


def test_a_lost_answer_from_sbatch_doubles_no_run(project, site):
    count, scratch = project.scratch / "count", project.scratch
    project.job(f"echo $GPUYARD_RUN >> {count}")
    timed_out = "echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1"

    site.stand_before("sbatch", f'$real "$@" >/dev/null; {timed_out}')
    queued_anyway = project.json("train")["id"]
    assert len(site.calls("sbatch")) == 1

    # The first request reaches Slurm only after the second, while that one's job is running.
    late = f'cat > {scratch}/script; printf "%s\\n" "$@" > {scratch}/options'
    site.stand_before("sbatch", f"if mkdir {scratch}/once; then {late}; {timed_out}; fi")
    project.job(f"echo $GPUYARD_RUN >> {count}; echo started; until [ -e {scratch}/go ]; do sleep 0.1; done")
    overtaken = project.submit()
    project.until_logged(overtaken, "started")
    options = (scratch / "options").read_text().splitlines()
    job = site.cluster.run("sbatch", *options, scratch / "script", user="ml", cwd="/")
    until(lambda: job not in site.cluster.jobs())
    (scratch / "go").touch()

    assert project.json("wait", overtaken)["attempts"] == 1
    assert count.read_text().split() == [queued_anyway, overtaken]


def test_a_run_whose_client_never_reached_slurm_is_submitted_by_the_next(project, site):
    project.job("true", sweep={"N": ["1", "2"]})
    site.stand_before("scontrol", "echo 'Unable to contact slurm controller' >&2; exit 1")
    assert "Do not submit it again" in project.run("train", status=3).stderr
    site.stand_before("scontrol", "")
    assert [run["state"] for run in project.json("wait", "last")] == ["succeeded"] * 2
    assert len(site.calls("sbatch")) == 1


def test_while_slurm_does_not_answer_no_run_is_taken_for_lost(project, site):
    site.declare(options=HELD, ssh={"client": "openssh"})
    project.job("true")
    run = project.submit()
    site.stand_before("squeue", "echo 'slurm_load_jobs error: Unable to contact slurm controller' >&2; exit 1")
    done = project.run("status", run, "--json")
    assert json.loads(done.stdout)["state"] == "queued"
    assert "Unable to contact slurm controller" in done.stderr


def test_another_cluster_that_mounts_the_same_share_leaves_this_ones_runs_alone(project, site):
    site.declare(options=["--hold"])
    project.job("true", gpus=0)
    run = project.submit()
    site.stand_before("squeue", "exit 0")
    site.stand_before("scontrol", "echo 'ClusterName = other'; exit 0")
    assert project.json("status", run)["state"] == "queued"
    for command in ("squeue", "scontrol"):
        site.stand_before(command, "")
    assert "it is held" in project.json("status", run)["message"]
    project.run("cancel", run)
