import pkgutil

import pytest

from gpuyard.cli import verbs
from gpuyard.cli.app import VERBS
from gpuyard.cli.output import Output
from gpuyard.cli.views import plain


def test_every_verb_is_registered_once():
    assert sorted(VERBS) == sorted(module.name for module in pkgutil.iter_modules(verbs.__path__))


def test_help_shows_no_type_beside_a_flag(cli):
    for verb in ([], ["train"], ["data"], ["data", "put"]):
        text = cli(*verb, "--help").out
        assert ("--help" in text, "bool" in text) == (True, False)


def test_a_script_in_place_of_a_job_file_gets_the_line_to_write(project):
    said = project.run("train", project.write("my model.py", "print(1)"), status=2).stderr
    assert "`command: python3 'my model.py'`" in said


def test_falling_back_to_the_sample_is_said(project):
    assert "bundled MNIST sample" in project.run("train", "--dry-run").stderr
    project.job("true")
    assert project.run("train", "--dry-run").stderr == ""


def test_only_a_transfer_that_lasts_is_spoken_of(monkeypatch, capsys):
    view = plain.PlainView(Output())
    began = plain.time.monotonic() + 3600
    for done, seconds in enumerate([0, 9, 11, 12], 1):
        monkeypatch.setattr(plain.time, "monotonic", lambda seconds=seconds: began + seconds)
        view.transfer("Fetching", done << 20, 4 << 20)
    monkeypatch.undo()
    assert capsys.readouterr().out == "Fetching: 3 MiB of 4 MiB\n"


def test_an_option_that_train_lacks_may_be_the_scripts(project):
    assert "Your script's options go after `--`" in project.run("train", "--lr", "3", status=2).stderr


@pytest.mark.parametrize("words", [["status", "last"], ["runs"]])
def test_looking_at_ended_runs_imports_nothing_that_draws_connects_or_submits(project, words):
    project.job("true")
    project.run("train")
    imports = project.run(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.split()[-1] for line in imports.splitlines()}
    assert "gpuyard.client.states" in imported
    assert not imported & {"rich", "fabric", "gpuyard.spec.job", "gpuyard.client.follow.follower", "gpuyard.agent.wake"}


def test_a_first_user_is_told_where_runs_and_results_are(project):
    (folder := project.scratch / "new").mkdir()
    assert "no node has a GPU" in project.run("run", "--gpus=1", "--", "true", status=2).stderr
    assert "pass `-s NAME`" in project.run("status", "last", cwd=folder, status=2).stderr
    run = project.json("run", "--detach", "--", "true", cwd=folder)["id"]
    assert f"gpuyard fetch {run}" in project.run("wait", "last", cwd=folder).stdout
    assert "earlier local runs belong to no project" in project.run("init", "--minimal", cwd=folder).stdout
