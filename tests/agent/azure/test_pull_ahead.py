import os
import subprocess
import sys

import pytest

from gpuyard.agent import loader
from gpuyard.agent.azure.pull_ahead import image_to_pull
from gpuyard.node.home import Home, NodeConfig
from gpuyard.plan.value import Build, Login, Plan, Snapshot
from gpuyard.providers.agent_upload import publish_agent
from gpuyard.runs.journal import Cancel, Step, StoredRun
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare
from gpuyard.share.records import seal
from gpuyard.worker.images.docker import image_cache
from gpuyard.worker.start_times import StartTimes
from tests.worker.images.conftest import registry  # noqa: F401

PLACED = Step("placed")


def run(image, step=None, cancel=None, **plan):
    return StoredRun(Plan("a", "a", "true", image=image, **plan), step or Step(), cancel=cancel)


@pytest.mark.parametrize(
    ("runs", "image"),
    [
        ([], None),
        ([run("busy", PLACED), run("dropped", cancel=Cancel("ada")), run("first"), run("second")], "first"),
        ([run("over", Step("ended")), run("evicted", PLACED)], "evicted"),
        ([run("app:latest", Step(image_source="app@sha256:1"))], "app@sha256:1"),
        ([run("private", login=Login("registry", "ada", "PASSWORD"))], None),
        ([run("gpuyard-build:1", build=Build("Dockerfile", Snapshot()))], None),
    ],
)
def test_the_image_is_that_of_the_first_run_that_waits(runs, image):
    assert image_to_pull(runs) == image


def test_the_loader_has_the_image_pulled_before_any_agent_serves(tmp_path, dockerd, registry):  # noqa: F811
    pushed, image = registry.push("ahead:1", "one"), f"{registry.server}/ahead:1"
    share, home = DiskShare(tmp_path / "share"), Home(tmp_path / "home")
    config = NodeConfig(str(share.root), "gpu", "node", str(home.root))
    for folder in (share.root, home.root):
        folder.mkdir()
    home.config.write_text(config.text())
    marker = layout.PoolPaths("gpu").marker(layout.Ticket(1, "a"))
    share.write({marker: b"", layout.RunPaths("a").plan: seal(run(image).plan)})
    command = [sys.executable, "-I", "-S", loader.__file__, home.config, "pull-ahead"]
    env = os.environ | {"DOCKER_HOST": dockerd.host, "DOCKER_CONFIG": str(registry.folder)}

    subprocess.run(command, env=env, check=True, timeout=120)
    assert StartTimes(config).stages() == []  # the share has no agent yet
    publish_agent(share)
    subprocess.run(command, env=env, check=True, timeout=120)

    assert dockerd.run("image", "inspect", "--format={{.Id}}", image).stdout.strip() == pushed
    assert image_cache(home).owns(image)  # so its tag is checked again, and it may be removed for space
    (stage,) = StartTimes(config).stages()
    assert (stage.name, stage.ended_at > stage.began_at) == ("early pull", True)
