"""A project with real SSH hosts, and a way to time two commands in turn."""

import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpuyard.share.disk import remove_tree
from tests.support.project import Project, until
from tests.support.sshd import Lab, Sshd

SETTLE_S = 2.0


@dataclass(frozen=True)
class Bench:
    project: Project
    lab: Lab

    def ssh(self, server: Sshd) -> list[str]:
        """The command up to the host's name, as rsync's -e wants it."""
        options = ["-F", "/dev/null", "-i", str(self.lab.identity), "-o", f"UserKnownHostsFile={self.lab.known_hosts}"]
        return ["ssh", *options, "-p", str(server.port)]

    def ssh_true(self) -> None:
        clients = [subprocess.Popen([*self.ssh(one), one.address, "true"]) for one in self.lab.servers]
        assert [client.wait() for client in clients] == [0] * len(clients)

    def rsync(self, source: str, target: str) -> None:
        """A path that starts with a colon is on the first host."""
        server = self.lab.servers[0]
        paths = [f"{server.address}{path}" if path.startswith(":") else path for path in (source, target)]
        subprocess.run(["rsync", "-a", "-e", " ".join(self.ssh(server)), *paths], check=True)

    def train(self, *arguments: str) -> None:
        self.project.run("train", "--out", self.project.scratch / "out", *arguments, timeout_s=900)

    def settle(self) -> None:
        """So that no earlier run slows the next command."""
        until(lambda: not any(self.lab.share.glob("pools/*/active/*")))
        time.sleep(SETTLE_S)


@contextlib.contextmanager
def bench(hosts: int = 1, env: dict[str, str] | None = None, runtime: str = "host") -> Iterator[Bench]:
    """Its agents are already running. `env` is the hosts' own."""
    project = Project(tempfile.mkdtemp(prefix="gpuyard-speed-"))
    del project.env["PYTHONPATH"]  # the tests' network guard, which slows every import
    lab = Lab(project)
    try:
        for _ in range(hosts):
            lab.add(env=env)
        lab.declare(runtime=runtime)
        project.job("true", workers=hosts, cpus=len(os.sched_getaffinity(0)))  # so one worker a node
        (ready := Bench(project, lab)).train()
        yield ready
    finally:
        project.close()
        lab.close()
        with contextlib.suppress(OSError):
            remove_tree(project.scratch)


def medians(rounds: int, *commands: Callable[[], object], before: Callable[[], object] = lambda: None) -> list[float]:
    """Seconds for each command. They take turns, so that all meet the same load. `before` is not timed."""
    times: list[list[float]] = [[] for _ in commands]
    for _ in range(rounds):
        before()
        for command, samples in zip(commands, times, strict=True):
            os.sync()  # or a command would pay for writing out the one before's files
            started = time.perf_counter()
            command()
            samples.append(time.perf_counter() - started)
    return [statistics.median(samples) for samples in times]


def compare(what: str, ours_s: float, baseline: str, baseline_s: float) -> None:
    print(f"{what}: {ours_s:.3f} s; {baseline}: {baseline_s:.3f} s; ratio {ours_s / baseline_s:.2f}", flush=True)
