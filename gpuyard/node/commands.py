"""Run a program on the node, with a deadline."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Sequence

from gpuyard.frozen import frozen

NOT_RUNNABLE = 126
NOT_INSTALLED = 127
TIMED_OUT = 124


@frozen
class Result:
    status: int
    out: str = ""
    error: str = ""

    @property
    def complaint(self) -> str:
        return " ".join((self.error.strip() or self.out.strip() or f"exit status {self.status}").split())[:500]


def run(arguments: Sequence[str], timeout_s: float) -> Result:
    try:
        process = subprocess.Popen(
            arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, errors="replace"
        )
    except (FileNotFoundError, PermissionError) as refusal:
        # A missing program is "denied" too, if PATH has a folder that is closed to this user, as after `su`.
        if program := shutil.which(arguments[0], os.F_OK):
            return Result(NOT_RUNNABLE, error=f"Cannot run {program}: {refusal.strerror}.")
        return Result(NOT_INSTALLED, error=f"{arguments[0].capitalize()} is not installed.")
    try:
        out, error = process.communicate(timeout=timeout_s)
    except subprocess.TimeoutExpired:
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # one that hangs in a driver never dies
            process.communicate(timeout=0.5)
        return Result(TIMED_OUT, error=f"{arguments[0]} did not answer within {timeout_s:g}s.")
    return Result(process.returncode, out, error)
