"""Launch, transfer and memory figures over a real sshd on loopback, each beside its baseline.

.venv/bin/python -m benchmarks.speed.measure [NAME...]
"""

import contextlib
import functools
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.speed.bench import SETTLE_S, bench, compare, medians
from benchmarks.speed.slurm import SBATCH_WAIT
from gpuyard.plan.value import Plan
from gpuyard.runs.journal import Outcome, Step
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare, remove_tree
from gpuyard.share.records import seal
from tests.support.docker import IMAGE, Dockerd
from tests.support.project import processes_under
from tests.support.slurm import Cluster

GB = 10**9
MANY_FILES = "200,000 files of code"
MINIMAL_TYPER = "import typer\ndef main(name: str) -> None: ...\ntyper.run(main)"


def launch() -> None:
    for hosts in (1, 8):
        with bench(hosts) as one:
            ours, ssh = medians(15, one.train, one.ssh_true)
            compare(f"trivial job on {hosts} node(s)", ours, f"{hosts} ssh at once", ssh)


def launch_in_docker() -> None:
    with contextlib.ExitStack() as undo:
        undo.callback((dockerd := Dockerd()).stop)
        one = undo.enter_context(bench(env=dockerd.env, runtime="docker"))
        ours, ssh = medians(15, lambda: one.train(f"--set=image={IMAGE}"), one.ssh_true)
        compare("trivial job in Docker", ours, "ssh", ssh)


def against_slurm() -> None:
    with bench() as one, contextlib.ExitStack() as undo:
        undo.callback((cluster := Cluster(settings={})).stop)
        ours, theirs = medians(5, one.train, lambda: cluster.run(*SBATCH_WAIT.split()))
        compare("trivial job", ours, "sbatch --wait", theirs)


def small_files() -> None:
    with bench() as one:
        copy = one.project.scratch / "copy"

        def rewrite() -> None:
            for number in range(10_000):
                one.project.write(f"src/{number // 100}/{number}.py", os.urandom(4000))
            remove_tree(copy)
            one.settle()

        for what, command in (("submitting", one.project.submit), ("a whole first run with", one.train)):
            rsync, ours = medians(7, lambda: one.rsync(f"{one.project.root}/", f":{copy}"), command, before=rewrite)
            compare(f"{what} 10,000 files of 4 kB", ours, "rsync", rsync)

        def edit() -> None:
            one.project.write("src/0/0.py", os.urandom(4000))
            one.settle()

        (empty := one.project.scratch / "empty").mkdir()
        trivial, again = medians(9, lambda: one.train(f"--set=code={empty}"), one.train, before=edit)
        print(f"the same after one edit: {again:.3f} s, {again - trivial:.3f} s more than the trivial job")


def keeping() -> None:
    with bench() as one:
        for files in (0, 10_000):
            for number in range(files):
                one.project.write(f"src/{number // 100}/{number}.py", os.urandom(4000))
            one.train()
            commands = [lambda keep=keep: (one.train(f"--set=keep={keep}"), one.settle()) for keep in ("on", "off")]
            on, off = (seconds - SETTLE_S for seconds in medians(15, *commands))
            compare(f"a job that writes nothing, with {files:,} files of code", on, "with `keep: off`", off)


def large_files() -> None:
    with bench() as one:
        scratch = one.project.scratch

        def rewrite() -> None:
            (scratch / "data").write_bytes(os.urandom(GB // 100) * 100)
            (scratch / "copy").unlink(missing_ok=True)
            one.settle()

        rsync_up = lambda: one.rsync(f"{scratch}/data", f":{scratch}/copy")  # noqa: E731
        submit = lambda: one.project.submit(f"--set=inputs.data={scratch}/data")  # noqa: E731
        rsync, ours = medians(5, rsync_up, submit, before=rewrite)
        compare("submitting an input of 1 GB", ours, "rsync", rsync)

        run = one.project.submit(f'--set=command=cp {scratch}/data "$GPUYARD_OUTPUT"')
        one.project.run("wait", run)

        def clear() -> None:
            remove_tree(scratch / "fetched")
            (scratch / "copy").unlink()

        fetch = lambda: one.project.run("fetch", run, "--out", scratch / "fetched")  # noqa: E731
        ours, rsync = medians(5, fetch, lambda: one.rsync(f":{scratch}/data", f"{scratch}/copy"), before=clear)
        compare("fetching 1 GB", ours, "rsync", rsync)


def log_delay() -> None:
    with bench() as one:
        script = "import random, time\nfor _ in range(60): time.sleep(random.random()); print('at', time.time())"
        one.project.job(python=script)
        client = one.project.start("train")
        delays = [time.time() - float(line.split()[-1]) for line in client.stdout if "] at " in line]
        late_s = statistics.quantiles(delays, n=20)[-1]
        print(f"a log line's way to the screen, 95th percentile of {len(delays)}: {late_s:.3f} s")


def help_text() -> None:
    with bench() as one:
        minimal = [sys.executable, "-c", MINIMAL_TYPER, "--help"]
        ours, theirs = medians(
            15,
            lambda: one.project.run("--help"),
            lambda: subprocess.run(minimal, env=one.project.env, capture_output=True, check=True),
        )
        compare("--help", ours, "a minimal typer program", theirs)


def looking() -> None:
    with bench() as one:
        one.train("--stack=local")
        for words in (["status", "last"], ["runs"]):
            look = functools.partial(one.project.run, *words, "--stack=local")
            ours, help_s = medians(15, look, lambda: one.project.run("--help"))
            compare(f"{words[0]} on local", ours, "--help", help_s)


def history() -> None:
    with bench() as few, bench() as many:
        plan, ended = Plan("", "old", "true", pool="lab"), seal(Step("ended", 1, outcome=Outcome("succeeded")))
        for one, count in ((few, 10), (many, 10_000)):
            for number in range(2, count + 1):
                paths = layout.RunPaths(f"old-{number:08x}")
                files = {paths.plan: seal(replace(plan, id=paths.run)), paths.record(layout.step_record(1)): ended}
                DiskShare(one.lab.share).write(files | {layout.history_entry(layout.Ticket(number, paths.run)): b""})
        for arguments in (["runs"], ["train", "--detach"]):
            ours, theirs = medians(
                7, *(lambda one=one, words=arguments: one.project.run(*words) for one in (many, few))
            )
            compare(f"{' '.join(arguments)} with 10,000 old runs", ours, "with 10", theirs)


def footprint() -> None:
    with bench() as one:
        (agent,) = one.project.pids("agent")
        time.sleep(10)
        before = _cpu_s(agent)
        time.sleep(30)
        print(f"an idle agent: {(_cpu_s(agent) - before) / 30:.2%} of a core")
        jobs = {
            "a 1 GB log": f"yes {'x' * 99} | head -c {GB}",
            "a 5 GB output": f'head -c {5 * GB} /dev/zero > "$GPUYARD_OUTPUT/a"',
            MANY_FILES: "true",
        }
        for what, command in jobs.items():
            for number in range(199_990) if what == MANY_FILES else ():
                one.project.write(f"package_{number // 10_000}/module_{number // 500}/file_{number}.py", f"{number}\n")
            client = one.project.start("train", f"--set=command={command}", "--out=../out", stdout=subprocess.DEVNULL)
            peaks = {"client": 0, "largest process on the node": 0}
            while client.poll() is None:
                on_node = max(map(_peak_bytes, processes_under(one.project.scratch)))
                peaks = {
                    name: max(old, new)
                    for (name, old), new in zip(peaks.items(), (_peak_bytes(client.pid), on_node), strict=True)
                }
                time.sleep(0.2)
            assert client.returncode == 0, client.stderr.read()
            print(f"peak memory with {what}:", ", ".join(f"{name} {peak / 1e6:.0f} MB" for name, peak in peaks.items()))
            one.project.run("rm", "last")
            shutil.rmtree(one.project.scratch / "out")


def _cpu_s(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def _peak_bytes(pid: int) -> int:
    try:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return 0
    return int(found[1]) * 1024 if found else 0


MEASURES = [launch, launch_in_docker, against_slurm, small_files, keeping, large_files, log_delay]
MEASURES += [help_text, looking, history, footprint]

if __name__ == "__main__":
    by_name = {measure.__name__: measure for measure in MEASURES}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
    print(f"load: {os.getloadavg()[0]:.1f}")
