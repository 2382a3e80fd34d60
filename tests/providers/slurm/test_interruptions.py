"""What a real Slurm does to jobs, and what becomes of their runs. It takes its time, so a test has several."""

import json
import os
import signal

from tests.support.project import is_alive, processes_under, until

# It saves only when it gets TERM, takes a while over that, and then exits as if all were well.
TRAINER = """
import os, pathlib, signal, sys, time
saved = pathlib.Path(os.environ["GPUYARD_CHECKPOINTS"], os.environ["GPUYARD_RANK"])
if saved.exists():
    sys.exit(print("resumed from", saved.read_text()))
def save(*_):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(2)
    saved.write_text("a checkpoint")
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
print("training")
time.sleep(600)
"""


def start(project, site, *settings, **pool):
    site.declare(**pool)
    return project.json("train", "--detach", *(f"--set={one}" for one in settings))


def history(project, run):
    return [(attempt["result"], attempt["message"]) for attempt in project.json("status", run["id"])["history"]]


def test_preemption_and_the_time_limit_lead_to_a_new_attempt_from_the_checkpoints_with_no_client(project, site):
    project.write("train.py", TRAINER)
    project.job("python3 train.py; echo never")
    no_requeue = project.scratch / "no-requeue"
    site.stand_before("scontrol", f'[ "$1 $2" = "requeue $(cat {no_requeue})" ] && exit 1')
    limited = start(project, site, partition="short", options=["-w n1"])
    preempted = [
        start(project, site, "workers=2", "command=[python3, train.py]", partition="low", options=["-w n2"]),
        start(project, site, partition="scavenge", options=["-w n3"]),
        start(project, site, partition="low", options=["-w n2"]),
    ]
    no_requeue.write_text(preempted[2]["slurm_job"])
    for run in preempted:
        project.until_logged(run["id"], "training")
    project.until_logged(preempted[0]["id"], "training", rank=1)
    before = site.calls()
    site.cluster.run("sbatch", "-w", "n2,n3", "--exclusive", "-o", "/dev/null", "--wrap=true", user="other", cwd="/")
    site.until_ended()

    assert site.calls() == before
    for run in preempted:
        assert history(project, run) == [("node_lost", f"Slurm preempted job {run['slurm_job']}."), ("succeeded", "")]
    reached = f"Slurm's job {limited['slurm_job']} reached its time limit."
    assert history(project, limited) == [("node_lost", reached), ("succeeded", "")]
    for run in [limited, *preempted]:
        assert "never" not in project.log(run["id"])
        assert project.log(run["id"], attempt=2).startswith("resumed from a checkpoint\n")
    jobs = [project.json("status", run["id"])["slurm_job"] == run["slurm_job"] for run in preempted]
    assert jobs == [True, True, False], "a job that may not be requeued is followed by another"


def test_after_a_node_has_failed_no_attempt_starts_while_a_worker_of_the_last_may_still_write(project, site):
    project.job(
        """
        trap '[ $GPUYARD_RANK = 0 ] && touch "$GPUYARD_CHECKPOINTS/saved-on-term" && exit' TERM
        echo $$
        [ $GPUYARD_ATTEMPT = 2 ] && exec ls "$GPUYARD_CHECKPOINTS"
        while :; do touch "$GPUYARD_CHECKPOINTS/1"; sleep 0.1; done
        """,
        workers=2,
        gpus=4,
    )
    run = start(project, site)
    project.until_logged(run["id"], "\n")
    trainer = int(project.until_logged(run["id"], "\n", rank=1))
    node = project.json("status", run["id"])["workers"][1]["node"]
    # The node is cut off from Slurm and from the share, but its processes live on.
    (task,) = [pid for pid in tasks(project) if f"SLURMD_NODENAME={node}" in environment(pid)]
    frozen = [site.cluster.daemons[node].pid, task]
    try:
        for pid in frozen:
            os.kill(pid, signal.SIGSTOP)
        site.cluster.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=a test")
        until(lambda: project.log(run["id"], attempt=2), 300, "the second attempt")
        assert not is_alive(trainer)
    finally:
        for pid in frozen:
            os.kill(pid, signal.SIGCONT)
    site.until_ended()

    ended = project.json("status", run["id"])
    assert [attempt["result"] for attempt in ended["history"]] == ["node_lost", "succeeded"]
    assert node not in ended["history"][1]["nodes"]
    assert "saved-on-term" in project.log(run["id"], attempt=2)


def tasks(project):
    return [
        pid
        for pid, command in processes_under(project.scratch).items()
        if " task " in command and "srun" not in command
    ]


def environment(pid):
    with open(f"/proc/{pid}/environ") as file:
        return file.read().split("\0")


def test_jobs_that_slurm_ended_are_reported_truly_also_once_it_has_forgotten_them(project, site):
    cluster = site.cluster
    project.write("greedy.py", "import time; taken = b'a' * 500_000_000; time.sleep(600)")
    project.job("echo started; sleep 600", retries=1)
    only_in_jobs = '[ -z "$SLURM_JOB_ID" ] || '
    runs = {
        "scancel": start(project, site),
        "killed": start(project, site),
        "waiting": start(project, site, options=["--hold"]),
        "prelude": start(project, site, prelude=f"{only_in_jobs}cat /no/such/module"),
        "scratch": start(project, site, scratch="/proc/none"),
        "memory": start(project, site, "memory=150MiB", "retries=0", "command=python3 greedy.py"),
        "fine": start(project, site, "command=exit 0"),
    }
    for name in ("scancel", "killed"):
        project.until_logged(runs[name]["id"], "started")
    head = [
        pid for pid, command in processes_under(project.scratch).items() if f" head {runs['killed']['id']}" in command
    ]
    os.kill(*head, signal.SIGKILL)
    cluster.run("scancel", runs["scancel"]["slurm_job"], runs["waiting"]["slurm_job"], user="ml")
    for run in runs.values():
        cluster.until_forgotten(run["slurm_job"])

    listing = project.run("runs", "--json")
    assert listing.stderr == ""
    states = {run["id"]: run for run in json.loads(listing.stdout)}
    found = {name: states[run["id"]] for name, run in runs.items()}
    assert {name: (run["state"], run["reason"]) for name, run in found.items()} == {
        "scancel": ("cancelled", None),
        "killed": ("queued", None),
        "waiting": ("failed", "setup"),
        "prelude": ("failed", "setup"),
        "scratch": ("failed", "setup"),
        "memory": ("failed", "exit"),
        "fine": ("succeeded", None),
    }
    assert "as by `scancel`" in found["scancel"]["message"]
    assert "cancelled while it waited" in found["waiting"]["message"]
    assert "/no/such/module" in "".join(found["prelude"]["evidence"])
    assert "/proc/none" in "".join(found["scratch"]["evidence"])
    assert "ran out of memory" in found["memory"]["message"]
    project.until_logged(runs["killed"]["id"], "started", attempt=2)


def test_a_job_that_was_cancelled_in_the_queue_or_not_launched_is_known_while_slurm_remembers_it(project, site):
    project.job("true")
    cancelled, unlaunched = (start(project, site, options=["--hold"]) for _ in range(2))
    site.cluster.run("scancel", cancelled["slurm_job"], user="ml")
    assert project.json("status", cancelled["id"])["state"] == "cancelled"

    folder = project.share / "pools" / "default" / "slurm"
    folder.chmod(0o555)
    site.cluster.run("scontrol", "release", unlaunched["slurm_job"], user="ml")
    until(lambda: not site.cluster.jobs())
    folder.chmod(0o755)
    assert "could not launch" in project.json("wait", unlaunched["id"], status=1)["message"]
