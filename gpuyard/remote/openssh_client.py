"""A connection by the system's `ssh`. Each command is one more `ssh`, which a master carries, so none signs in."""

import contextlib
import shlex
import socket
import subprocess
import sys
import threading
import weakref

from gpuyard.errors import Unreachable
from gpuyard.remote import programs
from gpuyard.remote.connection import (
    PIPED_SHELL,
    SSH_FAILED,
    Address,
    Connection,
    HostProcess,
    Stream,
    forwards_nothing,
)
from gpuyard.remote.failures import lost
from gpuyard.remote.master import Master, socket_folder, through
from gpuyard.remote.quoting import for_any_shell
from gpuyard.remote.route import CONNECT_S, Route
from gpuyard.remote.streams import ProcessStream, SocketStream


class OpenSshConnection(Connection):
    def __init__(self, route: Route, master: Master) -> None:
        self.route = route
        self._master = master
        self._lock = threading.Lock()
        self._streams: weakref.WeakSet[SocketStream] = weakref.WeakSet()
        self._listeners: dict[Address, str] = {}
        self._is_closed = False

    @property
    def is_up(self) -> bool:
        return self._master.is_up

    def start(self, script: str) -> HostProcess:
        with self._lock:
            self._check_open()
            command = _SshProcess([*self._ssh("-T"), for_any_shell(script)], self._master.path)
            self._streams.add(command)
        return command

    def forward(self, target: Address) -> Stream:
        return self._forward(target)

    def reaches(self, target: Address) -> bool:
        """A master drops a connection that it cannot forward, and keeps the reason to itself. So the host is asked."""
        listens = shlex.join(["bash", "-c", ': <"/dev/tcp/$0/$1"', target[0], str(target[1])])
        try:
            if self.run(listens, int(CONNECT_S), lambda _: None):
                return False
            with contextlib.closing(self._forward(target)) as probe:
                # By the time of this second answer, a refusal has arrived too.
                if self.run(listens, int(CONNECT_S), lambda _: None):
                    return False
                if not probe.is_open:
                    raise forwards_nothing()
        except (OSError, Unreachable):
            return False
        return True

    def shell(self) -> int:
        status = subprocess.call(self._ssh("-t") if sys.stdin.isatty() else [*self._ssh("-T"), PIPED_SHELL])
        if status == SSH_FAILED and not Master.answers(self._master.path):
            raise lost(self.route.name, EOFError())
        return status

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            streams, listeners, self._listeners = list(self._streams), self._listeners, {}
        for stream in streams:
            stream.close()
        for target, path in listeners.items():  # the master may be the user's, and live on
            with contextlib.suppress(OSError):
                self._ask_master("cancel", path, target)
        self._master.release()

    def _forward(self, target: Address) -> SocketStream:
        """Through a socket on which the master listens. `ssh -W` would cost a process for each connection."""
        with self._lock:
            self._check_open()
            if target not in self._listeners:
                path = str(socket_folder() / "forward")
                self._ask_master("forward", path, target)
                self._listeners[target] = path
            sock = socket.socket(socket.AF_UNIX)
            self._streams.add(stream := SocketStream(sock))
            try:
                sock.connect(self._listeners[target])
            except OSError:
                stream.close()
                raise
        return stream

    def _ask_master(self, request: str, path: str, target: Address) -> None:
        try:
            answer = programs.ask(self._ssh("-O", request, "-L", f"{path}:[{target[0]}]:{target[1]}"))
        except Unreachable as error:
            raise TimeoutError from error
        if answer.returncode:
            raise ConnectionError(answer.stderr.strip())

    def _ssh(self, *arguments: str) -> list[str]:
        return through(self._master.path, self.route.hostname, *arguments)

    def _check_open(self) -> None:
        if self._is_closed:
            raise ConnectionError("it was closed")


class _SshProcess(ProcessStream):
    def __init__(self, arguments: list[str], master: str) -> None:
        super().__init__(arguments)
        self._master = master
        self.set_timeout(CONNECT_S)

    def exit_status(self, timeout_s: float) -> int | None:
        status = super().exit_status(timeout_s)
        if status is None or status < 0 or (status == SSH_FAILED and not Master.answers(self._master)):
            return None
        return status
