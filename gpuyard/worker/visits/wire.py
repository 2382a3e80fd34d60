"""What a visitor and a supervisor say to each other: frames of a kind, a length and that many bytes.

The two may be of different releases, so kinds and fields are only ever added.
"""

import json
import socket
import struct
import threading
from collections.abc import Callable
from dataclasses import field
from enum import Enum
from typing import Any

from gpuyard.frozen import frozen

GREETING = b"\ngpuyard-door 1\n"  # follows whatever a login shell has printed
PING_S = 3.0
READ_BYTES = 1 << 16

_HEAD = struct.Struct(">cI")


class FrameKind(bytes, Enum):
    REQUEST = b"q"
    INPUT = b"i"  # empty at its end
    RESIZE = b"w"
    INTERRUPT = b"c"
    EDIT = b"d"

    OUTPUT = b"o"
    ERRORS = b"e"
    ANSWER = b"a"
    NOTICE = b"n"
    PING = b"p"
    EXIT = b"x"
    CLOSED = b"z"  # the worker is ending
    REFUSED = b"r"


@frozen
class VisitRequest:
    purpose: str  # run, edit or end
    words: list[str] = field(default_factory=list)  # none: a shell
    terminal: str = ""  # its type. Without one, the command gets pipes
    size: list[int] = field(default_factory=list)  # columns and lines


class Wire:
    """One thread receives, and any may send. A connection that has ended is an OSError."""

    def __init__(self, read: Callable[[], bytes], write: Callable[[bytes], None]) -> None:
        self._read = read
        self._write = write
        self._unread = bytearray()
        self._sending = threading.Lock()

    @classmethod
    def over(cls, sock: socket.socket) -> "Wire":
        return cls(lambda: sock.recv(READ_BYTES), sock.sendall)

    def send(self, kind: FrameKind, body: bytes = b"") -> None:
        with self._sending:
            self._write(_HEAD.pack(kind.value, len(body)) + body)

    def send_value(self, kind: FrameKind, value: Any) -> None:
        self.send(kind, json.dumps(value).encode())

    def receive(self) -> tuple[bytes, bytes]:
        kind, size = _HEAD.unpack(self._take(_HEAD.size))
        return kind, self._take(size)

    def await_greeting(self) -> None:
        while GREETING not in self._unread:
            self._fill()
        del self._unread[: self._unread.index(GREETING) + len(GREETING)]

    def _take(self, size: int) -> bytes:
        while len(self._unread) < size:
            self._fill()
        taken = bytes(self._unread[:size])
        del self._unread[:size]
        return taken

    def _fill(self) -> None:
        if not (data := self._read()):
            raise ConnectionError("it was closed")
        self._unread += data


def in_thread(work: Callable[[], object]) -> threading.Thread:
    """For work on a connection or a pipe, which is over when that breaks."""

    def until_broken() -> None:
        try:
            work()
        except OSError:
            return

    thread = threading.Thread(target=until_broken, daemon=True)
    thread.start()
    return thread
