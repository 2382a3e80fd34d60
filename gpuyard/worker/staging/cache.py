"""What a node keeps between runs: inputs, images, packages and jobs' own caches.

The least recently used go before the disk fills.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from gpuyard.node.home import Home
from gpuyard.node.local_files import try_lock
from gpuyard.share.disk import remove_tree

KEEP_S = 14 * 24 * 3600
SPARE_SHARE = 0.15  # of the disk
MAX_SPARE_BYTES = 50 * 1024**3


def is_tight(disk: Path, needed_bytes: int = 0, strictness: float = 1) -> bool:
    """`strictness` scales the room that should be spare."""
    total, _, free = shutil.disk_usage(disk)
    return free - needed_bytes < min(MAX_SPARE_BYTES, total * SPARE_SHARE) * strictness


class Cache:
    """Each entry has a file that holds its name. Workers lock it, shared, for as long as they live."""

    def __init__(self, folder: Path, remove: Callable[[str], None]) -> None:
        """`remove` raises OSError for an entry that has to stay for now."""
        self.folder = folder
        self._remove = remove
        folder.mkdir(parents=True, exist_ok=True)

    @contextlib.contextmanager
    def using(self, name: str, waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Keep an entry from now on. Inside the block no other worker is making it."""
        entry = self._entry(name)
        fcntl.flock(os.open(entry, os.O_RDONLY | os.O_CREAT, 0o600), fcntl.LOCK_SH)
        os.utime(entry)
        while (making := try_lock(entry.with_suffix(".making"))) is None:
            waiting()
            time.sleep(0.05)
        try:
            yield
        finally:
            os.close(making)

    def own(self, name: str) -> None:
        """Only what gpuyard itself has fetched is ever removed."""
        self._entry(name).write_text(name)

    def owns(self, name: str) -> bool:
        return self._entry(name).exists() and self._entry(name).read_text() == name

    def make_room(self, disk: Path, needed_bytes: int = 0, strictness: float = 1) -> None:
        for entry in sorted(self.folder.glob("*.entry"), key=lambda path: path.stat().st_mtime):
            if not is_tight(disk, needed_bytes, strictness) and time.time() - entry.stat().st_mtime < KEEP_S:
                return
            if (name := entry.read_text()) and (lock := try_lock(entry)) is not None:
                with contextlib.suppress(OSError), open(lock):
                    self._remove(name)
                    entry.write_text("")  # the file stays, for another worker may be waiting to lock it

    def _entry(self, name: str) -> Path:
        return self.folder / f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.entry"


def folder_cache(home: Home, kind: Literal["inputs", "jobs", "packages"]) -> Cache:
    """One whose entries are folders in it."""
    return Cache(home.cache / kind, lambda name: remove_tree(home.cache / kind / name))
