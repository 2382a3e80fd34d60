"""A file as a snapshot found it, and its bytes for as long as it stays so."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpuyard.errors import Refused
from gpuyard.share.protocol import CHUNK_BYTES

PART_BYTES = 256 * 1024 * 1024
SETTLED_NS = 2 * 10**9  # a file this new could change again without its times showing it


class SourceFile(NamedTuple):
    """A file, link or folder, or one part of a large file. A snapshot holds 200,000 of these, so each is small."""

    folder: str  # which ends in a slash
    name: str  # within that folder, and so within the snapshot
    mode: int
    whole_size: int
    stamp: str
    offset: int = 0

    @classmethod
    def found(cls, folder: str, name: str, status: os.stat_result) -> "SourceFile":
        return cls(folder, name, status.st_mode, status.st_size, stamp(status))

    @property
    def path(self) -> str:
        return self.folder + self.name

    @property
    def changed_ns(self) -> int:
        return int(self.stamp.rpartition(" ")[2], 16)

    @property
    def size(self) -> int:
        return min(PART_BYTES, self.whole_size - self.offset)

    @property
    def is_last_part(self) -> bool:
        return self.offset + PART_BYTES >= self.whole_size

    def parts(self) -> list["SourceFile"]:
        return [self._replace(offset=offset) for offset in range(0, self.whole_size, PART_BYTES)]

    def chunks(self) -> Iterator[bytes]:
        """With no buffer, and knowing the size, a small file takes one read."""
        descriptor, position, end = os.open(self.path, os.O_RDONLY), self.offset, self.offset + self.size
        try:
            while position < end and (chunk := os.pread(descriptor, min(end - position, CHUNK_BYTES), position)):
                position += len(chunk)
                yield chunk
            # Cheaper than a second sum. What slips past this is caught when a node unpacks it.
            if stamp(os.fstat(descriptor)) != self.stamp:
                raise Refused(f"{self.path} changed while it was being read.", next_step="Submit the job again.")
        finally:
            os.close(descriptor)


def link_target(root: Path, name: str) -> str:
    """A target that leaves `root` only to come back is made direct, so that it still points inside on a node."""
    link = root / name
    target, real = os.readlink(link), Path(os.path.realpath(link))
    goes_outside = os.path.isabs(target) or os.path.normpath(Path(name).parent / target).startswith("../")
    return os.path.relpath(real, link.parent) if goes_outside and real.is_relative_to(root) else target


def stamp(status: os.stat_result) -> str:
    """Changes whenever the file does."""
    return f"{status.st_ino:x} {status.st_size:x} {status.st_mtime_ns:x} {status.st_ctime_ns:x}"
