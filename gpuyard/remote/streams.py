"""A `Stream` over a socket, and a `HostProcess` over a program that runs on the client."""

import os
import socket
from collections.abc import Sequence

from gpuyard.remote import programs


class SocketStream:
    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock

    @property
    def is_open(self) -> bool:
        return programs.is_open(self._socket)

    def set_timeout(self, timeout_s: float | None) -> None:
        self._socket.settimeout(timeout_s)

    def read(self) -> bytes:
        try:
            return self._socket.recv(1 << 18)
        except ConnectionResetError:  # it ended before it had read all that it was sent
            return b""

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:  # the timeout of `sendall` is for the whole
            rest = rest[self._socket.send(rest) :]

    def end_input(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        programs.hang_up(self._socket)


class ProcessStream(SocketStream):
    def __init__(self, arguments: Sequence[str]) -> None:
        self._program = programs.Piped(arguments)
        super().__init__(self._program.socket)

    def exit_status(self, timeout_s: float) -> int | None:
        return programs.wait(self._program.process, timeout_s)

    def errors(self) -> bytes:
        return os.fsencode(self._program.errors())

    def close(self) -> None:
        self._program.close()
