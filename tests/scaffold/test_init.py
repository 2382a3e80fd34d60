import json
import os
import pty
import select
import subprocess
import sys
from importlib import metadata
from types import SimpleNamespace

import pytest

from gpuyard.scaffold.source import installed_source
from gpuyard.spec.azure.readiness import cautions, require_deployable
from gpuyard.spec.job import load_job
from gpuyard.spec.project import select_target
from tests.infra.stack_files import ADA, KEY, SUBSCRIPTION
from tests.support.project import ROOT


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def new(project):
    return project.scratch / "Héllo World"


def test_with_every_option_and_the_users_own_key_both_azure_stacks_can_be_deployed(cli, project, new):
    key = f"{KEY} \"#: 'é😀' {{{{ x }}}}"
    (project.home / ".ssh").mkdir()
    (project.home / ".ssh" / "id_ed25519.pub").write_text(f"{key}\r\n", encoding="utf-16")
    options = ["--region", "West Europe", "--size", "nc24ads_a100_v4", "--subscription", SUBSCRIPTION, "--user", ADA]
    result = json.loads(cli("init", new, *options, "--allow", "203.0.113.7, 198.51.100.0/24", "--json").out)
    assert result["project"] == "hello-world"
    assert sorted(new / name for name in result["created"]) == sorted(contents(new))
    for name, spot in {"dev": True, "prod": False}.items():
        stack = select_target(name, new).stack
        require_deployable(name, stack)
        assert cautions(stack) == []
        assert (stack.ssh.keys, stack.ssh.allow) == ([key], ["203.0.113.7/32", "198.51.100.0/24"])
        pool = stack.pools["gpu"]
        assert (stack.location, pool.size, pool.min, pool.spot) == ("westeurope", "Standard_NC24ads_A100_v4", 0, spot)


def test_what_is_left_to_fill_in_is_listed(cli, new):
    out = cli("init", new, "--region", "eastus").out
    for lack in ("subscription: is required", "ssh.keys: needs", "ssh.allow is empty", "team is empty"):
        assert lack in out


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--size", "NC4as_T4_v9", "--size: unknown size `NC4as_T4_v9`. Did you mean `Standard_NC4as_T4_v3`?"),
        ("--allow", "0.0.0.0/0", "--allow: `0.0.0.0/0` opens SSH"),
        ("--region", "east\nus: {", "--region: "),
        ("--subscription", "mine", "--subscription: "),
        ("--user", "ada@example.com", "--user: "),
        ("--name", "a b", "--name: `a b` is not allowed"),
        ("--ssh-key", "absent.pub", "absent.pub: cannot be read"),
        ("--ssh-key", "~no-such-user/id.pub", "id.pub: cannot be read"),
        ("--ssh-key", "private", "--ssh-key: is a private key"),
        ("--source", "gpuyard", "A pipeline cannot install gpuyard from `gpuyard`"),
        ("--source", "~no-such-user/g.whl", "A pipeline cannot install gpuyard from"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_written(cli, project, new, option, value, message):
    project.write("private", "-----BEGIN OPENSSH PRIVATE KEY-----\nmarker\n")
    error = cli("init", new, option, value, status=2).err
    assert message in error
    assert "marker" not in error
    assert not new.exists()


def test_a_second_init_adds_only_what_is_missing(cli, new):
    new.mkdir()
    (new / "train.py").write_text("mine")
    assert "runs your own train.py" in cli("init", new, "--name", "no").err
    assert "already named `no`" in cli("init", new, "--name", "other", status=2).err
    before = contents(new)
    (new / "job.yaml").unlink()
    result = json.loads(cli("init", new, "--region", "westus2", "--json").out)
    assert result["created"] == ["job.yaml"]
    assert "did not reach it" in result["warnings"][-1]
    assert contents(new) == before
    assert ((new / "train.py").read_text(), load_job(new / "job.yaml").name) == ("mine", "no")


def test_another_pulumi_project_is_left_alone(cli, project):
    project.write("Pulumi.yaml", "name: web\nruntime: nodejs\n")
    assert "another Pulumi project" in cli("init", status=2).err
    assert not (project.root / "job.yaml").exists()


def test_on_a_terminal_it_asks_until_each_answer_is_valid(project, new):
    talk = [("now?", "y"), ("Region", ""), ("VM size", "huge"), ("unknown size", "NC8as_T4_v3")]
    talk += [("address", "203.0.113.7"), ("Subscription", f'"{SUBSCRIPTION}"'), ("object id", ""), ("is ready", "")]
    ours, theirs = pty.openpty()
    command = [sys.executable, ROOT / "cli.py", "init", new]
    with subprocess.Popen(command, env=project.env, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        try:
            for expected, answer in talk:
                seen = b""
                while expected.encode() not in seen:
                    assert select.select([ours], [], [], 90)[0], f"no `{expected}` after {seen}"
                    seen += os.read(ours, 4096)
                os.write(ours, f"{answer}\n".encode())
            assert process.wait(90) == 0
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    stack = select_target("dev", new).stack
    assert (stack.location, stack.pools["gpu"].size) == ("eastus", "Standard_NC8as_T4_v3")
    assert (stack.ssh.allow, stack.subscription, stack.team.users) == (["203.0.113.7/32"], SUBSCRIPTION, [])


GIT = {"vcs_info": {"vcs": "git", "commit_id": "c0ffee", "requested_revision": "main"}}


@pytest.mark.parametrize(
    ("origin", "requirement", "caution"),
    [
        ({"url": "https://git.example/ml/g", **GIT}, "gpuyard @ git+https://git.example/ml/g@c0ffee", ""),
        ({"url": "https://token@git.example/g", **GIT}, "gpuyard @ git+https://git.example/g@c0ffee", "sign-in"),
        ({"url": "ssh://git@git.example/g", **GIT}, "gpuyard @ git+ssh://git@git.example/g@c0ffee", "need a key"),
        ({"url": "https://files.example/g.whl?sig=token"}, "gpuyard @ https://files.example/g.whl", "sign-in"),
        ({"url": "file:///gone/gpuyard-1-py3-none-any.whl"}, "", "cannot reach"),
        ({"url": "file:///src/gpuyard", "dir_info": {"editable": True}}, "", "cannot reach"),
        ({}, "", "cannot reach"),
    ],
)
def test_pipelines_install_from_where_this_copy_came_without_any_token(monkeypatch, origin, requirement, caution):
    monkeypatch.setattr(metadata, "distribution", lambda _: SimpleNamespace(read_text=lambda _: json.dumps(origin)))
    source = installed_source()
    assert source.requirement == requirement
    assert caution in source.caution
    assert bool(caution) == bool(source.caution)


def test_minimal_adds_a_job_and_the_local_stack_to_existing_code(cli, new, monkeypatch):
    new.mkdir()
    (new / "main.py").touch()
    result = json.loads(cli("init", new, "--minimal", "--json").out)
    assert result["created"] == ["Pulumi.yaml", "job.yaml", "stacks/Pulumi.local.yaml"]
    assert ["put your own `command`" in warning for warning in result["warnings"]] == [True]
    assert (load_job(new / "job.yaml").job.require, select_target(None, new).project.root) == ({}, new)
    assert b".gpuyard" not in b"".join(contents(new).values())

    added = json.loads(cli("init", new, "--minimal", "--region", "eastus", "--json").out)["created"]
    assert added == ["infra/__main__.py", "stacks/Pulumi.dev.yaml", "stacks/Pulumi.prod.yaml"]

    monkeypatch.setenv("GPUYARD_PROJECT", str(new))
    assert json.loads(cli("init", new.with_name("empty"), "--minimal", "--json").out)["created"] == [
        "job.yaml",
        "train.py",
    ]
    assert "While $GPUYARD_PROJECT is set" in cli("init", new.with_name("whole")).err
