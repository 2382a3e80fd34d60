"""A run's state is true, and nothing of a run outlives it."""

import json
import os
import re
import signal
import tarfile

import pytest

from tests.support.project import is_alive, processes_under, until
from tests.support.slurm import on_each_provider

CONTRACT = {"id", "name", "state", "reason", "message", "exit_code", "failed_rank", "attempts", "metrics"}


def gate(project):
    """A shell line that waits, and the function that lets it go on."""
    path = project.scratch / "gate"
    return f"until [ -e {path} ]; do sleep 0.1; done", path.touch


@on_each_provider
def test_a_job_runs_and_its_results_come_home(project):
    project.job("""echo hello; echo made > "$GPUYARD_OUTPUT/file"; echo '{"loss": 0.25}' >> "$GPUYARD_METRICS" """)
    done = project.run("train", "--json")
    run = json.loads(done.stdout)

    assert run.keys() >= CONTRACT
    assert (run["state"], run["reason"], run["exit_code"], run["attempts"]) == ("succeeded", None, 0, 1)
    assert run["metrics"] == {"loss": 0.25}
    assert "[rank 0] hello" in done.stderr
    folder = project.root / "artifacts" / run["id"]
    assert sorted(os.listdir(folder)) == ["logs", "metrics.jsonl", "output", "run.json"]
    assert (folder / "output" / "file").read_text() == "made\n"
    assert (folder / "logs" / "rank-0.log").read_text() == "hello\n"
    assert [one["id"] for one in project.json("runs")] == [run["id"]]
    assert project.json("status", run["id"][:9])["id"] == run["id"]


@on_each_provider
@pytest.mark.parametrize(("command", "code", "words"), [("exit 3", 3, "status 3"), ("kill -9 $$", 137, "SIGKILL")])
def test_a_script_that_fails_or_is_killed_fails_the_run_for_every_client(project, command, code, words):
    project.job(command)
    for run in (project.json("train", status=1), project.json("wait", "last", status=1)):
        assert (run["state"], run["reason"], run["exit_code"], run["failed_rank"]) == ("failed", "exit", code, 0)
        assert words in run["message"]


@on_each_provider
def test_a_setup_that_fails_or_exits_early_never_passes_for_success(project):
    for setup in ("false\necho unreachable", "exit 0"):
        project.job("echo the command", setup=setup)
        run = project.json("train", status=1)
        assert run["reason"] == "setup"
        assert project.log(run["id"]) == ""


@on_each_provider
def test_what_setup_exports_reaches_the_command_in_the_code_folder(project):
    project.job('echo "$MADE"; ls job.yaml', setup="export MADE=there\ncd /")
    assert project.log(project.json("train")["id"]) == "there\njob.yaml\n"


@on_each_provider
def test_one_failing_rank_stops_the_others_and_is_named(project):
    project.local(nodes=3, gpus=1)
    project.job(
        'echo $$ > "$GPUYARD_CHECKPOINTS/$GPUYARD_RANK"; [ $GPUYARD_RANK = 1 ] || exec sleep 600\n'
        'until [ -s "$GPUYARD_CHECKPOINTS/0" -a -s "$GPUYARD_CHECKPOINTS/2" ]; do sleep 0.1; done\n'
        "echo my last words; exit 7",
        workers=3,
    )
    summary = project.run("train", status=1).stdout
    run = project.json("status", "last")

    assert (run["reason"], run["failed_rank"], run["exit_code"]) == ("exit", 1, 7)
    assert re.search(r"Rank 1 on (local-|n)\d exited with status 7.\n +\| my last words", summary)
    pids = [int(path.read_text()) for path in (project.share / "runs" / run["id"] / "checkpoints").iterdir()]
    assert [is_alive(pid) for pid in pids] == [False] * 3


@on_each_provider
def test_the_first_cause_is_named_even_if_its_victim_exits_first(project):
    project.local(nodes=2, gpus=1)
    project.job(
        "if [ $GPUYARD_RANK = 0 ]; then echo Connection reset by peer; exit 1; fi\n"
        'until ls "$GPUYARD_CHECKPOINTS"/../records/*-0.exit.json; do sleep 0.1; done 2>/dev/null; sleep 1; exit 5',
        workers=2,
    )
    run = project.json("train", status=1)
    assert (run["failed_rank"], run["exit_code"]) == (1, 5)


def test_cancel_leaves_nothing_and_the_next_job_gets_the_gpu(project, provider):
    project.local(gpus=1)
    project.job(
        grace="1s",
        python="""
        import os, signal, time
        if os.fork() == 0:
            os.setsid()
            if os.fork() == 0:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                os.execve("/bin/sh", ["sh", "-c", "echo child $$; exec /bin/sleep 600"], {})
            os._exit(0)
        time.sleep(600)
        """,
    )
    first = project.submit()
    child = int(project.until_logged(first, "child").split()[1])
    second = project.submit("--set", "command=echo $GPUYARD_GPU_IDS")
    waiting = project.json("status", second)
    assert waiting["state"] == "queued"
    why = {"local": "other runs to end: it needs 1 worker with 1 GPU", "slurm": "Waiting for Slurm to start job"}
    assert why[provider] in waiting["message"]
    assert project.json("nodes")[0]["gpus"][0]["run"] == first

    assert project.json("cancel", first)["state"] == "cancelled"
    assert not is_alive(child)
    project.run("wait", first, status=1)
    project.run("wait", second)
    assert project.log(second) == "0\n"


@on_each_provider
def test_a_job_that_exits_leaves_no_child_behind(project):
    project.job("sleep 600 & echo $!")
    assert not is_alive(int(project.log(project.json("train")["id"])))


@on_each_provider
def test_clients_that_want_the_last_gpu_get_it_in_turn(project):
    project.local(gpus=1)
    held = project.scratch / "held"
    project.job(f"mkdir {held} && sleep 0.5 && rmdir {held}")
    for client in [project.start("train") for _ in range(3)]:
        project.finish(client)
    assert [run["attempts"] for run in project.json("runs")] == [1, 1, 1]


@on_each_provider
def test_submissions_with_one_key_make_one_run(project):
    project.job(f"echo ran >> {project.scratch}/count")
    clients = [project.start("train", "--key", "commit: 1/2", "--json", "--out", f"out-{n}") for n in range(3)]
    ids = {json.loads(project.finish(client).stdout)["id"] for client in clients}
    again = project.json("train", "--key", "commit: 1/2", "--set", "name=renamed")

    assert ids == {again["id"]}
    assert (project.scratch / "count").read_text() == "ran\n"
    project.run("rm", again["id"])
    project.run("train", "--key", "commit: 1/2")
    assert (project.scratch / "count").read_text() == "ran\nran\n"


@on_each_provider
def test_ctrl_c_detaches_and_the_run_goes_on(project):
    wait, release = gate(project)
    project.job(f"echo started; {wait}")
    client = project.start("train")
    while "started" not in client.stdout.readline():
        assert client.poll() is None
    client.send_signal(signal.SIGINT)
    said = project.finish(client, status=130).stdout

    run = project.json("status", "last")
    assert run["state"] == "running"
    assert f"gpuyard cancel {run['id']}" in said
    assert "has not ended" in project.run("rm", "last", status=2).stderr
    release()
    project.run("wait", "last")


@on_each_provider
def test_retries_share_checkpoints_and_fetch_takes_the_last_output(project):
    project.job(
        'echo $GPUYARD_ATTEMPT >> "$GPUYARD_CHECKPOINTS/seen"; touch "$GPUYARD_OUTPUT/of-$GPUYARD_ATTEMPT"; '
        "echo try $GPUYARD_ATTEMPT; [ $GPUYARD_ATTEMPT = 3 ]",
        retries=2,
    )
    run = project.submit()
    until(lambda: not any((project.share / "pools" / "default" / "active").iterdir()), what="the end, with no client")
    project.run("fetch", run, "--out", "out", "--checkpoints")

    assert os.listdir(project.root / "out" / "output") == ["of-3"]
    assert (project.root / "out" / "checkpoints" / "seen").read_text() == "1\n2\n3\n"
    assert (project.root / "out" / "logs" / "attempt-1" / "rank-0.log").read_text() == "try 1\n"
    assert project.run("logs", run).stdout == "[rank 0] try 1\n[attempt 2 rank 0] try 2\n[attempt 3 rank 0] try 3\n"
    assert project.json("train", "--set", "retries=1", status=1)["attempts"] == 2


@on_each_provider
def test_a_timeout_ends_the_run_and_is_not_retried(project):
    project.job("sleep 600", timeout="1s", retries=3)
    run = project.json("train", status=1)
    assert (run["reason"], run["attempts"]) == ("timeout", 1)


@on_each_provider
def test_a_run_that_waits_too_long_fails_for_capacity_and_a_queued_one_can_be_cancelled(project):
    project.local(gpus=1)
    project.job("sleep 600")
    project.submit()
    assert project.json("train", "--set", "queue_timeout=1s", status=1)["reason"] == "capacity"
    cancelled = project.json("cancel", project.submit())
    assert (cancelled["state"], cancelled["attempts"]) == ("cancelled", 0)


@on_each_provider
def test_require_judges_the_last_value(project):
    project.job("""printf '{"error": 0.5}\\n{"error": 0.01}' >> "$GPUYARD_METRICS" """, require={"error": "<= 0.01"})
    project.run("train")
    missed = project.json("train", "--set", "require.error=< 0.01", "--set", "require.absent=> 0", status=1)
    assert missed["reason"] == "requirement"
    assert missed["message"] == "error must be < 0.01, but is 0.01. absent must be > 0, but rank 0 never reported it."


def test_a_worker_outlives_its_agent_and_an_upgrade(project):
    wait, release = gate(project)
    project.job(f"echo started; {wait}; echo finished")
    run = project.submit()
    project.until_logged(run, "started")
    os.kill(first := project.pids("agent")[0], signal.SIGKILL)
    until(lambda: set(project.pids("agent")) - {first}, what="the loader to start another agent")

    (current,) = (project.share / "agents").iterdir()
    newer = current.with_name("000002-99.0.0-abc.zip")
    newer.write_bytes(current.read_bytes())
    project.run("train", "--set", "command=true")
    until(lambda: any("99.0.0" in command for command in processes_under(project.scratch).values()))
    release()

    assert project.json("wait", run)["attempts"] == 1
    assert project.log(run) == "started\nfinished\n"
    assert set((project.share / "agents").iterdir()) == {current, newer}, "an older client must add no agent"


@on_each_provider
def test_a_killed_supervisor_loses_no_process_and_costs_no_retry(project):
    project.local(gpus=1)
    project.job("echo pid $$; [ $GPUYARD_ATTEMPT = 2 ] || sleep 600")
    run = project.submit()
    worker = int(project.until_logged(run, "pid").split()[1])
    os.kill(project.pids("supervise")[0], signal.SIGKILL)

    assert [attempt["result"] for attempt in project.json("wait", run)["history"]] == ["node_lost", "succeeded"]
    assert not is_alive(worker)


@on_each_provider
def test_a_sweep_fills_the_gpus_and_its_id_stands_for_all_its_runs(project):
    project.local(nodes=2, gpus=2)
    project.job(
        f"touch {project.scratch}/in-$LR-$B; until [ $(ls {project.scratch}/in-* | wc -l) = 4 ]; do sleep 0.1; done; "
        'echo "$LR $B" > "$GPUYARD_OUTPUT/values"',
        sweep={"LR": ["1e-4", "0.10"], "B": ["32", "064"]},
    )
    runs = project.json("train", "--out", "out")

    values = [(project.root / "out" / run["id"] / "output" / "values").read_text() for run in runs]
    assert values == ["1e-4 32\n", "1e-4 064\n", "0.10 32\n", "0.10 064\n"]
    assert len(project.json("status", runs[0]["sweep"])) == len(project.json("status", "last")) == 4
    assert project.json("status", runs[2]["id"])["sweep_values"] == {"LR": "0.10", "B": "32"}
    assert len(project.json("rm", runs[0]["sweep"])["removed"]) == 4
    assert project.json("runs") == []
    assert list((project.share / "packs").iterdir()) == []


@on_each_provider
def test_resume_starts_from_a_copy_of_an_ended_runs_checkpoints(project):
    project.job('echo more >> "$GPUYARD_CHECKPOINTS/steps"; cat "$GPUYARD_CHECKPOINTS/steps"')
    first = project.json("train")["id"]
    second = project.json("train", "--resume", first)

    assert (second["resumes"], project.log(second["id"])) == (first, "more\nmore\n")
    assert (project.share / "runs" / first / "checkpoints" / "steps").read_text() == "more\n"
    project.run("train", "--set", "command=true")
    assert "wrote no checkpoints" in project.run("train", "--resume", "last", status=2).stderr


@on_each_provider
def test_a_failure_is_diagnosed_and_debug_gathers_the_evidence(project):
    project.job(python="import no_such_module")
    assert "The Python module `no_such_module` is missing" in project.run("train", status=1).stdout
    with tarfile.open(project.json("debug", "last")["bundle"]) as bundle:
        names = {name.rpartition("/")[2] for name in bundle.getnames()}
    assert names >= {"plan.json", "run.json", "nodes.json", "rank-0.log", "worker-0001-0.held.json"}


@on_each_provider
def test_a_name_that_is_no_run_or_several_is_refused(project):
    assert "no runs yet" in project.run("status", "last", status=2).stderr
    project.job("true", name="same")
    ids = [project.submit(), project.submit()]
    assert all(run in project.run("status", "same", status=2).stderr for run in ids)
    assert "has no run" in project.json("rm", "../..", status=2)["error"]["message"]
    assert project.json("status", "last")["id"] == ids[1]
