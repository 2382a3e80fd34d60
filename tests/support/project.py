"""A user's project in a scratch folder, driven through the real command line."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import yaml

from tests.support.folders import find
from tests.support.forked import ForkServer

ROOT = Path(__file__).parents[2]
GUARD = Path(__file__).parent / "guard"


def client_variables():
    unwanted = ("GPUYARD_", "SSH_", "GITHUB_", "XDG_", "AZURE_", "ARM_", "FORCE_COLOR", "CUDA_", "PYTHONDONTWRITE")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    return kept | {"PYTHONPATH": str(GUARD)}


_fork_server = functools.cache(functools.partial(ForkServer, env=client_variables()))


def until(condition, timeout_s=90, what=None):
    """The first true value of `condition()`. The deadline is there to end a hang, not to measure."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.1)
    return value


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def processes_under(folder):
    """The command lines, by process id, of the loaders, agents and supervisors that serve this folder."""
    rows = subprocess.run(["ps", "-axww", "-o", "pid=,command="], capture_output=True, text=True, errors="replace")
    found = [row.split(None, 1) for row in rows.stdout.splitlines() if f"{folder}/" in row and " -I -S " in row]
    return {int(pid): command for pid, command in found}


def end_processes_under(folder):
    """Supervisors get TERM, on which they end their jobs."""
    for pid, command in processes_under(folder).items():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM if " supervise " in command else signal.SIGKILL)
            os.kill(pid, signal.SIGCONT)


class Project:
    def __init__(self, scratch, forks=False):
        """With `forks`, `run` spares a command its imports where it can. `start` always makes a new process."""
        self.scratch = Path(scratch)
        self.root = self.scratch / "project"
        self.home = self.scratch / "home"
        self.root.mkdir(parents=True)
        self.home.mkdir()
        self.env = client_variables() | {"HOME": str(self.home), "GPUYARD_HOME": str(self.home / "data")}
        self.share = self.home / "data" / "local" / "test" / "local" / "share"
        self.program = [sys.executable, str(ROOT / "cli.py")]
        self._forks = forks
        self._clients = []
        self.write("Pulumi.yaml", "name: test\nruntime: python\nstackConfigDir: stacks\n")
        self.local(nodes=1, gpus=0)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    def stack(self, name, **config):
        self.write(
            f"stacks/Pulumi.{name}.yaml", yaml.safe_dump({"config": {f"gpuyard:{k}": v for k, v in config.items()}})
        )

    def local(self, runtime="host", **pool):
        self.stack("local", provider="local", pools={"default": {"runtime": runtime, **pool}})

    def job(self, command=None, file="job.yaml", python=None, **fields):
        """`python` is a script to run, in place of a command."""
        if python:
            command = ["python3", self.write(f"{Path(file).stem}.py", python).name]
        return self.write(file, yaml.safe_dump({"command": command, "queue_timeout": "3m", **fields}, sort_keys=False))

    def start(self, *arguments, env=None, **options):
        options = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "cwd": self.root,
            "text": True,
            "stdin": subprocess.DEVNULL,
        } | options
        command = [*self.program, *map(str, arguments)]
        self._clients.append(subprocess.Popen(command, env=self.env | (env or {}), **options))
        return self._clients[-1]

    def finish(self, client, status=0, timeout_s=240):
        out, error = client.communicate(timeout=timeout_s)
        return self._checked(subprocess.CompletedProcess(client.args, client.returncode, out, error), status)

    def run(self, *arguments, status=0, timeout_s=240, **options):
        if self._forks and self.program[0] == sys.executable and options.keys() <= {"env", "cwd"}:
            env, cwd = self.env | (options.get("env") or {}), options.get("cwd", self.root)
            if done := _fork_server(tuple(self.program)).run(list(map(str, arguments)), env, cwd, timeout_s):
                return self._checked(done, status)
        return self.finish(self.start(*arguments, **options), status, timeout_s)

    def _checked(self, done, status):
        assert status in (None, done.returncode), (
            f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}\n{self.agent_logs()}"
        )
        return done

    def json(self, *arguments, **options):
        end = arguments.index("--") if "--" in arguments else len(arguments)
        return json.loads(self.run(*arguments[:end], "--json", *arguments[end:], **options).stdout)

    def submit(self, *arguments, **options):
        return self.json("train", "--detach", *arguments, **options)["id"]

    def log(self, run, attempt=1, rank=0):
        path = self.share / "runs" / run / "attempts" / str(attempt) / "logs" / f"rank-{rank}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def until_logged(self, run, text, **which):
        """The log's whole lines, once they have `text`. One `print` can take several writes."""

        def whole_lines():
            log = self.log(run, **which)
            return log[: log.rfind("\n") + 1]

        until(lambda: text in whole_lines(), what=f"`{text}` in the log of {run}")
        return whole_lines()

    def pids(self, role, node=""):
        """`role` is loader, agent or supervise."""
        word = "loader.py " if role == "loader" else f" {role} "
        found = processes_under(self.scratch).items()
        return [pid for pid, command in found if word in command and (not node or node in command.partition(word)[2])]

    def agent_logs(self):
        return "\n".join(f"{path}:\n{path.read_text()[-3000:]}" for path in find(self.scratch, "agent.log"))

    def close(self):
        for client in self._clients:
            if client.poll() is None:
                client.kill()
                client.communicate()
        end_processes_under(self.scratch)
