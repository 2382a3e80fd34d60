"""A share that is a folder on this host, mounted or local."""

import contextlib
import errno
import functools
import hashlib
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, TypeVar

from gpuyard.share.protocol import CHUNK_BYTES, Entry, FileEnd, Span, Upload

T = TypeVar("T")

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_PASSING = (errno.EACCES, errno.EBUSY, errno.EAGAIN, errno.ETXTBSY, errno.ESTALE)


def patiently(call: Callable[[], T]) -> T:
    """SMB refuses a file for a moment while another host has it open, by the same errors as a lasting refusal."""
    for pause_s in (0.01, 0.03, 0.1, 0.2, 0.4):
        try:
            return call()
        except OSError as error:
            if error.errno not in _PASSING:
                raise
        time.sleep(pause_s)
    return call()


class DiskShare:
    def __init__(self, root: Path) -> None:
        self.root = root

    def names(self, folder: str) -> list[str]:
        try:
            return patiently(lambda: os.listdir(self.root / folder))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def read(self, spans: Sequence[Span]) -> list[bytes | None]:
        return [self._read(span) for span in spans]

    def _read(self, span: Span) -> bytes | None:
        try:
            with open(self._descriptor(span.path, os.O_RDONLY), "rb") as file:
                file.seek(span.offset)
                return file.read(span.limit)
        except FileNotFoundError:
            return None

    def write(self, files: dict[str, bytes], private: bool = False) -> None:
        for path, data in files.items():
            with self._open(path, 0o600 if private else 0o666) as file:
                file.write(data)
                file.truncate()  # afterwards, so that a heartbeat needs no new block on a full disk

    def write_at(self, path: str, offset: int, data: bytes) -> None:
        """Unlike an append, this can be repeated safely after an error."""
        with self._open(path, 0o666) as file:
            file.seek(offset)
            file.write(data)

    def claim(self, folder: str) -> bool:
        self.make_folder(os.path.dirname(folder))
        try:
            self._mkdir(folder)
        except FileExistsError:
            return False
        return True

    def make_folder(self, folder: str) -> Path:
        """Never makes the root: if the share has gone, nothing must be written to where it was."""
        path = self.root / folder
        if folder and not path.is_dir():
            self.make_folder(os.path.dirname(folder))
            with contextlib.suppress(FileExistsError):
                self._mkdir(folder)
        return path

    def remove(self, paths: Sequence[str]) -> None:
        for path in paths:
            remove_tree(self.root / path)

    def missing(self, paths: Sequence[str]) -> list[str]:
        return [path for path in paths if not os.path.lexists(self.root / path)]

    def walk(self, path: str) -> list[Entry]:
        try:
            top = _entry("", str(self.root / path))
        except FileNotFoundError:
            return []
        return list(_walk(str(self.root / path), "")) if top.kind == "folder" else [top]

    def upload(self, uploads: Sequence[Upload], replace: bool = False) -> None:
        for upload in uploads:
            partial = f"{upload.path}.{os.urandom(4).hex()}.part"
            try:
                with self._open(partial, 0o666) as file:
                    file.writelines(upload.chunks())
                patiently(functools.partial(self._rename, partial, upload.path, replace))
            finally:
                (self.root / partial).unlink(missing_ok=True)

    def download(self, spans: Sequence[Span]) -> Iterator[bytes | FileEnd]:
        for span in spans:
            try:
                descriptor = self._descriptor(span.path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            except FileNotFoundError:
                yield FileEnd(None, found=False)
                continue
            with open(descriptor, "rb", buffering=0) as file:
                checksum, position = hashlib.sha256(), 0
                # A log may grow faster than it is sent, so stop at the size that it has now.
                end = os.fstat(descriptor).st_size
                while position < end and (chunk := file.read(min(CHUNK_BYTES, end - position))):
                    checksum.update(chunk)
                    yield chunk[max(0, span.offset - position) :]
                    position += len(chunk)
            yield FileEnd(checksum.hexdigest())

    def _mkdir(self, folder: str) -> None:
        os.mkdir(self.root / folder)

    def _rename(self, old: str, new: str, replace: bool) -> None:
        if replace or not (self.root / new).exists():
            os.replace(self.root / old, self.root / new)

    def _descriptor(self, path: str, flags: int, mode: int = 0o666) -> int:
        return patiently(lambda: os.open(self.root / path, flags, mode))

    def _open(self, path: str, mode: int) -> BinaryIO:
        flags = os.O_WRONLY | os.O_CREAT
        try:
            return open(self._descriptor(path, flags, mode), "wb")
        except FileNotFoundError:
            self.make_folder(os.path.dirname(path))
            return open(self._descriptor(path, flags, mode), "wb")


def remove_tree(path: Path) -> None:
    """Remove a file or a folder, also one that a job left read-only."""
    try:
        if not stat.S_ISDIR(path.lstat().st_mode):
            path.unlink()
            return
    except FileNotFoundError:
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        open_up(path)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(path)


def open_up(folder: Path) -> None:
    """Give the owner full access to a folder and to the folders in it."""
    with contextlib.suppress(OSError):
        folder.chmod(folder.stat().st_mode | 0o700)
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                open_up(Path(entry.path))


def _walk(folder: str, prefix: str) -> Iterator[Entry]:
    for name in sorted(os.listdir(folder)):
        with contextlib.suppress(FileNotFoundError):  # a running job may remove it
            entry = _entry(prefix + name, f"{folder}/{name}")
            yield entry
            if entry.kind == "folder":
                yield from _walk(f"{folder}/{name}", f"{entry.path}/")


def _entry(name: str, path: str) -> Entry:
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        return Entry(name, "link", target=os.readlink(path))
    if not os.access(path, os.R_OK):  # as when a container that is still running wrote it as root
        return Entry(name, "other")
    if stat.S_ISREG(status.st_mode):
        return Entry(name, "file", status.st_size, status.st_mode & 0o777, status.st_mtime_ns)
    return Entry(name, "folder" if stat.S_ISDIR(status.st_mode) else "other")
