import json

import jsonschema
import pytest
import yaml
from pydantic import Field, create_model

from gpuyard.spec.job import Job, load_job
from gpuyard.spec.json_schema import SCHEMAS
from tests.infra.stack_files import STACKS
from tests.support.project import ROOT

EDITORS = {kind: jsonschema.Draft7Validator(schema()) for kind, schema in SCHEMAS.items()}


def complaints(kind, text):
    return [error.message for error in EDITORS[kind].iter_errors(yaml.safe_load(text))]


@pytest.mark.parametrize("kind", SCHEMAS)
def test_the_verb_prints_a_valid_schema_and_init_points_each_file_at_it(cli, project, kind):
    schema = json.loads(cli("schema", kind).out)
    jsonschema.Draft7Validator.check_schema(schema)
    cli("init", new := project.scratch / "new")
    for file in [new / "job.yaml"] if kind == "job" else (new / "stacks").iterdir():
        named = file.read_text().splitlines()[0].removeprefix("# yaml-language-server: $schema=")
        assert json.loads((file.parent / named).read_text()) == schema
        assert complaints(kind, file.read_text()) == []


def test_an_editor_accepts_the_shipped_files_and_every_kind_of_azure_stack():
    stacks = [path.read_text() for path in (ROOT / "stacks").iterdir()]
    stacks += [yaml.safe_dump({"config": {f"gpuyard:{k}": v for k, v in one.items()}}) for one in STACKS.values()]
    jobs = [path.read_text() for path in (ROOT / "payload" / "jobs").iterdir()]
    assert jobs
    for kind, texts in {"stack": stacks, "job": jobs}.items():
        assert [complaints(kind, text) for text in texts] == [[]] * len(texts)


def test_an_editor_accepts_the_loose_spellings_that_gpuyard_reads(tmp_path):
    text = (
        "x-base: &a {}\ncommand: [a]\nenv: {A: 0.1, B: no}\nsecrets: K\nsweep: {C: 1}\ntimeout: off\ninputs:\nengine:\n"
    )
    (tmp_path / "job.yaml").write_text(text)
    assert load_job(tmp_path / "job.yaml").job.env == {"A": "0.1", "B": "no"}
    assert complaints("job", text) == []


@pytest.mark.parametrize(
    ("kind", "text", "word"),
    [
        ("job", "name: a", "command"),
        ("job", "{command: a, wokers: 2}", "wokers"),
        ("job", "{command: a, workers: 0}", "minimum"),
        ("job", "{command: a, engine: jax}", "jax"),
        ("stack", "config: {'gpuyard:provider': aws}", "aws"),
        ("stack", "config: {'gpuyard:provider': local, 'gpuyard:location': eastus, 'other:key': 1}", "location"),
        ("stack", "config: {'gpuyard:provider': ssh, 'gpuyard:pools': {a: {share: /srv}}}", "hosts"),
    ],
)
def test_an_editor_marks_a_mistake(kind, text, word):
    (message,) = complaints(kind, text)
    assert word in message


def test_a_users_subclass_has_a_schema_and_keeps_its_own_descriptions():
    class Ours(Job):
        retries: int = Field(0, description="Ours.")
        team: str = ""
        """Who pays."""

    fields = create_model("WithoutSource", __base__=Ours).model_json_schema()["properties"]
    assert (fields["retries"]["description"], fields["team"]["description"]) == ("Ours.", "Who pays.")
    assert fields["command"]["description"]
