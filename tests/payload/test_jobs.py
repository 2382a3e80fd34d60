"""The shipped job files, through the launcher."""

import os

import numpy as np
import pytest
from trainer.options import SAMPLE

from tests.payload.samples import PAYLOAD, dataset
from tests.support.ci import leave_to_ci
from tests.support.docker import IMAGE


@pytest.mark.parametrize("sync", ["allreduce", "average", "elastic"])
def test_each_way_of_synchronising_trains_on_two_nodes(project, rig, sync):
    if sync == "elastic":
        leave_to_ci("test_train.py has two workers synchronise in this way")
    project.local(nodes=2, gpus=1)
    out = project.root / "fetched"
    run = project.json("train", PAYLOAD / "jobs" / f"{sync}.yaml", "--out", out)
    assert run["state"] == "succeeded"
    assert [len(set(attempt["nodes"])) for attempt in run["history"]] == [2]
    for rank in range(2):
        assert f"2 CPU replicas on 2 workers, {sync}," in project.log(run["id"], rank=rank)
    assert run["metrics"]["test_error"] < 0.15

    x, y = dataset(SAMPLE).test.take(np.arange(1000))
    probabilities, _ = rig.plain_keras(out / "output", x)
    assert np.mean(probabilities.argmax(axis=1) != y) == pytest.approx(run["metrics"]["test_error"], abs=0.005)


def test_the_dockerfile_builds_an_image_that_runs_the_trainer(dockerd):
    dockerd.run("build", f"--build-arg=BASE={IMAGE}", "--tag=payload:1", PAYLOAD)
    packages = os.path.dirname(os.path.dirname(np.__file__))
    environment = [f"--volume={packages}:/packages:ro", "--env=PYTHONPATH=/packages"]
    # The default command loads the sample and TensorFlow, and then finds that the promised GPU is not there.
    result = dockerd.run(
        "run", "--rm", "--network=none", *environment, "--env=GPUYARD_GPUS=1", "payload:1", check=False
    )
    assert "holds 1 GPU, but TensorFlow sees 0" in result.stderr
    assert result.returncode == 1
