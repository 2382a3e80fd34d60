"""Layers on the share, and the claim by which only one node builds each."""

import contextlib
import hashlib
import os
import stat
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from gpuyard.plan.value import Packages
from gpuyard.share import layout, packs
from gpuyard.share.disk import DiskShare
from gpuyard.share.protocol import CHUNK_BYTES, Upload, read_one
from gpuyard.worker.doing import Doing, byte_progress
from gpuyard.worker.staging.share_space import make_room_for_packages

BEAT_S = 3.0
PATIENCE_S = 30.0  # a claim whose file has not changed for this long was left by a worker that is gone
_LOOK_S = 0.5
HELD = "-held"  # ends the name of a layer that was built with given versions


def preference(name: str) -> tuple[bool, str]:
    """Of layers that would all do. The old versions of a rerun must not become those of new runs."""
    return name.endswith(HELD), name


class SavedLayers:
    """Each is a folder with one pack in it."""

    def __init__(self, share: DiskShare, packages: Packages, doing: Doing) -> None:
        self._share = share
        self._folder = layout.saved_images(packages.saved_as)
        self._doing = doing

    def note_use(self) -> None:
        """Those that were used longest ago are cleared first."""
        with contextlib.suppress(OSError):
            os.utime(self._share.root / self._folder)

    def find(self, prefix: str) -> str | None:
        names = (name for name in self._share.names(self._folder) if name.startswith(prefix))
        return next(filter(self._packs, sorted(names, key=preference)), None)

    def load(self, name: str, into: Path) -> None:
        paths = [self._share.root / self._folder / name / pack for pack in self._packs(name)[:1]]
        packs.unpack(paths, into, byte_progress("unpacking its packages", self.size_of(name), self._doing))

    def size_of(self, name: str) -> int:
        return max((entry.size for entry in self._share.walk(f"{self._folder}/{name}")), default=0)

    def remove(self, name: str) -> None:
        self._share.remove([f"{self._folder}/{name}"])

    def save(self, name: str, layer: Path) -> None:
        members = [self._member(layer, path) for path in sorted(layer.rglob("*"))]
        header, total = packs.header(members), sum(member.size for member in members)

        def chunks() -> Iterator[bytes]:
            advance = byte_progress("saving its packages on the share", total, self._doing)
            yield header
            for member in members:
                for chunk in _chunks(layer / member.path) if member.kind == "file" else ():
                    advance(len(chunk))
                    yield chunk

        make_room_for_packages(self._share, total)
        self._share.upload([Upload(f"{self._folder}/{name}/{packs.digest(header)}", -1, chunks)])

    @contextlib.contextmanager
    def turn_to_build(self, prefix: str, node: str) -> Iterator[None]:
        """Waits while another node builds, so the layer may be saved by then. A node's own workers share a lock."""
        claim = f"{self._folder}/building-{prefix}"
        seen, since = None, time.monotonic()
        while not self._share.claim(claim):
            beat = read_one(self._share, f"{claim}/beat") or b""
            builder = beat.decode(errors="replace").rpartition(" ")[0]
            if beat != seen:
                seen, since = beat, time.monotonic()
            if builder == node or time.monotonic() - since > PATIENCE_S:
                break
            self._doing(f"waiting for its packages, which {builder or 'another node'} is installing")
            time.sleep(_LOOK_S)
        done = threading.Event()

        def keep_beating() -> None:
            while not done.is_set():
                with contextlib.suppress(OSError):  # then another node may build too, which does no harm
                    self._share.write({f"{claim}/beat": f"{node} {os.urandom(4).hex()}".encode()})
                done.wait(BEAT_S)

        beating = threading.Thread(target=keep_beating, daemon=True)
        beating.start()
        try:
            yield
        finally:
            done.set()
            beating.join()
            with contextlib.suppress(OSError):
                self._share.remove([claim])

    def _packs(self, name: str) -> list[str]:
        return sorted(pack for pack in self._share.names(f"{self._folder}/{name}") if not pack.endswith(".part"))

    def _member(self, layer: Path, path: Path) -> packs.Member:
        name, status = str(path.relative_to(layer)), path.lstat()
        if stat.S_ISLNK(status.st_mode):
            return packs.Member(name, "link", 0, 0, os.readlink(path))
        if stat.S_ISDIR(status.st_mode):
            return packs.Member(name, "folder", 0, 0, "")
        self._doing("saving its packages on the share")
        checksum = hashlib.sha256()
        for chunk in _chunks(path):
            checksum.update(chunk)
        return packs.Member(name, "file", status.st_mode & 0o777, status.st_size, checksum.hexdigest())


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
