"""Files' SHA-256 sums, remembered so that a submission reads only what has changed."""

import contextlib
import hashlib
import os
import struct
import time

from gpuyard.client.snapshot.source_file import SETTLED_NS, SourceFile
from gpuyard.providers.data_folder import data_folder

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
        is_settled = time.time_ns() - file.changed_ns > SETTLED_NS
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
