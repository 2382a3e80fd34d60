import re

import pytest

from gpuyard.spec.job import Job, load_job
from gpuyard.spec.other_tools import ADVICE, RENAMED
from gpuyard.spec.problems import SpecError
from tests.support.project import ROOT

SKYPILOT = """
num_nodes: 2
workdir: .
resources: {accelerators: "A100:8", cpus: 4+, use_spot: true}
envs: {LR: 0.1}
secrets: {HF_TOKEN: null}
file_mounts: {/data: ./data}
run: python train.py
"""
DSTACK = """
type: task
nodes: 2
python: "3.12"
env: [HF_TOKEN, LR=0.1]
commands: [pip install peft, python train.py]
max_duration: 2h
resources: {gpu: "24GB..", shm_size: 8GB}
"""
AZURE_ML = """
$schema: commandJob.schema.json
command: python train.py
inputs: {epochs: 3, images: {type: uri_folder, path: ./data}, labels: "azureml:labels:1"}
environment: azureml:torch@latest
compute: azureml:gpu-cluster
resources: {instance_count: 2}
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            SKYPILOT,
            {
                "num_nodes": "Did you mean `workers`?",
                "workdir": "Did you mean `code`?",
                "resources": "Write `accelerators` as `gpus`, `cpus` at the top level.",
                "envs": "Did you mean `env`?",
                "secrets": "a list of names",
                "file_mounts": "`inputs`",
                "run": "Did you mean `command`?",
                "command": "is required",
            },
        ),
        (
            DSTACK,
            {
                "type": "Remove it.",
                "nodes": "Did you mean `workers`?",
                "python": "`image`",
                "env": "`secrets`",
                "commands": "under `command: |`",
                "max_duration": "Did you mean `timeout`?",
                "resources": "`gpu` as `gpus`",
                "command": "is required",
            },
        ),
        (
            AZURE_ML,
            {
                "$schema": "Remove it.",
                "inputs.epochs": "goes in `env`",
                "inputs.images": "$GPUYARD_INPUT_IMAGES",
                "inputs.labels": "Azure ML workspace",
                "environment": "`image: NAME`",
                "compute": "Did you mean `pool`?",
                "resources": "`instance_count` as `workers`",
            },
        ),
    ],
    ids=["skypilot", "dstack", "azure-ml"],
)
def test_each_field_of_another_tool_is_told_what_to_become(tmp_path, text, expected):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(SpecError) as error:
        load_job(tmp_path / "job.yaml")
    said = {problem.field: problem.message for problem in error.value.problems}
    assert said.keys() == expected.keys()
    assert {field: said[field] for field, words in expected.items() if words not in said[field]} == {}


def test_advice_is_only_for_fields_that_a_job_lacks_and_names_ones_that_it_has():
    assert Job.model_fields.keys() & {*RENAMED, *ADVICE} == set()
    assert set(RENAMED.values()) <= Job.model_fields.keys()


def test_the_guides_job_is_valid(tmp_path):
    (job,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "coming-from.md").read_text(), re.DOTALL)
    for name, text in {"job.yaml": job, "requirements.txt": "peft\n", "data": ""}.items():
        (tmp_path / name).write_text(text)
    assert load_job(tmp_path / "job.yaml").job.workers == 2
