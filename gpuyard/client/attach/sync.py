"""Send the edits in a folder to a dev worker, for as long as it is open."""

import contextlib
import json
import os
import stat
import threading
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from gpuyard import wording
from gpuyard.client.attach.workers import LiveWorker
from gpuyard.client.snapshot.ignore import kept_files
from gpuyard.client.snapshot.packer import MAX_CODE_FILES
from gpuyard.client.snapshot.source_file import SETTLED_NS, link_target, stamp
from gpuyard.errors import GpuyardError
from gpuyard.share.protocol import CHUNK_BYTES
from gpuyard.share.records import to_data
from gpuyard.worker.dev.edits import Edit, fingerprint
from gpuyard.worker.visits.visitor import Visit, WorkerEnded
from gpuyard.worker.visits.wire import FrameKind, VisitRequest

MAX_FILE_BYTES = 256 * 1024**2

_PAUSE_S = 0.25


class FolderSync:
    """It looks again and again, which works alike on every system and on network folders."""

    def __init__(self, root: Path, leave_out: Collection[str], visit: Visit, warn: Callable[[str], None]) -> None:
        self._root = root
        self._leave_out = leave_out
        self._visit = visit
        self._warn = warn
        self._said: set[str] = set()
        self._known: dict[str, tuple[object, str]] = {}  # each settled file's stamp and fingerprint
        self._given: dict[str, str] = self._answer()

    def advance(self) -> None:
        self._visit.next_frame(timeout_s=0)  # raises if the worker has gone
        try:
            found = self._look()
        except OSError as error:  # a part of the files would look as if the rest had been deleted
            if not isinstance(error, FileNotFoundError) or not self._root.exists():
                self._warn_once(f"Edits are not sent while {error.filename} cannot be read: {error.strerror}.")
            return
        gone = [path for path in self._given if path not in found]
        changed = [path for path, (_, now) in found.items() if now and now != self._given.get(path)]
        if not gone and not changed:
            return
        with contextlib.suppress(OSError):  # the wait for an answer tells why
            for path in gone:
                self._send(Edit("remove", path))
                del self._given[path]
            for path in sorted(changed, key=lambda path: found[path][0].st_size):
                if self._send_one(path, found[path][0]):
                    self._given[path] = found[path][1]
            self._send(Edit("done"))
        for warning in self._answer():
            self._warn(warning)

    def _look(self) -> dict[str, tuple[os.stat_result, str]]:
        """A file that cannot be sent has no fingerprint."""
        found: dict[str, tuple[os.stat_result, str]] = {}
        start, settled_before = len(os.path.join(self._root, "")), time.time_ns() - SETTLED_NS
        for entry in kept_files(self._root, self._leave_out):
            path, status = entry.path[start:], entry.stat(follow_symlinks=False)
            known_stamp, content = self._known.get(path, (None, ""))
            if known_stamp != stamp(status):
                content = self._fingerprint(path, status)
                if status.st_ctime_ns < settled_before:
                    self._known[path] = stamp(status), content
            found[path] = status, content
            if len(found) > MAX_CODE_FILES:
                raise OSError(0, f"it has more than {MAX_CODE_FILES:,} files", str(self._root))
        return found

    def _fingerprint(self, path: str, status: os.stat_result) -> str:
        if stat.S_ISLNK(status.st_mode):
            return f"link {link_target(self._root, path)}"
        if status.st_size > MAX_FILE_BYTES:
            self._warn_once(f"Changes to {path} are not sent, since it is larger than {wording.size(MAX_FILE_BYTES)}.")
            return ""
        return fingerprint(f"{self._root}/{path}")

    def _send_one(self, path: str, status: os.stat_result) -> bool:
        try:
            if stat.S_ISLNK(status.st_mode):
                edit, content = Edit("link", path, target=link_target(self._root, path)), None
            else:
                edit, content = Edit("file", path, status.st_mode & 0o777), (self._root / path).read_bytes()
        except OSError as error:
            if not isinstance(error, FileNotFoundError):
                self._warn_once(f"{path} is not sent, since it cannot be read: {error.strerror}.")
            return False
        self._send(edit)
        if content is not None:
            for start in range(0, len(content), CHUNK_BYTES):
                self._visit.wire.send(FrameKind.INPUT, content[start : start + CHUNK_BYTES])
                self._visit.next_frame(timeout_s=0)
            self._visit.wire.send(FrameKind.INPUT)
        return True

    def _send(self, edit: Edit) -> None:
        self._visit.wire.send_value(FrameKind.EDIT, to_data(edit))

    def _answer(self) -> Any:
        return json.loads(self._visit.answer())

    def _warn_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._warn(text)


@contextlib.contextmanager
def syncing(worker: LiveWorker, root: Path, leave_out: Collection[str], warn: Callable[[str], None]) -> Iterator[None]:
    """It is entered when the worker has caught up with the folder."""
    stop = threading.Event()

    def keep_sending() -> None:
        try:
            took_s = 0.0
            while not stop.wait(max(_PAUSE_S, took_s / 2)):
                began = time.monotonic()
                sync.advance()
                took_s = min(time.monotonic() - began, 2.0)
        except WorkerEnded:
            return
        except GpuyardError as error:
            if not stop.is_set():
                warn(f"Edits no longer reach the worker. {error}")

    with worker.wire() as wire:
        sync = FolderSync(root, leave_out, Visit(wire, VisitRequest("edit"), warn), warn)
        sync.advance()
        threading.Thread(target=keep_sending, name="gpuyard-sync", daemon=True).start()
        try:
            yield
        finally:
            stop.set()
