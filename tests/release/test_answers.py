"""A release and today's code get the same commands, and their JSON and their workers' variables are compared."""

import functools
import json
import re
import signal
from dataclasses import dataclass

import pytest

from tests.infra.stack_files import shipped
from tests.release.releases import newest_unless_in_ci, scratch_project, side_by_side
from tests.release.surfaces import lost_keys
from tests.support.project import GUARD, until
from tests.support.sshd import free_port

# test_azure.py and test_pulumi_state.py compare the first five. `spark-ui` needs a live Spark, which is slow to start.
# `schema` prints a JSON Schema, which test_names.py compares.
ELSEWHERE = {"cost", "scale", "preview", "up", "destroy", "spark-ui", "schema"}
ENGINES = ["none", "tensorflow", "pytorch", "spark"]
OF_THE_SHELL = {"_", "PWD", "OLDPWD", "SHLVL"}

SAVE_VARIABLES = """python3 -c 'import json, os; print(json.dumps(dict(os.environ)))' \
    > "$GPUYARD_OUTPUT/variables-$GPUYARD_RANK.json" """
REPORT = """echo '{"step": 1, "loss": 0.5}' >> "$GPUYARD_METRICS"; echo done"""


@dataclass
class Answers:
    documents: dict  # by the verb, and after a comma the case
    variables: dict  # by engine: what the last rank was given
    environment: dict  # of the client


def ask_everything(code, project):
    client, documents = code.client(project), {}

    def ask(name, *arguments, **options):
        documents[name] = client.json(*name.partition(",")[0].split(), *arguments, **options)
        return documents[name]

    project.local(nodes=2, gpus=1)
    project.stack("plain", provider="local", pools={"default": {"runtime": "host", "gpus": 0}})
    project.write("data/rows.txt", "rows")
    common = {"workers": 2, "inputs": {"data": "./data"}, "env": {"LR": "0.1"}, "setup": SAVE_VARIABLES}
    project.job(REPORT, require={"loss": "< 1"}, **common)
    project.job(REPORT, "sweep.yaml", sweep={"LR": [1, 2]})
    project.job(f"exec python3 -m http.server --bind 127.0.0.1 {(port := free_port())}", "endless.yaml")

    ask("validate")
    ask("doctor")
    folders = {"none": ask("train", env={"GPUYARD_USER": "ada", "GITHUB_ACTOR": "bob"})["artifacts"]}
    run = documents["train"]["id"]
    for engine in ("tensorflow", "pytorch"):
        folders[engine] = ask(f"train, {engine}", "--set", f"engine={engine}", env={"GITHUB_ACTOR": "bob"})["artifacts"]
    # Its setup fails, so that no Spark is needed.
    project.job("true", "spark.yaml", engine="spark", setup=[SAVE_VARIABLES, "echo failing; false"])
    folders["spark"] = ask("train, failed", "spark.yaml", env={"GPUYARD_STACK": "plain"}, status=1)["artifacts"]
    variables = {
        engine: json.loads(max((project.root / folder).glob("output/variables-*.json")).read_text())
        for engine, folder in folders.items()
    }

    sweep = ask("train, sweep", "sweep.yaml")[0]["sweep"]
    ask("compare", sweep)
    for verb in ("wait", "logs", "fetch", "report", "debug"):
        ask(verb, run)
    documents["run.json"] = json.loads((project.root / folders["none"] / "run.json").read_text())
    # TensorBoard would import TensorFlow, which takes seconds, and serves without it.
    stub = project.write("../stubs/tensorflow.py", "raise ImportError")
    no_tensorflow = {"PYTHONPATH": f"{GUARD}:{stub.parent}"}
    documents["tensorboard"] = first_document(client, "tensorboard", run, "--port", "0", env=no_tensorflow)

    live = client.submit("endless.yaml")
    until(lambda: ask("status", live)["state"] == "running")
    until(lambda: any(node["runs"] for node in ask("nodes")))
    ask("reconcile")
    ask("runs")
    has_later_verbs = code.version not in ("0.1.0", "0.2.0")
    if has_later_verbs:
        documents["forward"] = first_document(client, "forward", live, str(port), ended_by=signal.SIGINT)
    ask("cancel", live)
    ask("rm", live)
    ask("status, error", live, status=2)

    if has_later_verbs:
        ask("rerun", run)
        ask("run", "--", "true")
        client.run("cancel", ask("dev", "--detach")["id"])

    ask("exec", "--", "echo", "hello")
    ask("data put", "data", "work/rows")
    ask("data ls", "work/rows")
    ask("data get", "work/rows", "copy")
    ask("data rm", "work/rows")
    ask("sizes", "t4")
    ask("init", project.scratch / "new", "--yes")
    ask("import batchai", "job.json", cwd=code.tree / "examples" / "batchai")

    project.stack("dev", **shipped())
    project.write("Dockerfile", "FROM scratch\n")
    login = {"username": "ada", "password_secret": "PASSWORD", "server": "registry.example"}
    project.job("true", "full.yaml", engine="spark", build="Dockerfile", registry=login, secrets=["TOKEN"], **common)
    ask("train, dry run", "full.yaml", "--dry-run", "-s", "dev")
    return Answers(documents, variables, project.env)


def first_document(client, *arguments, env=None, ended_by=signal.SIGTERM):
    """Of a verb that goes on until it is ended."""
    process, text = client.start(*arguments, "--json", env=env), ""
    while not text.endswith("\n}\n") and (line := process.stdout.readline()):
        text += line
    process.send_signal(ended_by)
    client.finish(process, status=130)
    return json.loads(text)


@functools.cache
def answers_of(code):
    with scratch_project() as project:
        return ask_everything(code, project)


@pytest.fixture(scope="module")
def release(release):
    return newest_unless_in_ci(release)


@pytest.fixture(scope="module")
def both(release):
    return side_by_side(release, answers_of)


@pytest.fixture
def released(both):
    return both[0]


@pytest.fixture
def today(both):
    return both[1]


def test_every_released_verb_that_prints_json_is_asked(release, released):
    offers = release.ask("command_line.py", release.tree / "cli.py")["offers"]
    verbs = {found[1] for offer in offers if (found := re.fullmatch(r"gpuyard ([a-z -]+) --json", offer))}
    assert verbs - {name.partition(",")[0] for name in released.documents} == ELSEWHERE


def test_every_json_key_is_kept_with_its_type(released, today):
    assert [name for name, document in released.documents.items() if not document] == []
    assert lost_keys(released.documents, today.documents) == []


@pytest.mark.parametrize("engine", ENGINES)
def test_a_worker_gets_every_variable_and_the_same_ranks_and_counts(released, today, engine):
    names = released.variables[engine].keys() - released.environment.keys() - OF_THE_SHELL
    assert "GPUYARD_CHECKPOINTS" in names
    assert names - today.variables[engine].keys() == set()
    counts = {name: value for name in names if re.fullmatch(r"\d", value := released.variables[engine][name])}
    assert {name: today.variables[engine][name] for name in counts} == counts


def test_tensorflow_gets_every_key_of_its_cluster(released, today):
    before, now = (json.loads(answers.variables["tensorflow"]["TF_CONFIG"]) for answers in (released, today))
    assert lost_keys(before, now) == []


def test_the_client_takes_its_user_stack_and_home_from_the_same_variables(released, today):
    for answers in (released, today):
        assert answers.documents["train"]["submitted_by"] == "ada"
        assert answers.documents["train, pytorch"]["submitted_by"] == "bob"
        assert answers.documents["train, failed"]["stack"] == "plain"
        assert answers.variables["none"]["GPUYARD_OUTPUT"].startswith(answers.environment["GPUYARD_HOME"])
