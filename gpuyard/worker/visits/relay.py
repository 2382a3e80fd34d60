"""On a node: join this process's input and output to a worker's door. It knows nothing of what they say."""

import contextlib
import os
import socket
import sys
import threading
from pathlib import Path

from gpuyard.worker.visits.wire import GREETING, READ_BYTES

DOOR = "door"
NO_WORKER = 69


def knock(folder: Path) -> socket.socket | None:
    """None if its supervisor has gone."""
    sock = socket.socket(socket.AF_UNIX)
    try:
        os.chdir(folder)  # its whole path may be too long for a socket
        sock.connect(DOOR)
    except OSError:
        sock.close()
        return None
    return sock


def relay(folder: Path) -> int:
    if not (sock := knock(folder)):
        return NO_WORKER

    def carry_in() -> None:
        with contextlib.suppress(OSError):
            while data := os.read(0, READ_BYTES):
                sock.sendall(data)
            sock.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=carry_in, daemon=True).start()
    with contextlib.suppress(OSError):
        data = GREETING
        while data:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            data = sock.recv(READ_BYTES)
    return 0
