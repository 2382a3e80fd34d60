"""A visitor's command inside a worker, and the traffic between the two."""

import contextlib
import fcntl
import json
import os
import queue
import select
import struct
import subprocess
import sys
import termios
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from gpuyard.frozen import frozen
from gpuyard.node import commands
from gpuyard.plan.container import MARK
from gpuyard.worker.folder import WorkerFolder
from gpuyard.worker.runtimes import processes
from gpuyard.worker.runtimes.base import Runtime
from gpuyard.worker.visits.variables import Exports, JobVariables
from gpuyard.worker.visits.wire import READ_BYTES, FrameKind, VisitRequest, Wire, in_thread

FILES = Path(__file__).parents[1] / "files"

_SIGNAL = 'read -r pid <"$1" && { kill -s "$0" -- "-$pid" || kill -s "$0" "$pid"; }'
_SIGNAL_S = 10.0
_QUIET_S = 0.05
_LEFT_OVER_BYTES = 1 << 20  # the most that a pipe holds
_HELD_FRAMES = 16  # of input that the command has not read. Up to here, Ctrl-C overtakes it


@frozen
class Inside:
    """What it takes to start a process in a worker."""

    folder: WorkerFolder
    worker_id: str
    runtime: Runtime
    control: str  # as the job sees it
    variables: JobVariables


class VisitorsCommand:
    def __init__(self, inside: Inside, request: VisitRequest, exports: Exports) -> None:
        self._inside = inside
        self._pid_file = f"visit-{os.urandom(4).hex()}"
        self._has_terminal = bool(request.terminal)
        self._exited = threading.Event()
        passed = {
            "_gpuyard_variables": os.fsdecode(exports.script),
            "_gpuyard_reported": "1" if exports.is_reported else "",
            "_gpuyard_terminal": request.terminal,
        }
        command = [sys.executable, "-I", "-S", str(FILES / "take_terminal.py")]
        command += inside.runtime.enter(self._has_terminal, list(passed))
        command += ["/bin/sh", f"{inside.control}/visit.sh", inside.control, self._pid_file, *request.words]
        if self._has_terminal:
            ours, theirs = os.openpty()
            streams, self._input, self._outputs = [theirs] * 3, os.dup(ours), {ours: FrameKind.OUTPUT}
            self._resize(request.size)
        else:
            (its_input, self._input), (output, its_output), (errors, its_errors) = os.pipe(), os.pipe(), os.pipe()
            streams = [its_input, its_output, its_errors]
            self._outputs = {output: FrameKind.OUTPUT, errors: FrameKind.ERRORS}
        try:
            self._process = processes.start_awaited(
                lambda: subprocess.Popen(
                    command,
                    cwd=inside.folder.code,
                    env={**os.environ, MARK: inside.worker_id, **passed},
                    stdin=streams[0],
                    stdout=streams[1],
                    stderr=streams[2],
                    start_new_session=True,
                )
            )
        except (OSError, ValueError):
            streams += [self._input, *self._outputs]
            raise
        finally:
            for descriptor in set(streams):
                os.close(descriptor)

    def serve(self, wire: Wire, typed: Callable[[], None]) -> int:
        """Its exit status, as a shell gives it. If the visitor leaves first, the command is hung up on."""
        in_thread(lambda: self._listen(wire, typed))
        showing = in_thread(lambda: self._show(wire))
        code = processes.await_end(self._process)
        self._exited.set()
        showing.join()
        (self._inside.folder.control / self._pid_file).unlink(missing_ok=True)
        return 128 - code if code < 0 else code

    def signal(self, name: str) -> None:
        """From inside, since a container's client passes no signal on."""
        inside = self._inside
        while not self._exited.is_set():
            if (inside.folder.control / self._pid_file).exists():
                words = ["/bin/sh", "-c", _SIGNAL, name, f"{inside.control}/{self._pid_file}"]
                commands.run([*inside.runtime.enter(False, []), *words], _SIGNAL_S)
                return
            self._exited.wait(_QUIET_S)

    def _listen(self, wire: Wire, typed: Callable[[], None]) -> None:
        pending: queue.Queue[bytes] = queue.Queue(_HELD_FRAMES)
        in_thread(lambda: self._feed(pending))
        try:
            while True:
                kind, body = wire.receive()
                if kind == FrameKind.INPUT and body:
                    typed()
                    pending.put(body)
                elif kind == FrameKind.INPUT and not self._has_terminal:
                    pending.put(b"")
                elif kind == FrameKind.RESIZE and self._has_terminal:
                    self._resize(json.loads(body))
                elif kind == FrameKind.INTERRUPT:
                    self.signal("INT")
        finally:
            self.signal("HUP")
            pending.put(b"")

    def _feed(self, pending: "queue.Queue[bytes]") -> None:
        while data := pending.get():
            with contextlib.suppress(OSError):  # it need not read all its input
                while data:
                    data = data[os.write(self._input, data) :]
        os.close(self._input)

    def _show(self, wire: Wire) -> None:
        """What it leaves in the background may hold its output open, so that is not read to its end."""
        still_open, left_over = list(self._outputs), _LEFT_OVER_BYTES * len(self._outputs)
        try:
            while still_open and left_over > 0:
                has_exited = self._exited.is_set()
                ready = select.select(still_open, [], [], 0 if has_exited else _QUIET_S)[0]
                if has_exited and not ready:
                    return
                for descriptor in ready:
                    if data := _read(descriptor):
                        wire.send(self._outputs[descriptor], data)
                        left_over -= len(data) if has_exited else 0
                    else:
                        still_open.remove(descriptor)
        finally:
            for descriptor in self._outputs:
                os.close(descriptor)

    def _resize(self, size: Sequence[int]) -> None:
        columns, lines = size
        fcntl.ioctl(self._input, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, READ_BYTES)
    except OSError:  # how a terminal says that its last user has gone
        return b""
