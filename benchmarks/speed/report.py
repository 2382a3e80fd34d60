"""The processor time and memory of `report` on a million metric lines, beside `json.loads` of each line.

.venv/bin/python -m benchmarks.speed.report
"""

import contextlib
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.speed.bench import compare
from gpuyard.share.disk import remove_tree
from gpuyard.share.layout import RunPaths
from tests.support.project import Project

LINES = 1_000_000
ROUNDS = 3

Row = dict[str, object]


def one_metric(step: int) -> Row:
    return {"step": step, "loss": random.random()}


def four_metrics(step: int) -> Row:
    return one_metric(step) | {name: random.random() for name in ("accuracy", "lr", "grad_norm")}


def mixed_lines(step: int) -> Row:
    if step % 10 == 0:
        return {"epoch": step // 1000, "split": "val", "val_loss": random.random(), "val_accuracy": random.random()}
    return one_metric(step) | {"split": "train", "grad_norm": random.random() if step % 997 else float("nan")}


def twenty_names_in_turn(line: int) -> Row:
    return {"step": line // 20, f"metric_{line % 20}": random.random()}


def write_metrics(path: Path, row_at: Callable[[int], Row]) -> None:
    """With a bad line in the middle, and the last one cut."""
    random.seed(0)
    with path.open("w") as file:
        for step in range(LINES):
            print("not JSON" if step == LINES // 2 else json.dumps(row_at(step)), file=file)
        file.write('{"step": 1')


def loads_s(path: Path) -> float:
    started = time.process_time()
    with path.open("rb") as file:
        for line in file:
            try:  # noqa: SIM105 - `suppress` would add its own time to every line
                json.loads(line)
            except ValueError:
                pass
    return time.process_time() - started


def report_use(project: Project) -> tuple[float, int]:
    """Seconds of processor time from the command's start to its exit, and its peak memory in bytes."""
    client = project.start("report", "last", stdout=subprocess.DEVNULL, stderr=None)
    _, status, use = os.wait4(client.pid, 0)
    assert status == 0
    return use.ru_utime + use.ru_stime, use.ru_maxrss * 1024


def measure(project: Project) -> None:
    project.job('echo {} > "$GPUYARD_METRICS"')
    path = project.share / RunPaths(project.json("train")["id"]).metrics(1, 0)
    print(f"`report` with no metrics: {statistics.median(report_use(project)[0] for _ in range(ROUNDS)):.3f} s")
    for row_at in (one_metric, four_metrics, mixed_lines, twenty_names_in_turn):
        write_metrics(path, row_at)
        ours, peaks, theirs = zip(*((*report_use(project), loads_s(path)) for _ in range(ROUNDS)), strict=True)
        what = f"`report` with {row_at.__name__.replace('_', ' ')}, in {max(peaks) / 1e6:.0f} MB"
        compare(what, statistics.median(ours), "`json.loads` of each line", statistics.median(theirs))


if __name__ == "__main__":
    with contextlib.ExitStack() as undo:
        undo.callback(remove_tree, scratch := Path(tempfile.mkdtemp(prefix="gpuyard-speed-")))
        undo.callback((local := Project(scratch)).close)
        del local.env["PYTHONPATH"]  # the tests' network guard, which slows every import
        measure(local)
    print(f"load: {os.getloadavg()[0]:.1f}")
