"""Docker's classic store and its containerd store give one image different ids, and a pool's hosts may have both."""

import os

import pytest

from gpuyard.node.home import NodeConfig
from gpuyard.plan.value import Build, Login, Plan, Snapshot
from gpuyard.runs.journal import Held, Ready
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare
from gpuyard.worker.failure import SetupFailure
from gpuyard.worker.folder import Assignment, WorkerFolder
from gpuyard.worker.images.docker import DockerImages
from gpuyard.worker.preparation import Preparation
from gpuyard.worker.recording.recorder import Recorder
from tests.support.registry import PASSWORD, USER, small_image

OTHER_ID = f"sha256:{'0' * 64}"


@pytest.fixture
def provide(tmp_path, dockerd, monkeypatch):
    """The image that a worker gets in a retry, when the first attempt had `earlier`."""
    monkeypatch.setenv("DOCKER_HOST", dockerd.host)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "no-config"))
    (tmp_path / "share").mkdir()
    DiskShare(tmp_path / "share").write({layout.RunPaths("run").plan: b""})  # by which a worker knows its share

    def run(rank, earlier, **fields):
        plan, folder = Plan("run", "run", "true", **fields), WorkerFolder(tmp_path / f"run.2.{rank}")
        folder.root.mkdir(exist_ok=True)
        config = NodeConfig(str(tmp_path / "share"), "pool", "node", str(tmp_path / "home"))
        assignment = Assignment("id", config, plan, 2, Held("", [], []), [], has_peers=True, image=earlier)
        preparation = Preparation(
            folder, assignment, {"PASSWORD": PASSWORD}, Recorder(folder, assignment), lambda _: None
        )
        return DockerImages(preparation).provide(plan.image, pytest.fail)

    return run


def test_a_pulled_image_is_the_same_by_its_digest(provide, registry, dockerd):
    pushed, name = registry.push("stores:1", "one"), f"{registry.server}/stores"
    link = next(registry.folder.glob("data/**/stores/_manifests/tags/1/current/link"))
    source = f"{name}@{link.read_text()}"
    registry.push("stores:1", "two")

    login = Login(registry.server, USER, "PASSWORD")
    assert provide(1, Ready(OTHER_ID, source), image=f"{name}:1", login=login) == Ready(pushed, source)


def test_a_built_image_is_the_same_by_its_saved_file_also_in_the_next_attempt(provide, dockerd, tmp_path):
    build = Build("Dockerfile", Snapshot([os.urandom(8).hex()]))
    saved = tmp_path / "share" / layout.saved_image(build.digest, OTHER_ID)
    saved.parent.mkdir(parents=True)
    built = dockerd.run("import", "-", build.tag, input=small_image("one"), text=False).stdout.decode().strip()
    dockerd.run("save", f"--output={saved}", build.tag)

    for rank, earlier in [(1, OTHER_ID), (0, OTHER_ID), (1, built)]:
        dockerd.run("rmi", build.tag)
        assert provide(rank, Ready(earlier), image=build.tag, build=build) == Ready(built)


def test_an_image_that_only_shares_its_name_with_rank_0s_is_refused(provide, dockerd):
    dockerd.run("import", "-", "homemade:1", input=small_image("one"), text=False)
    with pytest.raises(SetupFailure, match="has another homemade:1 than rank 0"):
        provide(1, Ready(OTHER_ID), image="homemade:1")
