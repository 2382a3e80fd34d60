"""Apply a client's edits to the working folder, and lose nothing that was made there.

The job can put a link anywhere in that folder, so no path is followed: each folder is opened from the one above.
"""

import contextlib
import hashlib
import itertools
import json
import os
import stat
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from gpuyard.frozen import frozen
from gpuyard.node.local_files import save
from gpuyard.share.protocol import CHUNK_BYTES
from gpuyard.share.records import from_data
from gpuyard.worker.folder import SyncedFiles, WorkerFolder
from gpuyard.worker.job_files import open_job_file
from gpuyard.worker.visits.wire import FrameKind, Wire

FOLDER = "folder"
_UNREADABLE = "unreadable"


@frozen
class Edit:
    """A file's bytes follow it as input. `done` ends a batch, which is then answered with its warnings."""

    action: str  # file, link, remove or done
    path: str = ""
    mode: int = 0o644
    target: str = ""


def fingerprint(path: str, folder: int | None = None) -> str:
    """Equal for files, and for links, that have the same content. Empty if nothing is there."""
    try:
        mode = os.lstat(path, dir_fd=folder).st_mode
        if stat.S_ISLNK(mode):
            return f"link {os.readlink(path, dir_fd=folder)}"
        if not stat.S_ISREG(mode):
            return FOLDER if stat.S_ISDIR(mode) else _UNREADABLE
        checksum = hashlib.sha256()
        with open_job_file(path, dir_fd=folder) as file:
            while chunk := file.read(CHUNK_BYTES):
                checksum.update(chunk)
    except FileNotFoundError:
        return ""
    except PermissionError:
        return _UNREADABLE
    return f"{'program' if mode & 0o100 else 'file'} {checksum.hexdigest()}"


class Editor:
    def __init__(self, folder: WorkerFolder, shipped: Iterable[str], warn: Callable[[str], None]) -> None:
        """`shipped` names the files of the snapshot, which the job has not yet touched."""
        self._folder = folder
        self._warn = warn
        self._lock = threading.Lock()
        self._synced = SyncedFiles()
        self.given = {path: fingerprint(f"{folder.code}/{path}") for path in shipped}  # as the client last had them
        self.edited_at = time.monotonic()

    def serve(self, wire: Wire) -> None:
        with self._lock:
            given = dict(self.given)
        wire.send_value(FrameKind.ANSWER, given)
        staged = self._folder.root / f"edit-{os.urandom(4).hex()}"
        try:
            while True:
                wire.send_value(FrameKind.ANSWER, list(self._take_batch(wire, staged)))
        finally:
            staged.unlink(missing_ok=True)

    def _take_batch(self, wire: Wire, staged: Path) -> Iterator[str]:
        while (edit := from_data(Edit, json.loads(wire.receive()[1]))).action != "done":
            self.edited_at = time.monotonic()
            chunks = iter(lambda: wire.receive()[1], b"") if edit.action == "file" else iter(())
            try:
                _stage(edit, chunks, staged)
                with self._lock:
                    warning = self._remove(edit.path) if edit.action == "remove" else self._put(edit.path, staged)
            except ConnectionError:
                raise
            except OSError as error:
                for _ in chunks:
                    pass
                warning = f"Your change to {edit.path} has not reached the worker: {error.strerror or error}."
            if warning:
                self._warn(warning)
                yield warning
        with self._lock, contextlib.suppress(OSError):  # on a full disk, some edits are kept as if they were results
            save(self._folder.synced, self._synced)

    def _put(self, path: str, staged: Path) -> str:
        new, warning = fingerprint(str(staged)), ""
        with self._folder_of(path, make=True) as (folder, name):
            present = fingerprint(name, folder)
            if present == FOLDER:
                with contextlib.suppress(OSError):
                    os.rmdir(name, dir_fd=folder)
                    present = ""
            if present and present != new:
                _make_newer(staged, os.lstat(name, dir_fd=folder))
                if present != self.given.get(path):
                    aside = PurePosixPath(path).with_name(_set_aside(name, folder))
                    warning = f"{path} was changed on the worker too. The worker's version is now {aside}."
            if present != new:
                status = staged.lstat()
                os.rename(staged, name, dst_dir_fd=folder)
                self._synced.stamps[path] = [status.st_size, status.st_mtime_ns]
        self.given[path] = new
        return warning

    def _remove(self, path: str) -> str:
        given = self.given.pop(path, "")
        with contextlib.suppress(FileNotFoundError), self._folder_of(path) as (folder, name):
            if (present := fingerprint(name, folder)) and present != given:
                return f"{path} is gone on your machine. It stays on the worker, where it was changed."
            os.unlink(name, dir_fd=folder)
        with contextlib.suppress(OSError):  # at the first that is not empty
            for above in list(PurePosixPath(path).parents)[:-1]:
                with self._folder_of(str(above)) as (folder, name):
                    os.rmdir(name, dir_fd=folder)
        return ""

    @contextlib.contextmanager
    def _folder_of(self, path: str, make: bool = False) -> Iterator[tuple[int, str]]:
        *above, name = parts = path.split("/")
        if {"", ".", ".."} & set(parts):
            raise OSError("it is no path in the working folder")
        folder = os.open(self._folder.code, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for part in above:
                with contextlib.suppress(FileExistsError):
                    if make:
                        os.mkdir(part, dir_fd=folder)
                if not stat.S_ISDIR(os.lstat(part, dir_fd=folder).st_mode):
                    raise OSError(f"{part} is a link or a file there")
                folder, outer = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder), folder
                os.close(outer)
            yield folder, name
        finally:
            os.close(folder)


def _stage(edit: Edit, chunks: Iterable[bytes], staged: Path) -> None:
    """Outside the working folder, so that the job never sees half a file."""
    staged.unlink(missing_ok=True)
    if edit.action == "link":
        staged.symlink_to(edit.target)
    elif edit.action == "file":
        with staged.open("xb") as file:
            file.writelines(chunks)
        staged.chmod(edit.mode & 0o777)


def _make_newer(staged: Path, old: os.stat_result) -> None:
    """Python keeps its bytecode if a file has the same size, and was changed in the same second."""
    status = staged.lstat()
    if not staged.is_symlink() and int(status.st_mtime) <= int(old.st_mtime):
        os.utime(staged, (status.st_atime, int(old.st_mtime) + 1))


def _set_aside(name: str, folder: int) -> str:
    stem, ending = os.path.splitext(name)
    taken = os.listdir(folder)
    aside = next(one for number in itertools.count(1) if (one := f"{stem}.worker-{number}{ending}") not in taken)
    os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)
    return aside
