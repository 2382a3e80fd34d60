"""Workers in a real Docker engine."""

import os
import shutil
import signal

import pytest

from tests.support.docker import IMAGE
from tests.support.folders import find, owners
from tests.support.gpus import FakeGpus
from tests.support.project import until
from tests.support.sshd import UID


@pytest.fixture(autouse=True)
def in_docker(project, dockerd):
    project.local(runtime="docker", gpus=0)
    project.env["DOCKER_HOST"] = dockerd.host
    yield
    project.close()
    until(lambda: not dockerd.containers(), what="the containers to be removed")


def test_setup_and_command_share_a_container_that_sees_only_its_own_folders(project):
    project.write("data/value", "42")
    project.job(
        f"cat /tmp/made; ls /gpuyard; ls {project.share} 2>/dev/null\n"
        "touch $GPUYARD_INPUT_DATA/x 2>/dev/null || echo read-only",
        setup="echo from setup > /tmp/made",
        image=IMAGE,
        inputs={"data": "data"},
    )
    log = project.log(project.json("train")["id"])
    assert log.split("\n") == [
        "from setup",
        "cache",
        "checkpoints",
        "code",
        "control",
        "inputs",
        "output",
        "read-only",
        "",
    ]


def test_another_runs_results_are_mounted_read_only_and_their_links_hold(project):
    command = """
        mkdir data $GPUYARD_OUTPUT/epoch9; echo kept > data/train.bin; echo weights > $GPUYARD_OUTPUT/epoch9/w
        ln -s $GPUYARD_OUTPUT/epoch9 $GPUYARD_OUTPUT/best
    """
    project.job(command, image=IMAGE)
    first = project.json("train")["id"]
    command = """
        cat $GPUYARD_INPUT_ALL/best/w $GPUYARD_INPUT_BEST/w $GPUYARD_INPUT_TOKENS
        touch $GPUYARD_INPUT_BEST/w 2>/dev/null || echo read-only
    """
    inputs = {"all": f"run:{first}", "best": f"run:{first}/best", "tokens": f"run:{first}/data/train.bin"}
    project.job(command, image=IMAGE, inputs=inputs)
    assert project.log(project.json("train")["id"]) == "weights\nweights\nkept\nread-only\n"


def test_shared_memory_takes_a_gigabyte_also_in_a_retry(project):
    project.job(
        "dd if=/dev/zero of=/dev/shm/big bs=1M count=1024 || exit 9; [ $GPUYARD_ATTEMPT = 2 ]", image=IMAGE, retries=1
    )
    run = project.json("train")
    assert run["history"][0]["message"].endswith("exited with status 1.")


@pytest.mark.parametrize("root", [False, True])
def test_results_belong_to_the_user_even_if_root_wrote_them(project, lab, ordinary_user, root):
    folders = ". $GPUYARD_OUTPUT $GPUYARD_CHECKPOINTS $HOME"
    command = f"umask 077; id -u; for at in {folders}; do mkdir -p $at/d; echo x > $at/d/f; done"
    project.job(command, image=IMAGE, root=root)
    for _ in range(2):
        run = project.json("train", "--out", "out")["id"]
        assert project.log(run) == f"{0 if root else UID}\n"
        assert (project.root / "out" / "output" / "d" / "f").read_text() == "x\n"
        assert owners(lab.share) == {UID}
        project.run("rm", run)
    until(lambda: not [*find(project.scratch, "workers/*"), *find(project.scratch, "trash/*")])
    assert list((lab.share / "runs").iterdir()) == []


def test_a_leftover_container_is_found_by_its_label(project, dockerd):
    project.job("echo started; [ $GPUYARD_ATTEMPT = 2 ] || exec env -i /bin/sleep 600", image=IMAGE)
    run = project.submit()
    project.until_logged(run, "started")
    (leftover,) = dockerd.containers()
    for role in ("loader", "agent", "supervise"):
        os.kill(project.pids(role)[0], signal.SIGKILL)

    assert project.json("wait", run)["attempts"] == 2
    assert leftover not in dockerd.containers()


def test_a_container_that_ignores_term_is_killed(project, dockerd):
    project.job("trap '' TERM; setsid sleep 600 & echo started; sleep 600", image=IMAGE, grace="1s")
    run = project.submit()
    project.until_logged(run, "started")
    project.run("cancel", run)
    assert dockerd.containers() == []


def test_running_out_of_memory_is_named(project):
    project.job(python="data = b'x' * 2**30", image=IMAGE, memory="64MiB")
    assert "memory" in project.json("train", status=1)["hint"]


def test_a_container_asks_for_just_its_leased_gpus(project):
    """There is no GPU here, so the engine refuses the request, which shows that it understood it."""
    gpus = FakeGpus(project.scratch / "gpus", 4)
    gpus.set(busy=[0], memory_errors=[2])
    spy = gpus.folder / "docker"
    spy.write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" >> {spy}.arguments\nexec {shutil.which("docker")} "$@"\n')
    spy.chmod(0o755)
    project.env["PATH"] = f"{gpus.folder}:{project.env['PATH']}"
    project.local(runtime="docker")
    project.job("true", image=IMAGE, gpus=2)

    run = project.json("train", status=1)
    assert f'--gpus="device={gpus.uuids[1]},{gpus.uuids[3]}"\n' in spy.with_suffix(".arguments").read_text()
    assert (run["reason"], "nvidia-container-toolkit" in run["hint"]) == ("setup", True)


def test_a_stalled_container_shows_its_stack(project, lab, ordinary_user):
    project.job(python="import time\nprint('up')\ntime.sleep(600)\n", image=IMAGE, root=True, stall_timeout="8s")
    assert "is at job.py:3 in <module>" in project.json("train", status=1)["message"]


def test_a_node_without_docker_says_what_to_do(project):
    project.job("true", image=IMAGE)
    run = project.json("train", status=1, env={"DOCKER_HOST": f"unix://{project.scratch}/no.sock"})
    assert (run["reason"], "Docker cannot be used on the node" in run["hint"]) == ("setup", True)
