"""The visitor's end of a visit. It runs on a client, and on the node for an editor's terminal."""

import contextlib
import json
import os
import queue
import select
import signal
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from gpuyard.errors import GpuyardError, HostError, Refused, Unreachable
from gpuyard.share.records import to_data
from gpuyard.wording import printable
from gpuyard.worker.visits.relay import knock
from gpuyard.worker.visits.wire import PING_S, READ_BYTES, FrameKind, VisitRequest, Wire, in_thread

_SILENCE_S = 10 * PING_S
_LOOK_S = 0.1
_BROKEN_PIPE = 128 + signal.SIGPIPE


class WorkerEnded(HostError):
    """It ended while it had a visitor."""

    may_be_retried = False  # its node is going, so the run will most likely get another


class Visit:
    def __init__(self, wire: Wire, request: VisitRequest, notice: Callable[[str], None]) -> None:
        self.wire = wire
        self._notice = notice
        self._frames: queue.Queue[tuple[bytes, bytes] | OSError] = queue.Queue(8)
        with contextlib.suppress(OSError):  # receiving tells why
            wire.send_value(FrameKind.REQUEST, to_data(request))
        in_thread(self._receive)

    def next_frame(self, timeout_s: float | None = None) -> tuple[bytes, bytes] | None:
        """None if there is none in time. Without a time, the supervisor's silence is a lost connection."""
        while True:
            try:
                frame = self._frames.get(timeout=_SILENCE_S if timeout_s is None else timeout_s)
            except queue.Empty:
                if timeout_s is not None:
                    return None
                frame = TimeoutError(f"it has been silent for {_SILENCE_S:g}s")
            if isinstance(frame, OSError):
                raise Unreachable(f"Lost the connection to the worker: {frame.strerror or frame}.")
            kind, body = frame
            if kind == FrameKind.CLOSED:
                said = json.loads(body)
                ended = WorkerEnded(f"The worker has ended. {said['why']}".strip())
                ended.may_be_retried = said["may_be_retried"]
                raise ended
            if kind == FrameKind.REFUSED:
                raise Refused(body.decode())
            if kind == FrameKind.NOTICE:
                self._notice(body.decode())
            elif kind != FrameKind.PING:
                return frame

    def answer(self) -> bytes:
        while True:
            kind, body = self.next_frame() or (b"", b"")
            if kind == FrameKind.ANSWER:
                return body

    def send_input(self, chunks: Iterable[bytes]) -> threading.Thread:
        def send() -> None:
            for chunk in filter(None, chunks):
                self.wire.send(FrameKind.INPUT, chunk)
            self.wire.send(FrameKind.INPUT)

        return in_thread(send)

    def finish(self, output: Callable[[bytes], object], errors: Callable[[bytes], object]) -> int:
        """Pass on what the command writes, and return its exit status."""
        while True:
            kind, body = self.next_frame() or (b"", b"")
            if kind == FrameKind.EXIT:
                return int(json.loads(body))
            if kind in (FrameKind.OUTPUT, FrameKind.ERRORS):
                (output if kind == FrameKind.OUTPUT else errors)(body)

    def _receive(self) -> None:
        try:
            while True:
                self._frames.put(self.wire.receive())
        except OSError as error:
            self._frames.put(error)


def say(text: str) -> None:
    """On a line of its own, also while the terminal is the worker's."""
    start, end = ("\r\n", "\r\n") if os.isatty(2) else ("", "\n")
    sys.stderr.write(f"{start}[gpuyard] {printable(text)}{end}")
    sys.stderr.flush()


def attend(wire: Wire, words: Sequence[str]) -> int:
    """Run a command, or a shell, on this process's input and output. It gets a terminal if both are one."""
    has_terminal = os.isatty(0) and os.isatty(1)
    request = VisitRequest("run", list(words))
    if has_terminal:
        request = VisitRequest("run", list(words), os.environ.get("TERM") or "dumb", list(os.get_terminal_size(1)))
    visit, is_over = Visit(wire, request, say), threading.Event()
    with _raw_terminal(wire) if has_terminal else _passing_on_an_interrupt(wire):
        visit.send_input(_own_input(is_over))
        try:
            return visit.finish(lambda data: _write(1, data), lambda data: _write(2, data))
        except BrokenPipeError:  # as when the output is piped into `head`
            return _BROKEN_PIPE
        finally:
            is_over.set()


def enter(folder: Path, words: Sequence[str]) -> int:
    """On the worker's own node."""
    try:
        if not (sock := knock(folder)):
            raise WorkerEnded("The worker has ended.")
        return attend(Wire.over(sock), words)
    except GpuyardError as error:
        say(error.message)
        return error.exit_status


def _own_input(is_over: threading.Event) -> Iterator[bytes]:
    """It takes nothing that is typed after the visit."""
    with contextlib.suppress(OSError):  # there is no input
        while not is_over.is_set():
            if select.select([0], [], [], _LOOK_S)[0] and not is_over.is_set():
                if not (data := os.read(0, READ_BYTES)):
                    return
                yield data


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


@contextlib.contextmanager
def _raw_terminal(wire: Wire) -> Iterator[None]:
    def resize(*_: object) -> None:
        in_thread(lambda: wire.send_value(FrameKind.RESIZE, list(os.get_terminal_size(1))))

    settings = termios.tcgetattr(0)
    with _handling(signal.SIGWINCH, resize), _handling(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM)):
        try:
            tty.setraw(0, termios.TCSADRAIN)
            yield
        finally:
            with contextlib.suppress(termios.error):  # the terminal may be gone
                termios.tcsetattr(0, termios.TCSADRAIN, settings)


def _passing_on_an_interrupt(wire: Wire) -> "contextlib.AbstractContextManager[None]":
    """The first Ctrl-C is the command's, and the second ends the visit."""

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        in_thread(lambda: wire.send(FrameKind.INTERRUPT))

    return _handling(signal.SIGINT, interrupt)


@contextlib.contextmanager
def _handling(number: signal.Signals, handler: Callable[..., None]) -> Iterator[None]:
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)
