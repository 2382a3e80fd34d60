"""Today's payload goes on from a release's checkpoint, and scores rows with its model."""

import csv
import importlib.util
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.release.releases import TODAY, scratch_project
from tests.support.ci import leave_to_ci

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="needs TensorFlow")

SAY_WHOSE = "if [ -e RELEASE ]; then cat RELEASE; fi"
COMMAND = (
    "python train.py --data sample/penguins.csv --target body_mass_g --task regression --hidden 8 --validation 0.2 "
    "--batch 32 --epochs 4 --learning-rate 0.02 --schedule constant --reproducible --checkpoint-every-s 0"
)


@dataclass
class Trained:
    project: object
    state: dict
    folder: Path


def train(code, project, *arguments):
    project.job(COMMAND, code=str(code.tree / "gpuyard" / "payload"), engine="tensorflow", setup=SAY_WHOSE)
    folder = project.scratch / code.version
    return Trained(project, code.client(project).json("train", "--out", folder, *arguments), folder)


def sources_of(code):
    folder = code.tree / "payload"
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.py")}


@pytest.fixture(scope="module")
def trained(release):
    if sources_of(release) == sources_of(TODAY):
        leave_to_ci("the payload has not changed since this release")
    (release.tree / "payload" / "RELEASE").write_text(f"the payload of {release.version}\n")
    with scratch_project() as project:
        trained = train(release, project)
        assert f"the payload of {release.version}" in project.log(trained.state["id"])
        yield trained


def test_training_goes_on_from_a_released_checkpoint_to_the_result_that_the_release_reached(trained):
    run = trained.state["id"]
    earlier, last = sorted((trained.project.share / "runs" / run / "checkpoints").iterdir())
    last.unlink()  # as if the run had been stopped before its end
    step = int(earlier.name.removeprefix("step-").partition(".")[0])

    resumed = train(TODAY, trained.project, "--resume", run)
    assert f"resuming from step {step}\n" in (resumed.folder / "logs" / "rank-0.log").read_text()
    assert resumed.state["metrics"]["step"] == trained.state["metrics"]["step"] > step
    assert trained.state["metrics"].keys() - resumed.state["metrics"].keys() <= {"samples_per_s"}
    score = "validation_rmse"
    assert resumed.state["metrics"][score] == pytest.approx(trained.state["metrics"][score], rel=1e-4)


def test_predict_scores_rows_with_a_released_model(release, trained):
    script, rows = TODAY.tree / "gpuyard/payload/predict.py", release.tree / "payload/sample/penguins.csv"
    command = [sys.executable, script, trained.folder / "output", rows, "--keep", "body_mass_g"]
    done = subprocess.run(command, env=trained.project.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    scored = list(csv.DictReader(done.stdout.splitlines()))
    assert len(scored) == 344
    errors = [
        abs(float(row["prediction"]) - float(row["body_mass_g"])) for row in scored if row["body_mass_g"].isdigit()
    ]
    assert statistics.median(errors) < 300  # grams. Guessing the mean misses by 600
