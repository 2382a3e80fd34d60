"""Collect the Python backtraces of a stalled worker, without ending it."""

import contextlib
import os
import shutil
import signal
import time
from pathlib import Path

from gpuyard.node import commands
from gpuyard.runs.stalls import PROCESS_MARK
from gpuyard.worker.folder import Assignment, WorkerFolder
from gpuyard.worker.job_files import open_job_file
from gpuyard.worker.runtimes.base import Runtime

_MAX_PROCESSES = 12
_MAX_CHARACTERS = 16_000  # for each process
_BUDGET_S = 4.0


def dump_backtraces(folder: WorkerFolder, assignment: Assignment, runtime: Runtime) -> str:
    """py-spy sees any Python, even a stopped one, but needs the right to trace. The hook needs no right."""
    search = os.pathsep.join(filter(None, [assignment.plan.host_path, os.environ.get("PATH")]))
    py_spy, dumps, deadline = shutil.which("py-spy", path=search), [], time.monotonic() + _BUDGET_S
    for pid in [pid for pid in runtime.pids() if not _is_shell(pid)][:_MAX_PROCESSES]:
        if time.monotonic() > deadline:
            break
        dump = _by_hook(folder.control / "hook" / "stacks", runtime, pid)
        if not dump and py_spy:
            spied = commands.run([py_spy, "dump", "--nonblocking", "--full-filenames", "--pid", str(pid)], 2)
            dump = spied.out.partition("\n")[2] if spied.status == 0 else ""
        dumps.append(f"{PROCESS_MARK}{pid}: {_name(pid)}\n{dump[-_MAX_CHARACTERS:] or 'It gave no Python stack.'}\n")
    return "".join(dumps).replace(f"{folder.code}/", "").replace("/gpuyard/code/", "")


def _by_hook(path: Path, runtime: Runtime, pid: int) -> str:
    with contextlib.suppress(OSError), open_job_file(path) as file:
        file.seek(0, os.SEEK_END)
        runtime.send([pid], signal.SIGURG)
        text = b""
        for _ in range(10):
            time.sleep(0.05)
            if not (more := file.read()) and text:
                break
            text += more
        return text.decode(errors="replace")
    return ""


def _is_shell(pid: int) -> bool:
    return _name(pid) in ("sh", "bash", "dash", "sleep")


def _name(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/comm").read_text().strip()
    except OSError:
        return ""
