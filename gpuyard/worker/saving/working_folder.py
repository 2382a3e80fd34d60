"""Look through a worker's working folder, for what its command has made or changed."""

import contextlib
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpuyard.plan.value import Keep
from gpuyard.runs.kept import is_cache
from gpuyard.share.protocol import Entry
from gpuyard.worker.folder import WorkerFolder


@dataclass
class Contents:
    changed: list[Entry] = field(default_factory=list)
    unchanged: list[Entry] = field(default_factory=list)  # listed only where patterns may ask for them
    closed: list[str] = field(default_factory=list)  # folders that could not be read


def started_ns(folder: WorkerFolder) -> int | None:
    """When the command started, by the clock that stamps its files. None while it has not."""
    try:
        return folder.started.lstat().st_mtime_ns
    except OSError:
        return None


def look_through(root: str, since_ns: int, keep: Keep, below: str = "") -> Contents:
    """It goes by the time of change, which unlike the time of modification no `cp -p` or `tar` can set back."""
    found = Contents()
    for item in files_below(root, keep, below, found.closed):
        with contextlib.suppress(FileNotFoundError):
            status = item.stat(follow_symlinks=False)
            if status.st_ctime_ns >= since_ns:
                found.changed += _as_entry(item.path[len(root) + 1 :], item, status)
            elif keep.rules:
                found.unchanged += _as_entry(item.path[len(root) + 1 :], item, status)
    return found


def files_below(root: str, keep: Keep, below: str = "", closed: list[str] | None = None) -> Iterator[os.DirEntry[str]]:
    """All but folders, outside caches and virtual environments. It follows no link, and takes one call a folder."""
    folders = [f"{root}/{below}" if below else root]
    while folders:
        folder = folders.pop()
        try:
            items = list(os.scandir(folder))
            if folder != root and is_cache(keep, os.path.basename(folder), [item.name for item in items]):
                continue
            if items and closed is not None:
                items[0].stat(follow_symlinks=False)  # a folder may be open to listing alone
        except OSError as error:
            if closed is not None and not isinstance(error, FileNotFoundError):
                closed.append(folder[len(root) + 1 :])
            continue
        for item in items:
            if item.is_dir(follow_symlinks=False):
                folders.append(item.path)
            else:
                yield item


def _as_entry(path: str, item: os.DirEntry[str], status: os.stat_result) -> list[Entry]:
    """Empty for a socket or a pipe, which hold nothing."""
    if stat.S_ISLNK(status.st_mode):
        return [Entry(path, "link", modified_ns=status.st_mtime_ns, target=os.readlink(item.path))]
    if stat.S_ISREG(status.st_mode):
        return [Entry(path, "file", status.st_size, status.st_mode & 0o777, status.st_mtime_ns)]
    return []
