"""Files' SHA-256 sums, remembered so that a submission reads only what has changed."""

import contextlib
import hashlib
import os
import struct
import time
from collections.abc import Callable
from pathlib import Path

from gpuyard.client.snapshot.source_file import SourceFile
from gpuyard.providers.data_folder import data_folder
from gpuyard.share.protocol import CHUNK_BYTES

_SETTLED_NS = 2 * 10**9  # a file this new could change again without its times showing it
_ROW = struct.Struct("16s32s")  # what identifies a file as it was, and its sum


class Sums:
    def __init__(self, purpose: str) -> None:
        self._file = data_folder() / "sums" / hashlib.sha256(os.fsencode(purpose)).hexdigest()[:32]
        self._known: dict[bytes, bytes] = {}
        self._used: list[bytes] = []
        self._has_news = False
        with contextlib.suppress(OSError, struct.error):
            self._known = dict(_ROW.iter_unpack(self._file.read_bytes()))

    def of(self, file: SourceFile) -> str:
        key = hashlib.blake2b(os.fsencode(f"{file.offset} {file.stamp} {file.path}"), digest_size=16).digest()
        is_settled = time.time_ns() - file.changed_ns > _SETTLED_NS
        if (checksum := self._known.pop(key, None)) is None:
            summing = hashlib.sha256()
            for chunk in file.chunks():
                summing.update(chunk)
            checksum = summing.digest()
            self._has_news |= is_settled
        if is_settled:
            self._used.append(_ROW.pack(key, checksum))
        return checksum.hex()

    def save(self) -> None:
        if self._has_news or self._known:  # what is left of that has changed or gone
            with contextlib.suppress(OSError):  # it only saves time
                self._file.parent.mkdir(parents=True, exist_ok=True)
                staged = self._file.with_suffix(f".{os.getpid()}")
                with staged.open("wb") as rows:
                    rows.writelines(self._used)
                staged.replace(self._file)


def sum_of(path: Path, advance: Callable[[int], None] = lambda _: None) -> "hashlib._Hash":
    checksum = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(CHUNK_BYTES):
            checksum.update(chunk)
            advance(len(chunk))
    return checksum
