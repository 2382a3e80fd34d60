import base64
import json
import os
import shutil
import tarfile

from gpuyard.worker.images.pull import PullProgress, pull
from tests.support.folders import contents, find
from tests.support.project import until
from tests.support.registry import PASSWORD, USER

LOGIN = {"username": USER, "password_secret": "REGISTRY_PASSWORD"}
SECRET = {"REGISTRY_PASSWORD": PASSWORD}


def test_a_private_image_is_pulled_and_its_password_is_found_nowhere(project, one_node, registry):
    commands = project.scratch / "commands"
    spy = project.write("../bin/docker", f'#!/bin/sh\necho "$@" >>{commands}\nexec {shutil.which("docker")} "$@"\n')
    spy.chmod(0o755)
    project.env["PATH"] = f"{spy.parent}:{project.env['PATH']}"
    pushed = registry.push("team/private:1", "one")
    project.job("cat /version; env", image=f"{registry.server}/team/private:1", registry=LOGIN)

    shown = [project.run("train", *flags, "--json", env=SECRET) for flags in (["--dry-run"], [])]
    run = json.loads(shown[1].stdout)
    project.run("debug", "last", "--out=debug.tar.gz")

    assert run["image_id"] == pushed
    assert f"Pulled {registry.server}/team/private:1: 1 of 1 layer" in project.log(run["id"])
    assert "\none" in project.log(run["id"])
    assert "REGISTRY_PASSWORD" not in project.log(run["id"])
    assert " pull " in commands.read_text()
    until(lambda: not find(project.scratch, "workers/*/status.json"))
    until(lambda: not any(project.share.glob("secrets/*")))
    with tarfile.open(project.root / "debug.tar.gz") as bundle:
        texts = [bundle.extractfile(member).read() for member in bundle if member.isfile()]
    texts += contents(project.scratch).values()
    texts += [(one.stdout + one.stderr).encode() for one in shown]
    for form in (b"marker-5f1c", base64.b64encode(f"{USER}:{PASSWORD}".encode())):
        assert not any(form in text for text in texts)


def test_a_wrong_password_and_a_missing_tag_each_get_their_own_advice(project, one_node, registry):
    registry.push("app:1", "one")
    project.job("cat /version", image=f"{registry.server}/app:1", registry=LOGIN)

    assert "REGISTRY_PASSWORD" in project.run("train", status=2).stderr
    refused = project.json("train", status=1, env={"REGISTRY_PASSWORD": "not-the-password"})
    missing = project.json("train", f"--set=image={registry.server}/app:2", status=1, env=SECRET)

    assert (refused["reason"], missing["reason"]) == ("setup", "setup")
    assert "registry refused" in refused["hint"]
    assert "not found" in missing["hint"]


def test_all_workers_get_what_a_tag_means_now_or_without_the_registry_what_it_last_meant(project, two_hosts, registry):
    def versions():
        run = project.json("train", env=SECRET)
        return run["image_id"], [project.log(run["id"], rank=rank).splitlines()[-1] for rank in (0, 1)]

    project.job("cat /version", image=f"{registry.server}/moving:dev", registry=LOGIN, **two_hosts)
    first = registry.push("moving:dev", "one")
    assert versions() == (first, ["one", "one"])
    second = registry.push("moving:dev", "two")
    assert versions() == (second, ["two", "two"])
    registry.stop()
    assert versions() == (second, ["two", "two"])


def test_a_nodes_credential_helper_signs_in_also_beside_a_jobs_own_login(project, one_node, registry):
    """This is how a node on Azure reaches its stack's registry. The helper here stands in for that one."""
    answer = project.write("../answer", json.dumps({"Username": USER, "Secret": PASSWORD}))
    helper = project.write("../bin/docker-credential-node", f"#!/bin/sh\ncat >/dev/null\ncat {answer}\n")
    helper.chmod(0o755)
    project.env["PATH"] = f"{helper.parent}:{project.env['PATH']}"
    project.write("../home/.docker/config.json", json.dumps({"credHelpers": {registry.server: "node"}}))
    pushed = registry.push("own:1", "one")
    project.job("cat /version", image=f"{registry.server}/own:1", registry={**LOGIN, "server": "127.0.0.1:9"})
    assert project.json("train", env={"REGISTRY_PASSWORD": "for-another-registry"})["image_id"] == pushed


def test_a_jobs_login_wins_over_a_nodes_credential_store(project, one_node, registry):
    answer = json.dumps({"Username": "someone", "Secret": "else"})
    store = project.write("../bin/docker-credential-store", f"#!/bin/sh\ncat >/dev/null\necho '{answer}'\n")
    store.chmod(0o755)
    project.env["PATH"] = f"{store.parent}:{project.env['PATH']}"
    project.write("../home/.docker/config.json", json.dumps({"credsStore": "store"}))
    pushed = registry.push("theirs:1", "one")
    project.job("cat /version", image=f"{registry.server}/theirs:1", registry=LOGIN)
    assert project.json("train", env=SECRET)["image_id"] == pushed


def test_a_real_pull_tells_its_progress_in_bytes(dockerd, registry):
    registry.push("large:1", os.urandom(2**20).hex())
    docker, steps = ["docker", f"--host={dockerd.host}", f"--config={registry.folder}"], []
    status, _ = pull(docker, f"{registry.server}/large:1", lambda progress: steps.append(str(progress)))
    assert (status, steps[0]) == (0, "0 of 1 layer")
    assert steps[-1].startswith("1 of 1 layer, ")
    assert steps[-1].endswith(" MiB downloaded")


def test_a_download_that_stands_still_is_no_progress_however_often_it_is_drawn():
    lines = [f"0123456789ab: Downloading [=>     ]  {done}MB/4.295GB" for done in (1, 2, 2, 2)]
    steps = []
    pull(["sh", "-c", 'printf "%s\\r" "$@"', "sh", *lines], "name", lambda progress: steps.append(str(progress)))
    assert len(steps) == 2


def test_progress_adds_up_the_layers():
    progress = PullProgress()
    progress.take("0123456789ab: Already exists")
    progress.take("1123456789ab: Downloading [=>     ]  536.9MB/4.295GB")
    progress.take("2123456789ab: Downloading [=====> ]  500kB/536.9MB")
    progress.take("2123456789ab: Extracting [===>   ]  268.4MB/536.9MB")
    assert str(progress) == "1 of 3 layers, 1 GiB downloaded, unpacking one: 50%"
