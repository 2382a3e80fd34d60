"""`run`, `rerun` and `--resume`, as far as their plans."""

import json
import shutil
from types import SimpleNamespace

import pytest
import yaml

from gpuyard import api
from gpuyard.client.listener import Listener
from gpuyard.client.stack import Selection, StackClient
from gpuyard.client.submit.prepare import prepare_job
from gpuyard.errors import Refused
from gpuyard.runs.journal import Exit
from gpuyard.share.layout import RunPaths
from gpuyard.spec.job import Job, job_here
from gpuyard.spec.project import select_target

EVERYTHING = {
    "version": 1,
    "name": "My job",
    "command": "python train.py",
    "setup": "true",
    "packages": ["numpy"],
    "strict": True,
    "code": ".",
    "image": "example.org/team/image:1",
    "registry": {"username": "ada", "password_secret": "PASSWORD"},
    "root": True,
    "engine": "pytorch",
    "pool": "default",
    "priority": "low",
    "workers": 2,
    "gpus": 0,
    "cpus": 0.25,
    "memory": "100MB",
    "inputs": {"data": "data", "big": "node:/data"},
    "env": {"EMPTY": "", "NO": "no"},
    "secrets": ["TOKEN"],
    "keep": ["*.pt", "!last.pt"],
    "checkpoints": ["out", "model.pt/"],
    "metrics": {"loss": "loss (\\S+)"},
    "retries": 2,
    "timeout": "1.5h",
    "queue_timeout": "off",
    "stall_timeout": "off",
    "grace": "0.5s",
    "budget": 3,
    "require": {"loss": "< 1"},
    "sweep": {"LR": {"uniform": [1, 2]}},
    "search": {"trials": 2, "parallel": 1, "metric": "score", "goal": "max", "stop_early": True, "min_step": 5},
}


def stored(idle, run):
    return json.loads((idle.project.share / RunPaths(run).plan).read_text())["body"]


def with_checkpoint(idle, run):
    idle.start(run)
    idle.share.write({f"{RunPaths(run).checkpoints}/last": b"1"})
    idle.end(run)
    return run


def test_run_needs_no_job_file_and_neither_does_a_set_command(idle):
    (idle.project.root / "job.yaml").unlink()
    idle.project.write("mine.py", "")
    ran = json.loads(idle.cli("run", "--dry-run", "--json", "--workers=2", "--", "python", "mine.py", "--json").out)
    trained = idle.json("train", "--dry-run", "--set=command=python mine.py")
    assert (ran["command"], ran["strict"], ran["shape"]["workers"]) == (["python", "mine.py", "--json"], True, 2)
    assert (trained["name"], trained["code"]["files"], trained["code"]) == ("project", 3, ran["code"])
    assert "gpuyard run -- python mine.py --lr 1" in idle.cli("run", "python", "mine.py", "--lr", "1", status=2).err
    assert "given twice" in idle.cli("run", "--set=command=ls", "--", "true", status=2).err


def test_files_lists_what_would_be_sent_and_warns_of_an_environment_but_not_of_a_link_to_an_input(idle):
    (rows := idle.project.scratch / "rows.csv").write_text("1,2\n")
    (idle.project.root / "data.csv").symlink_to(rows)
    (idle.project.root / "elsewhere").symlink_to(idle.project.home)
    idle.project.write("env/pyvenv.cfg", "")
    idle.project.write(".gitignore", "*.yaml\n")
    result = idle.cli("train", "--files", "--json", "--set=inputs.rows=data.csv")
    sent = {"code/.gitignore": 7, "code/data.csv": 0, "code/elsewhere": 0, "code/env/pyvenv.cfg": 0}
    assert {one["path"]: one["size_bytes"] for one in json.loads(result.out)} == sent | {"inputs/rows/rows.csv": 4}
    assert ("env/ is a Python environment of 1 file" in result.err, idle.queued()) == (True, [])
    assert ("elsewhere is a link" in result.err, "data.csv is a link" in result.err) == (True, False)


def test_a_job_file_after_the_dashes_is_still_the_job(idle):
    idle.project.job("other", file="other.yaml")
    assert json.loads(idle.cli("train", "--dry-run", "--json", "--", "other.yaml").out)["command"] == "other"
    assert json.loads(idle.cli("train", "--dry-run", "--json", "--", "-v").out)["command"] == "true -v"


def test_a_rerun_has_every_field_of_the_stored_plan_whatever_the_folder_holds_now(idle, monkeypatch):
    assert Job.model_fields.keys() - EVERYTHING.keys() == {"build", "after"}
    for name in ("TOKEN", "PASSWORD"):
        monkeypatch.setenv(name, "secret")
    idle.project.local(runtime="docker", nodes=2, gpus=0)
    idle.project.write("data/rows", "1")
    idle.project.write("job.yaml", yaml.safe_dump(EVERYTHING | {"after": idle.submit()}))
    sweep = idle.submit()
    shutil.rmtree(idle.project.root / "data")
    idle.project.job("changed")
    for number, again in enumerate(idle.by("bob").json("rerun", sweep, "--dry-run"), 1):
        first = stored(idle, f"{sweep}-{number}")
        assert {name for name in first if first[name] != again[name]} == {"id", "sweep", "origin", "reruns"}
        assert (again["reruns"], again["origin"]["submitted_by"]) == (first["id"], "bob")


def test_a_rerun_takes_changes_and_a_sweeps_failed_trials(idle):
    sweep = idle.submit("--set=sweep={LR: [1, 2, 3]}")
    assert "No run of" in idle.cli("rerun", sweep, "--failed", status=2).err
    for number, reason in enumerate(["succeeded", "exit", "exit"], 1):
        idle.start(f"{sweep}-{number}")
        idle.end(f"{sweep}-{number}", Exit(reason, began=True))
    failed = idle.json("rerun", sweep, "--failed", "--set=retries=4", "--dry-run")
    assert [(plan["sweep_values"], plan["retries"]) for plan in failed] == [({"LR": "2"}, 4), ({"LR": "3"}, 4)]
    alone = idle.json("rerun", f"{sweep}-2", "--set=env.SEED=7", "--dry-run")
    assert (alone["sweep"], alone["env"]) == (None, {"LR": "2", "SEED": "7"})
    wider = idle.json("rerun", sweep, "--set=sweep.SEED=[1, 2]", "--dry-run")
    assert [plan["reruns"][-1] for plan in wider] == list("112233")


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("code=.", "gpuyard fetch --code"),
        ("env.LR=5", "LR is a variable of the sweep"),
        ("gpus=9", "can never fit"),
        ("worker=2", "Did you mean `workers`"),
        ("packages=[-e .]", "can only be names or URLs"),
        ("packages=job.yaml", "neither pip nor uv"),
    ],
)
def test_a_change_that_a_rerun_cannot_take_is_refused(idle, setting, words):
    sweep = idle.submit("--set=sweep.LR=[1, 2]")
    assert words in idle.cli("rerun", sweep, f"--set={setting}", status=2).err


def test_a_rerun_of_code_that_was_cleared_is_refused(idle):
    run = idle.finished()
    idle.share.remove(["packs"])
    assert "have been cleared from the share" in idle.cli("rerun", run, status=2).err


def test_resuming_carries_the_settings_and_arguments_over_and_says_what_differs(idle, monkeypatch):
    idle.project.write("data/rows", "1")
    submitted = idle.cli("train", "-d", "--json", "--set=env.LR=5", "--set=inputs.d=data", "job.yaml", "--", "a b")
    first = with_checkpoint(idle, json.loads(submitted.out)["id"])
    idle.project.job("true", env={"LR": 1}, retries=3)
    monkeypatch.chdir(idle.project.root / "stacks")
    result = idle.cli("train", "../job.yaml", "-d", "--json", "--resume", first, "--set=env.SEED=2")
    plan = stored(idle, json.loads(result.out)["id"])
    assert (plan["env"], plan["command"], list(plan["inputs"])) == ({"LR": "5", "SEED": "2"}, "true 'a b'", ["d"])
    assert f"Carried over from {first}: --set env.LR=5 --set inputs.d={idle.project.root}/data" in result.err
    differing = [line.split(":")[0].strip() for line in result.err.splitlines() if " -> " in line]
    assert sorted(differing) == ["code", "env.SEED", "retries"]


def test_resuming_a_trial_resumes_that_trial_alone_and_so_does_resuming_that_again(idle):
    idle.project.job("true", sweep={"LR": [1, 2], "DEPTH": [3, 4]})
    run = f"{idle.submit()}-3"
    for _ in range(2):
        run = idle.submit("--resume", with_checkpoint(idle, run))
        assert (stored(idle, run)["env"], stored(idle, run)["sweep"]) == ({"LR": "2", "DEPTH": "3"}, None)


def test_a_run_is_resumed_with_its_own_job_file_or_command_and_not_the_folders_default(idle):
    first = json.loads(idle.cli("run", "-d", "--json", "--set=retries=1", "--", "python", "a.py").out)["id"]
    plan = idle.json("train", "--dry-run", "--resume", with_checkpoint(idle, first))
    assert (plan["command"], plan["retries"], plan["strict"]) == (["python", "a.py"], 1, True)
    idle.project.job("other", file="other.yaml")
    second = with_checkpoint(idle, idle.submit("other.yaml"))
    assert idle.json("train", "--dry-run", "--resume", second)["command"] == "other"
    assert idle.json("train", "job.yaml", "--dry-run", "--resume", second)["command"] == "true"


def test_the_api_runs_a_command_adds_arguments_and_reruns(idle):
    ran = api.run(["python", "a.py", 3], settings={"retries": 2})
    (again,) = api.rerun(ran.id, settings={"env.LR": 0.1})
    plan = stored(idle, again.id)
    assert (plan["command"], plan["retries"], plan["env"]) == (["python", "a.py", "3"], 2, {"LR": "0.1"})
    assert stored(idle, api.submit(arguments=["a b"]).id)["command"] == "true 'a b'"


def test_a_job_that_names_no_pool_is_told_when_its_pools_lack_the_resumed_run(idle):
    client = StackClient(select_target(None), Listener())
    elsewhere = Selection(SimpleNamespace(name="other"), [SimpleNamespace(id="earlier")])
    with pytest.raises(Refused, match="on the share of pool other, not of default"):
        prepare_job(client, job_here({"command": "true"}, []), resumed=elsewhere)
