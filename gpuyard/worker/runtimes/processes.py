"""Find and end all the processes of a worker, also those that left its session."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from gpuyard.node import commands
from gpuyard.plan.container import MARK
from gpuyard.worker.runtimes.termination import Process

_PR_SET_CHILD_SUBREAPER = 36
_KILL_S = 10.0
_TERM_BIT = 1 << (signal.SIGTERM - 1)

_own: set[int] = set()  # children that work for the supervisor, and are no part of the job
_awaited: set[int] = set()  # children that end with the job, and whose status a thread waits for
_reaping = threading.Lock()


def adopt_orphans() -> None:
    """Make this process the parent of any descendant whose own parent dies."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError):  # a Python built without ctypes still finds them by their mark
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants(ancestor: int) -> list[int]:
    """Those that are alive, nearest first."""
    parents = _parents()
    found = [ancestor]
    for pid in found:
        found += [child for child, parent in parents.items() if parent == pid]
    return [pid for pid in found[1:] if pid not in _own]


def start_own(command: Sequence[str]) -> "subprocess.Popen[bytes]":
    """A child that the end of the job does not end. It must exit when its input is closed."""
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    _own.add(process.pid)
    return process


def end_own(process: "subprocess.Popen[bytes]") -> int:
    with contextlib.suppress(OSError):
        process.communicate()
    status = process.wait()
    _own.discard(process.pid)
    return status


def start_awaited(start: Callable[[], "subprocess.Popen[bytes]"]) -> "subprocess.Popen[bytes]":
    """A child that is not collected as an orphan, but left to `await_end`."""
    with _reaping:
        process = start()
        _awaited.add(process.pid)
    return process


def await_end(process: "subprocess.Popen[bytes]") -> int:
    status = process.wait()
    _awaited.discard(process.pid)
    return status


def describe(pids: Iterable[int]) -> list[Process]:
    """Those that are still there."""
    if sys.platform != "linux":  # its `ps` does not tell handlers, so any Python is taken to have one
        wanted, found = set(pids), []
        for line in commands.run(["ps", "-axww", "-o", "pid=,ppid=,command="], 10).out.splitlines():
            number, parent, *words = line.split()
            if int(number) in wanted and words:
                found.append(Process(int(number), int(parent), "", tuple(words), "python" in words[0].lower()))
        return found
    return [process for pid in pids if (process := _from_proc(pid))]


def _from_proc(pid: int) -> Process | None:
    try:
        status = dict(line.partition(":")[::2] for line in os.fsdecode(_proc_file(pid, "status")).splitlines())
        arguments = tuple(os.fsdecode(_proc_file(pid, "cmdline")).split("\0"))
        # A blocked signal may be awaited by `sigwait`.
        handled = int(status.get("SigCgt", "0"), 16) | int(status.get("SigBlk", "0"), 16)
        memory_bytes = int(status.get("VmRSS", "0 kB").split()[0]) * 1024
        name = status["Name"].strip()
        handles_term = bool(handled & _TERM_BIT)
        return Process(pid, int(status["PPid"]), name, arguments, handles_term, memory_bytes, *_pipes(pid))
    except (OSError, KeyError):
        return None


def _pipes(pid: int) -> tuple[str, frozenset[str] | None]:
    """Its standard output, and the other pipes that it has open."""
    targets = {}
    try:
        for number in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                targets[number] = os.readlink(f"/proc/{pid}/fd/{number}")
    except OSError:  # it runs as root
        return "", None
    others = (target for number, target in targets.items() if number not in ("1", "2"))
    return targets.get("1", ""), frozenset(target for target in others if target.startswith("pipe:"))


def _proc_file(pid: int, name: str) -> bytes:
    return Path(f"/proc/{pid}/{name}").read_bytes()


def marked(worker_id: str) -> list[int]:
    """The processes that have a worker's mark in their environment, in a container or not."""
    mark = f"{MARK}={worker_id}"
    if sys.platform != "linux":
        lines = commands.run(["ps", "-axEww", "-o", "pid=,command="], 10).out.splitlines()
        return [int(line.split()[0]) for line in lines if mark in line.split()]
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{name}/environ", "rb") as file:
            if mark.encode() in file.read().split(b"\0"):
                found.append(int(name))
    return sorted(found)


def send(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def kill_all(find: Callable[[], list[int]]) -> None:
    """Again and again, for they may fork. One that hangs in the kernel is given up on: it can run no more code."""
    deadline = time.monotonic() + _KILL_S
    while (pids := find()) and time.monotonic() < deadline:
        send(pids, signal.SIGKILL)
        time.sleep(0.01)


def reap_orphans(keep: int) -> None:
    """Collect adopted processes that have ended. `keep` and our own are left to the threads that wait for them."""
    if sys.platform == "linux":
        with _reaping, contextlib.suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_pid == keep or ended.si_pid in _own or ended.si_pid in _awaited:
                    return
                os.waitpid(ended.si_pid, 0)


def inner_pid(pid: int) -> str:
    """A process's id as its container sees it."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("NSpid:"):
                return line.split()[-1]
    return str(pid)


def _parents() -> dict[int, int]:
    if sys.platform != "linux":
        rows = [line.split() for line in commands.run(["ps", "-axo", "pid=,ppid=,stat=,comm="], 10).out.splitlines()]
        return {int(row[0]): int(row[1]) for row in rows if not row[2].startswith("Z") and row[3:] != ["ps"]}
    parents = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
            state, parent, _ = file.read().rpartition(b") ")[2].split(b" ", 2)
            if state != b"Z":
                parents[int(name)] = int(parent)
    return parents
