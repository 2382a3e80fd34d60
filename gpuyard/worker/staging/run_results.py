"""An ended run's files on the share, by the names that they have in a fetched folder.

Those are `output/`, `workdir/`, `workdir-N/` and `checkpoints/`. A folder is listed only when it is asked for.
"""

import os
import re
import stat
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from gpuyard.frozen import frozen
from gpuyard.runs.journal import StoredRun
from gpuyard.runs.kept import KeptIndex
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare, patiently
from gpuyard.share.protocol import Entry, read_one
from gpuyard.share.records import unseal

_MOST_LINKS = 40  # in one path, as on Linux


@frozen
class StoredFile:
    """`source` is its path on the share. A file that was never saved has none, nor has a kept folder or link."""

    entry: Entry
    source: str = ""
    is_kept: bool = False  # stored under another name, so it cannot be used where it lies


class RunResults:
    def __init__(self, share: DiskShare, run: StoredRun, on_listing: Callable[[], None] = lambda: None) -> None:
        self._share, self._run, self._on_listing = share, run, on_listing
        self._paths = layout.RunPaths(run.id)
        self._last = len(run.step.attempts)
        self._homes = self._link_homes()
        self._folders: dict[str, dict[str, StoredFile]] = {}
        self.is_stale = False  # a listing had fewer names than the run's record counts
        self._tops = {
            "output": StoredFile(Entry("output", "folder"), self._paths.output(self._last)),
            "checkpoints": StoredFile(Entry("checkpoints", "folder"), self._paths.checkpoints),
        }
        for rank in range(run.plan.shape.workers):
            name = f"workdir-{rank}" if rank else "workdir"
            self._tops[name] = StoredFile(Entry(name, "folder"), is_kept=True)

    def children(self, folder: StoredFile) -> dict[str, StoredFile]:
        name = folder.entry.path
        if name not in self._folders:
            self._on_listing()
            if folder.source:
                self._folders[name] = dict(sorted(self._list(folder)))
            else:
                self._read_workdir(name)
            if name == "output" and len(self._folders[name]) < self._run.step.attempts[-1].outputs:
                self.is_stale = True
        return self._folders[name]

    def find(self, path: str) -> StoredFile | None:
        """Links are followed. One that leads out of the results is returned as it is."""
        parts, found, last_link = path.split("/"), list[StoredFile](), None
        for _ in range(_MOST_LINKS):
            while parts:
                name = parts.pop(0)
                if name == ".." and found:
                    found.pop()
                    continue
                if name in ("", "."):
                    continue
                if found and found[-1].entry.kind != "folder":
                    return None
                if (child := (self.children(found[-1]) if found else self._tops).get(name)) is None:
                    return None
                if child.entry.kind == "link":
                    last_link = child
                    break
                found.append(child)
            else:
                return found[-1] if found else None
            target = last_link.entry.target
            if target.startswith("/"):
                if (inner := self._inner_path(target)) is None:
                    return last_link
                target, found = inner, []
            parts = [*target.split("/"), *parts]
        return None

    def _link_homes(self) -> list[tuple[re.Pattern[str], str]]:
        """How the job saw its folders, in a container or on any node, and their names here."""
        homes = {
            rf"/gpuyard/output|/.*/{re.escape(self._paths.output(self._last))}": "output",
            rf"/gpuyard/checkpoints|/.*/{re.escape(self._paths.checkpoints)}": "checkpoints",
            rf"/gpuyard/code|/.*/workers/{re.escape(self._run.id)}\.\d+\.\d+/code": "workdir",
        }
        return [(re.compile(rf"(?:{seen})(/.*)?", re.DOTALL), name) for seen, name in homes.items()]

    def _inner_path(self, target: str) -> str | None:
        return next((name + (rest[1] or "") for seen, name in self._homes if (rest := seen.fullmatch(target))), None)

    def _list(self, folder: StoredFile) -> Iterator[tuple[str, StoredFile]]:
        try:
            listed = patiently(lambda: list(os.scandir(self._share.root / folder.source)))
        except FileNotFoundError:
            return
        for item in listed:
            path, status = f"{folder.entry.path}/{item.name}", item.stat(follow_symlinks=False)
            if item.is_symlink():
                entry = Entry(path, "link", target=os.readlink(item.path))
            elif stat.S_ISDIR(status.st_mode):
                entry = Entry(path, "folder")
            elif stat.S_ISREG(status.st_mode):
                entry = Entry(path, "file", status.st_size, status.st_mode & 0o777, status.st_mtime_ns)
            else:
                continue
            yield item.name, StoredFile(entry, f"{folder.source}/{item.name}")

    def _read_workdir(self, top: str) -> None:
        rank = int(top.partition("-")[2] or 0)
        self._folders[top] = {}
        for result in self._kept(rank):
            self._add(top, result)
        # What the command put in the place of a checkpoint folder is newer than what that holds.
        for name, place in self._run.plan.checkpoint_places.items() if rank == 0 else ():
            self._add(top, StoredFile(Entry(name, "folder"), f"{self._paths.checkpoints}/{place}".rstrip("/")))

    def _kept(self, rank: int) -> list[StoredFile]:
        """As in a fetch, an attempt that kept nothing gives way to the last one that did."""
        for number, attempt in reversed(list(enumerate(self._run.step.attempts, 1))):
            if not any(attempt.kept):
                continue
            stored = set(self._share.names(self._paths.kept(number, rank)))
            index = unseal(KeptIndex, read_one(self._share, self._paths.kept_index(number, rank)))
            expected = attempt.kept[rank] if rank < len(attempt.kept) else 0
            if len(stored) < expected or (expected and index is None):
                self.is_stale = True
            entries = index.entries if index else []
            sources = [self._paths.kept_file(number, rank, entry.path) for entry in entries]
            return [
                StoredFile(entry, source if os.path.basename(source) in stored else "", is_kept=True)
                for entry, source in zip(entries, sources, strict=True)
            ]
        return []

    def _add(self, top: str, result: StoredFile) -> None:
        """With the folders above it, unless its name is taken."""
        path = PurePosixPath(result.entry.path)
        if path.is_absolute() or ".." in path.parts:
            return
        folder = top
        for name in path.parts[:-1]:
            above = self._folders[folder].setdefault(
                name, StoredFile(Entry(f"{folder}/{name}", "folder"), is_kept=True)
            )
            if above.entry.kind != "folder" or above.source:
                return
            folder = above.entry.path
            self._folders.setdefault(folder, {})
        self._folders[folder].setdefault(path.name, replace(result, entry=replace(result.entry, path=f"{top}/{path}")))
