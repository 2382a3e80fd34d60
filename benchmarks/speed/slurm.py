"""Figures on a real Slurm of three nodes with default scheduling, as a user who is not root.

.venv/bin/python -m benchmarks.speed.slurm [NAME...]

It needs root and Slurm, as the tests do. For submitit's figure, put a folder that has it on $SUBMITIT_PATH.
"""

import contextlib
import functools
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from benchmarks.speed.bench import Bench, compare, medians
from gpuyard.share.disk import remove_tree
from tests.support.project import Project, until
from tests.support.slurm import COMMANDS, Cluster, Site
from tests.support.sshd import Lab

ROUNDS = 9
# Slurm's passes over batch jobs are at least 3 s apart, and a job's end calls for one. So it is idle only after 6 s.
RESTS_S = {"on an idle cluster": 7, "soon after another": 3}
WATCH_S = 60
SBATCH_WAIT = "sbatch --wait --quiet --output=/dev/null --wrap=true"
SUBMITIT = """
import submitit
executor = submitit.SlurmExecutor("submitit")
executor.update_parameters(time=5)
executor.submit(int).result()
"""


@contextlib.contextmanager
def on_cluster() -> Iterator[tuple[Bench, Site]]:
    with contextlib.ExitStack() as undo:
        cluster = Cluster(settings={})
        undo.callback(cluster.stop)
        project = Project(tempfile.mkdtemp(prefix="gpuyard-speed-"))
        undo.callback(remove_tree, project.scratch)
        undo.callback(project.close)
        del project.env["PYTHONPATH"]  # the tests' network guard, which slows every import
        lab = Lab(project)
        undo.callback(lab.close)
        site = Site(project, lab, cluster)
        site.declare()
        yield Bench(project, lab), site


def trivial_job() -> None:
    with on_cluster() as (one, site):
        for command in COMMANDS:  # which count the calls
            (site.bin / command).unlink()
        one.project.job("true", gpus=0)

        def over_ssh(line: str) -> None:
            host = f"{site.user}@{site.login.address}"
            subprocess.run([*one.ssh(site.login), host, line], check=True, capture_output=True)

        rivals = {"ssh host sbatch --wait": SBATCH_WAIT}
        if source := os.environ.get("SUBMITIT_PATH"):
            shutil.copytree(source, folder := one.project.scratch / "submitit")
            (folder / "trivial.py").write_text(SUBMITIT)
            subprocess.run(["chmod", "-R", "a+rwX", folder], check=True)
            rivals["ssh host python, with submitit"] = f"PYTHONPATH={folder} python3 {folder}/trivial.py"
        commands = {"ours": one.train} | {name: functools.partial(over_ssh, line) for name, line in rivals.items()}

        def rest(seconds: float) -> None:
            """Slurm starts jobs on ticks of its own, so each command comes at a chance moment."""
            until(lambda: not site.cluster.jobs())
            time.sleep(seconds + random.random())

        for command in commands.values():  # which fills caches
            command()
        for when, rest_s in RESTS_S.items():
            times: dict[str, list[float]] = {name: [] for name in commands}
            for _ in range(ROUNDS):
                for name, command in commands.items():
                    times[name] += medians(1, command, before=functools.partial(rest, rest_s))
            for name in rivals:
                compare(f"trivial job, {when}", statistics.median(times["ours"]), name, statistics.median(times[name]))


def thousand_trials() -> None:
    with on_cluster() as (one, site):
        site.declare(options=["--hold"])
        one.project.job("true", queue_timeout="off", sweep={name: list("0123456789") for name in "ABC"})
        (seconds,) = medians(1, lambda: one.project.run("train", "--detach"))
        print(f"submitting 1,000 trials: {seconds:.1f} s, with {len(site.calls('sbatch'))} call(s) of sbatch")

        before = len(site.calls())
        client = one.project.start("wait", "last", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        time.sleep(WATCH_S)
        assert client.poll() is None
        client.kill()
        asked = [at for at, _ in site.calls()[before:]]
        most = max(sum(first <= at < first + 10 for at in asked) for first in asked)
        print(f"waiting for them for {WATCH_S} s: {len(asked)} questions to Slurm, at most {most} in any 10 s")


if __name__ == "__main__":
    by_name = {measure.__name__: measure for measure in (trivial_job, thousand_trials)}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
    print(f"load: {os.getloadavg()[0]:.1f}")
