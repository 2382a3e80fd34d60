"""Bring files from a share into one folder: checked, resumable, and never outside that folder."""

import hashlib
import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from gpuyard.client.batches import batches
from gpuyard.client.listener import Listener
from gpuyard.errors import HostError, Refused
from gpuyard.frozen import frozen
from gpuyard.share.protocol import CHUNK_BYTES, Entry, FileEnd, Share, Span

_BATCH = 2000  # files a request


@frozen
class Item:
    source: str  # on the share
    name: str  # within the folder
    entry: Entry


def items_below(share: Share, source: str, name: str) -> list[Item]:
    """A folder of the share, or one file, as it would lie at `name`."""
    return [
        Item(f"{source}/{entry.path}".rstrip("/"), f"{name}/{entry.path}".strip("/"), entry)
        for entry in share.walk(source)
    ]


def sum_of(path: Path, advance: Callable[[int], None] = lambda _: None) -> "hashlib._Hash":
    checksum = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(CHUNK_BYTES):
            checksum.update(chunk)
            advance(len(chunk))
    return checksum


class Download:
    def __init__(self, share: Share, folder: Path, listener: Listener) -> None:
        self._share = share
        self._folder = folder
        self._listener = listener
        self._safe_folders = {""}
        self._done = self._total = 0

    def get(self, items: Sequence[Item]) -> None:
        for item in items:
            if any(part in ("", ".", "..") for part in item.name.split("/")):
                raise HostError(f"The share lists a file that would lie outside {self._folder}: {item.name}")
        files = [item for item in items if item.entry.kind == "file"]
        self._total = sum(item.entry.size for item in files)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            for item in items:
                self.make_folder(item.name if item.entry.kind == "folder" else posixpath.dirname(item.name))
            self._refuse_twins(files)
            # What is here from before may turn out to differ, and is then fetched from its start.
            if damaged := self._transfer(self._transfer(files, resume=True), resume=False):
                raise HostError(f"{damaged[0].name} does not match its checksum.", next_step="Fetch it again.")
            self._make_links([item for item in items if item.entry.kind in ("link", "other")])
        except OSError as error:
            raise HostError(
                f"Cannot write {error.filename or self._folder}: {error.strerror}.",
                next_step="The share still has it all. Mend that and fetch again, or choose another --out.",
            ) from error

    def make_folder(self, name: str) -> None:
        """A link that is in the way is replaced, never followed."""
        if name not in self._safe_folders:
            self.make_folder(posixpath.dirname(name))
            if (self._folder / name).is_symlink():
                (self._folder / name).unlink()
            (self._folder / name).mkdir(exist_ok=True)
            self._safe_folders.add(name)

    def _refuse_twins(self, files: Sequence[Item]) -> None:
        seen: dict[str, str] = {}
        for item in files:
            twin = seen.setdefault(item.name.casefold(), item.name)
            if twin != item.name and self._ignores_case():
                raise Refused(f"{twin} and {item.name} differ only in case, which the disk of {self._folder} ignores.")

    def _ignores_case(self) -> bool:
        probe = self._folder / f".case-{os.getpid()}"
        probe.touch()
        try:
            return probe.with_name(probe.name.upper()).exists()
        finally:
            probe.unlink()

    def _transfer(self, files: Sequence[Item], resume: bool) -> list[Item]:
        """Returns the files that failed their check."""
        failed = []
        for items in batches(files, _BATCH):
            batch = [(item, self._beginning(item) if resume else None) for item in items]
            spans = [Span(item.source, have.stat().st_size if have else 0) for item, have in batch]
            stream = self._share.download(spans)
            failed += [item for item, have in batch if not self._receive(item, have, stream)]
            next(stream, None)  # lets it end
        return failed

    def _beginning(self, item: Item) -> Path | None:
        """The whole file from an earlier fetch, or what a broken one left."""
        whole, partial = self._folder / item.name, self._partial(item)
        if _is_plain(whole) and (whole.stat().st_size, int(whole.stat().st_mtime)) == _size_and_time(item.entry):
            return whole
        return partial if _is_plain(partial) else None

    def _receive(self, item: Item, have: Path | None, stream: Iterator[bytes | FileEnd]) -> bool:
        whole, partial = self._folder / item.name, self._partial(item)
        if have is None:
            partial.unlink(missing_ok=True)
        path = have or partial
        checksum = sum_of(have, self._advance) if have else hashlib.sha256()
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600), "ab") as file:
            while isinstance(piece := next(stream), bytes):
                file.write(piece)
                checksum.update(piece)
                self._advance(len(piece))
        if not piece.found or piece.sha256 not in (None, checksum.hexdigest()):
            partial.unlink(missing_ok=True)
            return not piece.found  # a running job may have removed it
        path.chmod(item.entry.mode & 0o755 | 0o600)
        os.utime(path, ns=(item.entry.modified_ns, item.entry.modified_ns))
        path.replace(whole)
        return True

    def _make_links(self, items: Sequence[Item]) -> None:
        """Last, so that nothing is written through one. Only a link that stays inside the folder is kept."""
        made = []
        for item in items:
            path = self._folder / item.name
            if item.entry.kind == "other":
                self._listener.warn(f"{item.name} is left out: it is not a plain file, or may not be read.")
            elif path.is_symlink() or not path.is_dir():
                path.unlink(missing_ok=True)
                path.symlink_to(item.entry.target)
                made.append(item)
        inside = self._folder.resolve()
        for item in [one for one in made if not Path(os.path.realpath(self._folder / one.name)).is_relative_to(inside)]:
            (self._folder / item.name).unlink()
            self._listener.warn(f"{item.name} is left out: it is a link to {item.entry.target}, outside the results.")

    def _partial(self, item: Item) -> Path:
        """Named for this very version of the file, so that the start of another is never continued."""
        version = f"{item.source} {item.entry.size} {item.entry.modified_ns}"
        return (self._folder / item.name).with_name(f".{hashlib.sha256(os.fsencode(version)).hexdigest()[:24]}.part")

    def _advance(self, size: int) -> None:
        self._done += size
        self._listener.transfer("Fetching", min(self._done, self._total), self._total)


def _is_plain(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _size_and_time(entry: Entry) -> tuple[int, int]:
    return entry.size, entry.modified_ns // 10**9
