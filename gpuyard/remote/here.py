"""A node that is this host, in the form of a connection to it."""

import contextlib
import socket

from gpuyard.remote.connection import Address, HostProcess, Stream
from gpuyard.remote.route import CONNECT_S
from gpuyard.remote.streams import ProcessStream, SocketStream


class ThisHost:
    is_up = True

    def start(self, script: str) -> HostProcess:
        return ProcessStream(["/bin/sh", "-c", script])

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
