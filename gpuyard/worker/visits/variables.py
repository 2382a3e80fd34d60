"""The job's variables, as shell text. They hold secrets, so the entry script reports them through a named pipe."""

import contextlib
import os
import threading
from typing import NamedTuple

from gpuyard.worker.folder import WorkerFolder
from gpuyard.worker.visits.wire import READ_BYTES, in_thread

_REPORT_S = 2.0


class Exports(NamedTuple):
    script: bytes
    is_reported: bool  # by the job itself. Otherwise they are the planned ones


class JobVariables:
    def __init__(self, folder: WorkerFolder) -> None:
        """After the control folder is written, and before the job starts."""
        self._folder = folder
        self._script = folder.control / "variables.sh"
        self._planned = self._script.read_bytes()
        self._reports: list[bytes] = []  # from before the setup, and from after it
        self._reported = threading.Condition()
        pipe = folder.control / "exports"
        with contextlib.suppress(OSError):
            os.mkfifo(pipe, 0o600)
            descriptor = os.open(pipe, os.O_RDWR)
            in_thread(lambda: self._collect(descriptor))

    @property
    def has_job_begun(self) -> bool:
        """The entry script empties the file when it has read it."""
        try:
            return bool(self._reports) or not self._script.stat().st_size
        except OSError:
            return True

    def exports(self) -> Exports:
        """The job cannot report them from a virtual machine, such as Docker Desktop's, since no pipe leads out."""
        due = 2 if self._folder.started.exists() else 1
        with self._reported:
            self._reported.wait_for(lambda: len(self._reports) >= due, _REPORT_S)
            return Exports(self._reports[-1], True) if self._reports else Exports(self._planned, False)

    def _collect(self, descriptor: int) -> None:
        rest = b""
        while data := os.read(descriptor, READ_BYTES):
            *whole, rest = (rest + data).split(b"\0")
            with self._reported:
                self._reports = [*self._reports, *whole][-2:]
                self._reported.notify_all()
