"""The same 27 trials of the bundled trainer on `local`, with and without `stop_early`, for each of three seeds."""

import argparse
import gzip
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuyard.share.disk import remove_tree
from tests.support.project import Project

JOB = Path(__file__).with_name("job.yaml")
ROWS = 30_000  # of MNIST's training images. The job holds a third of them out
MOST_STEPS = 0.4
MOST_POINTS = 0.3


@dataclass(frozen=True)
class Result:
    steps: int
    ran_s: float
    pruned: int
    failed: int
    best_trial: str
    validation_error: float
    test_error: float

    def __str__(self) -> str:
        return (
            f"{self.steps:,} steps in {self.ran_s:.0f} s, {self.pruned} pruned, {self.failed} failed. Best is trial "
            f"{self.best_trial}: validation error {self.validation_error:.2%}, test error {self.test_error:.2%}"
        )


def write_data(mnist: Path, path: Path) -> None:
    def read(name: str, header_bytes: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((mnist / f"{name}-ubyte.gz").read_bytes()), np.uint8, offset=header_bytes)

    np.savez(
        path,
        x_train=read("train-images-idx3", 16).reshape(-1, 28, 28)[:ROWS],
        y_train=read("train-labels-idx1", 8)[:ROWS],
        x_test=read("t10k-images-idx3", 16).reshape(-1, 28, 28),
        y_test=read("t10k-labels-idx1", 8),
    )


def search(project: Project, data: Path, seed: int, stop_early: bool) -> Result:
    """A pruned trial's steps count up to where it really stopped, which is past the rung that it was judged by."""
    settings = {"inputs.data": data, "env.SEED": seed, "search.seed": seed, "search.stop_early": stop_early}
    options = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
    sweep = project.json("train", JOB, "--detach", *options)[0]["sweep"]
    trials = project.json("wait", sweep, status=None, timeout_s=3 * 3600)
    succeeded = [one for one in trials if one["state"] == "succeeded"]
    best = min(succeeded, key=lambda one: one["metrics"]["validation_error"])
    return Result(
        steps=sum(one["metrics"].get("step", 0) for one in trials),
        ran_s=sum(one["ran_s"] for one in trials),
        pruned=sum(one["reason"] == "pruned" for one in trials),
        failed=sum(one["state"] == "failed" for one in trials),
        best_trial=best["id"].rpartition("-")[2],
        validation_error=best["metrics"]["validation_error"],
        test_error=best["metrics"]["test_error"],
    )


def compare(project: Project, data: Path, seed: int) -> bool:
    early = search(project, data, seed, stop_early=True)
    print(f"seed {seed}, stop_early: {early}", flush=True)
    full = search(project, data, seed, stop_early=False)
    print(f"seed {seed}, full: {full}")
    share, points = early.steps / full.steps, round(100 * (early.validation_error - full.validation_error), 2)
    is_met = share <= MOST_STEPS and points <= MOST_POINTS
    print(f"{'met' if is_met else 'MISSED'}: {share:.1%} of the steps, and {points:.2f} points behind", flush=True)
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    seeds = parser.parse_args().seeds
    mnist = os.environ.get("GPUYARD_TEST_MNIST") or sys.exit("set GPUYARD_TEST_MNIST to a folder with full MNIST")
    project = Project(tempfile.mkdtemp(prefix="gpuyard-search-"))
    project.env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), project.env["PATH"]])
    try:
        write_data(Path(mnist), data := project.scratch / "mnist.npz")
        met = [compare(project, data, seed) for seed in seeds]
    finally:
        project.close()
        remove_tree(project.scratch)
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
