"""Whole runs on a Docker with BuildKit and the containerd store, as root's engine and as a rootless one."""

import pytest

from gpuyard.node.local_files import load
from gpuyard.worker.folder import Status
from tests.support.docker import IMAGE, Dockerd, add_ordinary_user, current_docker
from tests.support.folders import find, owners
from tests.support.project import until
from tests.support.registry import small_image
from tests.support.sshd import UID


def engine_with_small_image(rootless):
    programs = current_docker()
    return Dockerd(programs, rootless, small_image("", ["chown", "head", "id", "sleep", "yes"]))


@pytest.fixture(scope="module")
def current():
    engine = engine_with_small_image(rootless=False)
    yield engine
    engine.stop()


@pytest.fixture(scope="module")
def rootless():
    engine = engine_with_small_image(rootless=True)
    yield engine
    engine.stop()


def test_buildkit_builds_into_the_containerd_store_and_another_store_loads_the_image(project, lab, current, dockerd):
    for engine in (current, dockerd):
        lab.add(env=engine.env)
    lab.declare()
    assert "io.containerd.snapshotter.v1" in current.run("info").stdout
    project.write("Dockerfile", f"FROM {IMAGE}\nRUN cat /proc/sys/kernel/random/uuid >/built\n")
    cpus = project.json("nodes")[0]["cpus"]
    project.job("cat /built >$GPUYARD_OUTPUT/$GPUYARD_RANK", build="Dockerfile", workers=2, cpus=cpus)
    run = project.json("train", "--out=out")

    assert "[internal] load build definition" in project.log(run["id"])
    first, second = ((project.root / "out" / "output" / rank).read_text() for rank in "01")
    assert first == second != ""


def test_a_step_that_buildkit_has_clipped_is_not_taken_for_silent(project, current):
    project.local(runtime="docker", gpus=0)
    project.env |= current.env
    project.write("Dockerfile", f"FROM {IMAGE}\nRUN yes {'x' * 999} | head -c 3000000; sleep 600\n")
    project.job("true", build="Dockerfile")
    run = project.submit()
    project.until_logged(run, "[output clipped")

    (path,) = find(project.scratch, "workers/*/status.json")
    signs = set()

    def is_vouched_for():
        """With no output, the moment of its last sign of life would stand still."""
        if status := load(Status, path):
            signs.add(round(status.updated - status.progress.quiet_s))
        return len(signs) > 4

    until(is_vouched_for)
    project.run("cancel", run)


def test_on_a_rootless_engine_a_job_builds_runs_and_leaves_files_that_are_the_users(project, lab, rootless):
    add_ordinary_user(project, lab, rootless)
    project.write("Dockerfile", f"FROM {IMAGE}\nRUN echo built >/built\n")
    project.write("data/value", "42")
    command = "id -u; umask 077; for at in . $GPUYARD_OUTPUT; do cat /built $GPUYARD_INPUT_DATA/value >$at/f; done"
    project.job(f"{command}; chown 7:7 f $GPUYARD_OUTPUT/f", build="Dockerfile", inputs={"data": "data"}, cpus=1)
    run = project.json("train", "--out=out")

    assert project.log(run["id"]).endswith("\n0\n")
    assert [(project.root / "out" / name / "f").read_text() for name in ("output", "workdir")] == ["built\n42"] * 2
    assert owners(lab.share) == {UID}
    assert run["warnings"] == ["Docker on its node cannot hold it to its `cpus`."]
    until(lambda: not [*find(project.scratch, "workers/*"), *find(project.scratch, "trash/*")])

    said = " ".join(project.run("doctor").stdout.split())
    assert ", rootless" in said
    assert "cannot hold a worker to its `cpus` or `memory`" in said


def test_on_a_rootless_engine_a_job_is_told_an_address_that_it_has_and_gets_to_save_when_cancelled(
    project, lab, rootless
):
    lab.add()  # so that the host's own address is 127.0.0.2
    add_ordinary_user(project, lab, rootless)
    project.write("train.sh", "trap 'echo saved; exit' TERM; echo started $GPUYARD_HOSTS; sleep 600 & wait")
    project.job("sh train.sh", image=IMAGE, grace="60s")
    run = project.submit()
    project.until_logged(run, "started")
    project.run("cancel", run)
    assert project.log(run) == "started 127.0.0.1\nsaved\n"
    assert rootless.containers() == []
