"""The supervisor's end of all visits: a socket in the worker's folder, which only the node's user can reach."""

import contextlib
import functools
import json
import os
import shlex
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Mapping

from gpuyard.errors import Refused
from gpuyard.share.records import from_data
from gpuyard.worker.folder import Assignment, WorkerFolder
from gpuyard.worker.runtimes.base import Runtime
from gpuyard.worker.visits.command import FILES, Inside, VisitorsCommand
from gpuyard.worker.visits.variables import JobVariables
from gpuyard.worker.visits.wire import PING_S, FrameKind, VisitRequest, Wire, in_thread

_LOOK_S = 0.02
_NOTICE_S = 1.0  # a shorter wait is not worth a word
_KILLED = 128 + signal.SIGKILL
_CLOSING_S = 2.0  # a container's end kills its visitors before the supervisor learns of it


class Door:
    def __init__(self, folder: WorkerFolder, assignment: Assignment, runtime: Runtime) -> None:
        """It changes the current folder for a moment, so no thread may depend on that yet."""
        self._folder = folder
        self._assignment = assignment
        self._runtime = runtime
        self._inside: Inside | None = None
        self._services: Mapping[str, Callable[[Wire], None]] = {}
        self._lock = threading.Lock()
        self._visitors: dict[Wire, VisitorsCommand | None] = {}
        self._closed = threading.Event()
        self._why_closed = b""
        self.used_at = time.monotonic()  # when somebody last came in or typed
        with contextlib.suppress(OSError):  # the job can run without
            self._open()

    def admit(self, control: str, services: Mapping[str, Callable[[Wire], None]]) -> None:
        """Just before the job starts. `control` is that folder as it sees it, and `services` are further purposes."""
        shutil.copyfile(FILES / "visit.sh", self._folder.control / "visit.sh")
        self._services = services
        variables = JobVariables(self._folder)
        self._inside = Inside(self._folder, self._assignment.worker_id, self._runtime, control, variables)

    def tell(self, text: str) -> None:
        """Everyone who runs a command. It waits for none of them."""
        with self._lock:
            for wire in (wire for wire, command in self._visitors.items() if command):
                in_thread(functools.partial(wire.send, FrameKind.NOTICE, text.encode()))

    def close(self, why: str, may_be_retried: bool) -> None:
        """No process starts after this. Those that run are hung up on, since a shell ignores TERM."""
        with self._lock:
            if self._closed.is_set():
                return
            self._why_closed = json.dumps({"why": why, "may_be_retried": may_be_retried}).encode()
            self._closed.set()
            for wire, command in self._visitors.items():
                in_thread(functools.partial(wire.send, FrameKind.CLOSED, self._why_closed))
                if command:
                    in_thread(functools.partial(command.signal, "HUP"))

    def _open(self) -> None:
        folder, server, before = self._folder, socket.socket(socket.AF_UNIX), os.getcwd()
        os.chdir(folder.root)  # its whole path may be too long for a socket
        try:
            server.bind(folder.door.name)
        finally:
            os.chdir(before)
        server.listen()
        for script, role in ((folder.relay_script, "relay"), (folder.enter_script, "enter")):
            words = [sys.executable, "-I", "-S", os.path.abspath(sys.argv[0]), role, str(folder.root)]
            script.write_bytes(os.fsencode(f'exec {shlex.join(words)} "$@"\n'))
        in_thread(lambda: self._accept(server))

    def _accept(self, server: socket.socket) -> None:
        while True:
            in_thread(functools.partial(self._receive, server.accept()[0]))

    def _receive(self, sock: socket.socket) -> None:
        wire = Wire.over(sock)
        with self._lock:
            self._visitors[wire] = None
        in_thread(lambda: self._ping(wire))
        try:
            self._serve(wire, from_data(VisitRequest, json.loads(wire.receive()[1])))
        except Refused as error:
            wire.send(FrameKind.REFUSED, error.message.encode(errors="replace"))
        finally:
            with self._lock:
                del self._visitors[wire]
            with sock:
                sock.shutdown(socket.SHUT_RDWR)

    def _ping(self, wire: Wire) -> None:
        """So each end learns that the other has gone, even while input is stuck."""
        try:
            while True:
                time.sleep(PING_S)
                wire.send(FrameKind.PING)
        finally:
            if command := self._visitors.get(wire):
                command.signal("HUP")

    def _serve(self, wire: Wire, request: VisitRequest) -> None:
        # A person may come to see why the setup hangs. A command needs what it makes.
        may_be_early = bool(request.terminal) and not request.words
        if inside := self._await_job(wire, past_setup=request.purpose != "end" and not may_be_early):
            if request.purpose == "run":
                self._run(wire, request, inside)
            elif request.purpose in self._services:
                self._services[request.purpose](wire)
            else:
                raise Refused(f"This worker does not take the request `{request.purpose}`.")
        if self._closed.is_set():
            wire.send(FrameKind.CLOSED, self._why_closed)

    def _await_job(self, wire: Wire, past_setup: bool) -> Inside | None:
        notice_at: float | None = time.monotonic() + _NOTICE_S
        while not self._closed.is_set():
            inside = self._inside
            if inside and inside.variables.has_job_begun and (self._folder.started.exists() or not past_setup):
                return inside
            if notice_at and time.monotonic() > notice_at:
                wire.send(FrameKind.NOTICE, b"Waiting for the worker to start, and for its setup.")
                notice_at = None
            self._closed.wait(_LOOK_S)
        return None

    def _run(self, wire: Wire, request: VisitRequest, inside: Inside) -> None:
        is_early, exports = not self._folder.started.exists(), inside.variables.exports()
        if self._assignment.plan.setup and (is_early or not exports.is_reported):
            why = "is still running" if is_early else "ran in a virtual machine"
            wire.send(FrameKind.NOTICE, f"The setup {why}, so what it exports is missing here.".encode())
        with self._lock:
            if self._closed.is_set():
                return
            try:
                command = self._visitors[wire] = VisitorsCommand(inside, request, exports)
            except (OSError, ValueError) as error:
                raise Refused(f"Cannot start a process in the worker: {error}.") from error
        self._note_use()
        status = command.serve(wire, self._note_use)
        if not self._closed.wait(_CLOSING_S if status == _KILLED else 0):
            wire.send_value(FrameKind.EXIT, status)

    def _note_use(self) -> None:
        self.used_at = time.monotonic()
