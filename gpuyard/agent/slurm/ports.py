"""Any number of TCP connections over one stream, so that a tunnel costs Slurm one step, and sshd one session."""

import contextlib
import json
import os
import queue
import socket
import struct
import threading
from collections.abc import Callable

GREETING = b"\ngpuyard-ports ready\n"

_HEAD = struct.Struct(">cII")  # the kind, the connection's number, and the length of what follows
_OPEN, _OPENED, _DATA, _END, _TAKEN, _CLOSE = b"O", b"K", b"D", b"E", b"T", b"C"
_PIECE_BYTES = 64 * 1024
_WINDOW = 32  # pieces on their way, so that a connection which nobody reads holds up no other
_CONNECT_S = 15.0


class _Carried:
    def __init__(self) -> None:
        self.arrived = queue.SimpleQueue[tuple[bytes, bytes]]()
        self.room = threading.Semaphore(_WINDOW)
        self.is_closed = False


class Multiplexer:
    """Both ends are one of these. The client's opens connections, and the node's makes them."""

    def __init__(self, read: Callable[[], bytes], write: Callable[[bytes], None]) -> None:
        self._read, self._write = read, write
        self._writing = threading.Lock()
        self._channels: dict[int, _Carried] = {}
        self._count = 0
        self.is_up = True

    def open(self, target: tuple[str, int]) -> socket.socket:
        """Raises OSError if the node cannot connect."""
        with self._writing:
            number = self._count = self._count + 1
        channel = self._channels[number] = _Carried()
        self._send(_OPEN, number, json.dumps(target).encode())
        with contextlib.suppress(queue.Empty):
            if channel.arrived.get(timeout=2 * _CONNECT_S)[0] == _OPENED:
                ours, theirs = socket.socketpair()
                threading.Thread(target=self._carry, args=(number, ours), daemon=True).start()
                return theirs
        del self._channels[number]
        raise ConnectionRefusedError(f"nothing answers at {target[0]}:{target[1]}")

    def serve(self) -> None:
        """Until the stream ends."""
        unread = b""
        with contextlib.suppress(OSError):
            while data := self._read():
                unread += data
                while len(unread) >= _HEAD.size:
                    kind, number, size = _HEAD.unpack_from(unread)
                    if len(unread) < (end := _HEAD.size + size):
                        break
                    self._take(kind, number, unread[_HEAD.size : end])
                    unread = unread[end:]
        self.is_up = False
        for number in list(self._channels):
            self._take(_CLOSE, number, b"")

    def _take(self, kind: bytes, number: int, body: bytes) -> None:
        if kind == _OPEN:
            self._channels[number] = _Carried()
            threading.Thread(target=self._connect, args=(number, tuple(json.loads(body))), daemon=True).start()
        elif channel := self._channels.get(number):
            channel.is_closed |= kind == _CLOSE
            if kind in (_TAKEN, _CLOSE):
                channel.room.release()
            if kind != _TAKEN:
                channel.arrived.put((kind, body))

    def _connect(self, number: int, target: tuple[str, int]) -> None:
        try:
            sock = socket.create_connection(target, _CONNECT_S)
            sock.settimeout(None)
            self._send(_OPENED, number)
        except OSError:
            self._close(number)
        else:
            self._carry(number, sock)

    def _carry(self, number: int, sock: socket.socket) -> None:
        channel = self._channels[number]

        def carry_out() -> None:
            with contextlib.suppress(OSError):
                while (data := sock.recv(_PIECE_BYTES)) and channel.room.acquire() and not channel.is_closed:
                    self._send(_DATA, number, data)
            with contextlib.suppress(OSError):
                self._send(_END, number)

        (sending := threading.Thread(target=carry_out, daemon=True)).start()
        with sock:
            with contextlib.suppress(OSError):
                while (piece := channel.arrived.get())[0] == _DATA:
                    sock.sendall(piece[1])
                    self._send(_TAKEN, number)
                if piece[0] == _END:  # the answer may still be on its way
                    sock.shutdown(socket.SHUT_WR)
                    sending.join()
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
        self._close(number)

    def _close(self, number: int) -> None:
        self._take(_CLOSE, number, b"")
        del self._channels[number]
        with contextlib.suppress(OSError):
            self._send(_CLOSE, number)

    def _send(self, kind: bytes, number: int, body: bytes = b"") -> None:
        with self._writing:
            self._write(_HEAD.pack(kind, number, len(body)) + body)


def serve_ports() -> None:
    def write(data: bytes) -> None:
        while data:
            data = data[os.write(1, data) :]

    write(GREETING)
    Multiplexer(lambda: os.read(0, 4 * _PIECE_BYTES), write).serve()
