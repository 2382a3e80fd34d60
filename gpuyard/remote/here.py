"""A node that is this host, in the form of a connection to it."""

import contextlib
import os
import socket

from gpuyard.remote import programs
from gpuyard.remote.connection import Address, HostProcess, Stream
from gpuyard.remote.openssh_client import SocketStream
from gpuyard.remote.route import CONNECT_S


class ThisHost:
    is_up = True

    def start(self, script: str) -> HostProcess:
        return _OwnProcess(programs.Piped(["/bin/sh", "-c", script]))

    def forward(self, target: Address) -> Stream:
        stream = SocketStream(socket.create_connection(target, CONNECT_S))
        stream.set_timeout(None)
        return stream

    def reaches(self, target: Address) -> bool:
        with contextlib.suppress(OSError):
            self.forward(target).close()
            return True
        return False

    def close(self) -> None:
        """Nothing is held open."""


class _OwnProcess(SocketStream):
    def __init__(self, program: programs.Piped) -> None:
        super().__init__(program.socket)
        self._program = program

    def exit_status(self, timeout_s: float) -> int | None:
        return programs.wait(self._program.process, timeout_s)

    def errors(self) -> bytes:
        return os.fsencode(self._program.errors())

    def close(self) -> None:
        self._program.close()
