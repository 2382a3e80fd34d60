"""Forward a port of this host's loopback to an address as a node sees it, like `ssh -L`."""

import contextlib
import socket
import threading

from gpuyard.errors import Refused
from gpuyard.remote.connection import Address, NodeAccess, Stream
from gpuyard.remote.programs import hang_up


class Tunnel:
    def __init__(self, port: int) -> None:
        """Port 0 is any free one. The port stays the same while `route` changes."""
        try:
            self._server = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise Refused(f"Cannot listen on port {port}: {error.strerror}.", next_step="Choose another.") from error
        self.port: int = self._server.getsockname()[1]
        self._route: tuple[NodeAccess, Address] | None = None
        threading.Thread(target=self._accept, daemon=True).start()

    def route(self, connection: NodeAccess, target: Address) -> None:
        """The tunnel now owns the connection."""
        self._drop()
        self._route = connection, target

    def close(self) -> None:
        hang_up(self._server)
        self._drop()

    def _drop(self) -> None:
        if self._route:
            self._route[0].close()
        self._route = None

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=(self._server.accept()[0],), daemon=True).start()

    def _carry(self, near: socket.socket) -> None:
        with contextlib.suppress(OSError):
            if route := self._route:
                with contextlib.closing(route[0].forward(route[1])) as far:
                    threading.Thread(target=_carry_out, args=(near, far), daemon=True).start()
                    while data := far.read():
                        near.sendall(data)
        hang_up(near)


def _carry_out(near: socket.socket, far: Stream) -> None:
    with contextlib.suppress(OSError):
        while data := near.recv(1 << 16):
            far.write(data)
    with contextlib.suppress(OSError):
        far.end_input()  # the answer may still be on its way
