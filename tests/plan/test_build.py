import re
from dataclasses import replace

import pytest

from gpuyard.errors import HostError, Refused
from gpuyard.plan.build import MAX_IGNORED, Submission, make_plans
from gpuyard.plan.engine import Engine
from gpuyard.plan.offer import Offer
from gpuyard.plan.placement import Resources
from gpuyard.plan.pool_choice import choose_pool
from gpuyard.plan.value import Build, Input, Keep, Login, Origin, Plan, Shape, Snapshot
from gpuyard.spec.job import load_job
from gpuyard.spec.problems import SpecError


def offer(pool, gpus, nodes=2):
    return Offer(pool, "docker", [Resources.of(f"n{number}", gpus, 16, 64 << 30) for number in range(nodes)])


GPU, CPU, NO_ENGINE = offer("gpu", 4), offer("cpu", 0), Engine()
SUBMISSION = Submission("dev", "x1", Origin(5, "ada"), Snapshot(["code"], 1, 9), {})
PLAIN = Plan(
    "train-x1",
    "train",
    "python train.py",
    stack="dev",
    pool="gpu",
    shape=Shape(1, 1),
    code=SUBMISSION.code,
    queue_timeout_s=24 * 3600,
    origin=SUBMISSION.origin,
    features=["keep"],  # the working folder is kept by default, which the first release would not do
)


class Framework(Engine):
    images = ("framework:gpu", "framework:cpu")

    def plan_fields(self, command, shape, per_node):
        if shape.workers > 1:
            raise ValueError("it takes one worker.")
        return {"framework": command}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "train.yaml").write_text(f"command: python train.py\n{text}")
        return load_job(tmp_path / "train.yaml")

    return read


@pytest.fixture
def plans(read):
    def plans(text="", on=GPU, engine=NO_ENGINE, **submission):
        return make_plans(read(text), engine, [on], replace(SUBMISSION, **submission))

    return plans


def test_a_bare_command_gets_one_gpu_where_there_are_any(plans):
    assert plans() == [PLAIN]
    assert plans(on=CPU) == [replace(PLAIN, pool="cpu", shape=Shape(1, 0))]
    assert plans("gpus: 0") == [replace(PLAIN, shape=Shape(1, 0))]


def test_the_settings_of_the_job_the_pool_and_the_submission_reach_the_plan(plans):
    text = """
name: My Model!
setup: [a, b]
engine: pytorch
image: python:3.12
root: true
workers: 3
gpus: 2
cpus: 1.5
memory: 2GiB
env: {A: b}
secrets: TOKEN
retries: 2
timeout: 1h
queue_timeout: 2m
stall_timeout: 3m
grace: 4s
budget: 50
require: {loss: "<= 1"}
"""
    priced = replace(GPU, node_usd_per_hour=3, simulated=True, simulated_gpus=True, host_path="/bin")
    assert plans(text, priced, key="once", resumes="earlier") == [
        replace(
            PLAIN,
            id="my-model-x1",
            name="My Model!",
            setup="a\nb",
            engine="pytorch",
            image="python:3.12",
            root=True,
            shape=Shape(3, 2, 1.5, 2 << 30),
            env={"A": "b"},
            secrets=["TOKEN"],
            retries=2,
            timeout_s=3600,
            queue_timeout_s=120,
            stall_timeout_s=180,
            grace_s=4,
            budget_usd=50,
            usd_per_hour=6,  # three workers on two nodes
            require={"loss": "<= 1"},
            simulated=True,
            simulated_gpus=True,
            host_path="/bin",
            key="once",
            resumes="earlier",
        )
    ]


def test_a_gang_is_watched_for_stalls_unless_that_is_turned_off(plans):
    assert plans("workers: 2") == [replace(PLAIN, shape=Shape(2, 1), stall_timeout_s=1800)]
    assert plans("workers: 2\nstall_timeout: off") == [replace(PLAIN, shape=Shape(2, 1))]


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("strict: true", {"strict": True}),
        ("checkpoints: out/ckpt", {"checkpoints": ["out/ckpt"]}),
        ("metrics: {loss: 'loss (.+)'}", {"metrics": {"loss": "loss (.+)"}}),
    ],
)
def test_a_setting_that_the_first_release_would_pass_over_is_named_as_a_feature(plans, text, fields):
    (plan,) = plans(text)
    assert plan == replace(PLAIN, features=sorted(["keep", *fields]), **fields)
    assert plan.is_understood


def test_a_job_that_keeps_nothing_needs_no_feature(plans):
    assert plans("keep: off") == [replace(PLAIN, keep=Keep(enabled=False), features=[])]


def test_patterns_to_keep_come_with_expressions_that_a_node_can_match(plans):
    (plan,) = plans("keep: ['*.pt', '!last.pt']")
    matched = [
        [bool(re.match(rule.regex, path)) for path in ("out/a.pt", "last.pt", "a.txt")] for rule in plan.keep.rules
    ]
    assert matched == [[True, True, False], [False, True, False]]
    assert ([rule.keeps for rule in plan.keep.rules], plan.features) == ([True, False], ["keep"])


def test_a_sweep_has_a_run_for_each_combination_and_no_queue_timeout_unless_it_sets_one(plans):
    trial = replace(PLAIN, sweep="train-x1", queue_timeout_s=0)
    assert plans("sweep: {A: [1, 2], B: [x, y]}") == [
        replace(trial, id=f"train-x1-{number}", sweep_values={"A": a, "B": b})
        for number, (a, b) in enumerate(["1x", "1y", "2x", "2y"], 1)
    ]
    assert [plan.queue_timeout_s for plan in plans("sweep: {A: [1]}\nqueue_timeout: 24h")] == [24 * 3600]


def test_the_ids_of_a_sweep_sort_in_its_order(plans):
    ids = [plan.id for plan in plans(f"sweep: {{A: {list(range(10))}}}")]
    assert ids == [f"train-x1-{number:02d}" for number in range(1, 11)]


@pytest.mark.parametrize(("name", "start"), [("模型", "run"), ("a" * 31 + " b", "a" * 31), ("_A/b:c", "a-b-c")])
def test_any_name_gives_a_safe_id(plans, name, start):
    assert plans(f"name: {name}") == [replace(PLAIN, id=f"{start}-x1", name=name)]


def test_an_engine_adds_its_fields_and_its_image_for_real_gpus_or_for_none(plans):
    expected = replace(PLAIN, image="framework:gpu", extra={"framework": "python train.py"})
    assert plans(engine=Framework()) == [expected]
    assert plans("image: host\nroot: true", engine=Framework()) == [replace(expected, image=None)]
    assert plans(on=CPU, engine=Framework())[0].image == "framework:cpu"
    assert plans(on=replace(GPU, simulated_gpus=True), engine=Framework())[0].image == "framework:cpu"


def test_a_command_that_its_engine_refuses_is_a_problem_on_its_line(plans):
    with pytest.raises(SpecError, match=r"train\.yaml:1.*on pool gpu, it takes one worker"):
        plans("workers: 2", engine=Framework())


def test_a_dockerfile_is_built_under_a_tag_of_its_content(plans, tmp_path):
    (tmp_path / "Dockerfile").touch()
    build = Build("Dockerfile", Snapshot(["context"]))
    assert plans("build: Dockerfile", build_context=build.context) == [replace(PLAIN, image=build.tag, build=build)]


def test_settings_that_the_pool_cannot_honour_are_noted(plans):
    notes = [
        "The image python is not used, since pool gpu runs jobs on the host.",
        "The budget has no effect, since pool gpu has no price.",
    ]
    text = "image: python\nbudget: 5\nregistry: {username: me, password_secret: P}"
    assert plans(text, replace(GPU, runtime="host")) == [replace(PLAIN, budget_usd=5, notes=notes)]


@pytest.mark.parametrize(
    ("image", "server"),
    [("python:3", "docker.io"), ("team/x", "docker.io"), ("r.example/x", "r.example"), ("localhost/x", "localhost")],
)
def test_the_registry_to_sign_in_to_is_read_from_the_image(plans, image, server):
    text = f"image: {image}\nregistry: {{username: me, password_secret: P}}"
    assert plans(text) == [replace(PLAIN, image=image, login=Login(server, "me", "P"))]


def test_the_registrys_password_is_needed_even_if_only_a_later_pool_runs_containers(read):
    file = read("image: r.example/x\nregistry: {username: me, password_secret: P}")
    (plan,) = make_plans(file, NO_ENGINE, [replace(CPU, runtime="host"), GPU, offer("spare", 4)], SUBMISSION)
    assert [plan.on(pool).secret_names for pool in plan.pools] == [["P"], ["P"], ["P"]]


def test_inputs_are_uploaded_or_found_on_a_share_or_on_the_node(plans, tmp_path):
    (tmp_path / "data").mkdir()
    upload = Input("upload", snapshot=Snapshot(["data"]))
    inputs = {"a": upload, "b": Input("share", "work/sets"), "c": Input("node", "/sets")}
    assert plans("inputs: {a: data, b: 'share:work/sets', c: 'node:/sets'}", uploads={"a": upload}) == [
        replace(PLAIN, inputs=inputs, inputs_in_code={"a": "data"})
    ]


def test_an_input_on_a_share_that_the_pool_lacks_is_a_problem_on_its_line(plans):
    with pytest.raises(SpecError, match=r"train\.yaml:2.*pool gpu has 1 share, and none is `wrok`.*work"):
        plans("inputs: {a: 'share:wrok/sets'}")


def test_ignored_paths_are_named_from_the_top_down_without_litter_and_up_to_a_limit(plans):
    ignored = ["a/b.bin", "x.pyc", "c.bin", "__pycache__/", "data/"]
    assert plans(ignored=ignored) == [replace(PLAIN, ignored=["data/", "c.bin", "a/b.bin"])]
    assert len(plans(ignored=[str(number) for number in range(MAX_IGNORED + 1)])[0].ignored) == MAX_IGNORED


def test_a_value_that_looks_as_if_it_would_be_expanded_is_warned_about(plans):
    warning = "A reaches the job as it was typed: $HOME in it is not expanded. To expand it, export A in `setup`."
    assert plans("env: {A: $HOME/x, B: $5}") == [replace(PLAIN, env={"A": "$HOME/x", "B": "$5"}, warnings=[warning])]


def test_the_first_pool_that_fits_is_chosen(read):
    offers = [CPU, offer("small", 4, nodes=1), GPU, offer("large", 8)]
    assert choose_pool(read("workers: 2\ngpus: 4").job, NO_ENGINE, offers) == GPU


def test_a_job_that_can_never_fit_is_refused_with_the_arithmetic_and_shapes_that_would(read):
    with pytest.raises(Refused) as caught:
        choose_pool(read("workers: 3\ngpus: 4").job, NO_ENGINE, [GPU])
    assert str(caught.value).splitlines() == [
        "The job can never fit: it needs 3 workers with 4 GPUs each.",
        "pool gpu: 2 nodes with 4 GPUs hold 1 such worker each, so 2 of 3 fit",
        "These would fit: 3 workers with 2 GPUs each; 2 workers with 4 GPUs each.",
    ]


def test_a_job_that_does_not_fit_while_a_node_is_down_is_an_error_of_the_hosts(read):
    with pytest.raises(HostError, match="n2 does not answer"):
        choose_pool(read("workers: 3\ngpus: 4").job, NO_ENGINE, [replace(GPU, faults=["n2 does not answer"])])
