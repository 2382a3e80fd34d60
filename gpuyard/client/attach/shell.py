"""Run a command, or a shell, inside a live worker."""

import contextlib
import subprocess
from collections.abc import Sequence

from gpuyard.client.attach.workers import LiveWorker, find_worker
from gpuyard.client.handle import RunHandle
from gpuyard.errors import Refused
from gpuyard.worker.visits.visitor import Visit, attend
from gpuyard.worker.visits.wire import READ_BYTES, VisitRequest


def join_terminal(worker: LiveWorker, words: Sequence[str] = ()) -> int:
    """On this process's own input and output, from the main thread. Without words it is a shell."""
    with worker.wire() as wire:
        return attend(wire, words)


def run_in_worker(
    handle: RunHandle, words: Sequence[str], rank: int = 0, stdin: bytes = b""
) -> "subprocess.CompletedProcess[bytes]":
    """Its exit status, and all that it wrote."""
    if isinstance(words, str) or not words:
        raise Refused("A command is a list of words.", next_step='For a shell line, pass ["sh", "-c", LINE].')
    output, errors = bytearray(), bytearray()
    with contextlib.closing(find_worker(handle, rank)) as worker, worker.wire() as wire:
        visit = Visit(wire, VisitRequest("run", list(words)), handle.client.listener.warn)
        visit.send_input(stdin[start : start + READ_BYTES] for start in range(0, len(stdin), READ_BYTES))
        status = visit.finish(output.extend, errors.extend)
    return subprocess.CompletedProcess(list(words), status, bytes(output), bytes(errors))
