"""Turn code and inputs into packs, without copying a byte until the share is found to lack one."""

import os
import re
import stat
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuyard import wording
from gpuyard.client.listener import Listener
from gpuyard.client.snapshot.ignore import kept_files
from gpuyard.client.snapshot.source_file import SourceFile, link_target
from gpuyard.client.snapshot.sums import Sums
from gpuyard.errors import Refused
from gpuyard.frozen import frozen
from gpuyard.plan.value import Input, Snapshot
from gpuyard.share import packs
from gpuyard.share.protocol import CHUNK_BYTES

MAX_CODE_BYTES = 1024**3
MAX_CODE_FILES = 200_000

_OWN_PACK_BYTES = 4 * 1024 * 1024
_PACK_BYTES = 64 * 1024 * 1024
_FILES_A_PACK = 256  # on average
_READERS = 4


@frozen
class Pack:
    header: bytes
    files: list[SourceFile]

    @property
    def size(self) -> int:
        return len(self.header) + sum(one.size for one in self.files)

    def chunks(self) -> Iterator[bytes]:
        """Small files are joined, since each chunk is one write to the connection."""
        pending, size = [self.header], 0
        for one in self.files:
            for chunk in one.chunks():
                pending.append(chunk)
                size += len(chunk)
                if size >= CHUNK_BYTES:
                    yield b"".join(pending)
                    pending, size = [], 0
        yield b"".join(pending)


class Packer:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._warned: set[str] = set()
        self.packs: dict[str, Pack] = {}
        self.ignored: list[str] = []  # the top-most paths that ignore rules kept out of the code; folders end in "/"

    def code(self, root: Path, leave_out: Collection[str] = (), only: Callable[[str], bool] | None = None) -> Snapshot:
        found, size, folder = [], 0, os.path.join(root, "")
        start = len(folder)
        ignored: list[str] = []
        try:
            for entry in kept_files(root, leave_out, self._warn_once, ignored.append):
                if only is None or only(entry.path[start:]):
                    found.append(SourceFile.found(folder, entry.path[start:], entry.stat(follow_symlinks=False)))
                    size += found[-1].whole_size
                    if len(found) > MAX_CODE_FILES:
                        break
            if size > MAX_CODE_BYTES or len(found) > MAX_CODE_FILES:
                raise _too_large(root, found, by_size=size > MAX_CODE_BYTES)
            if only is None:
                self.ignored = [path[start:] for path in ignored]
                self._warn_of_environments(found)
            self._warn_of_links(root, found, leave_out)
            return self._pack(root, found, "the code" if only is None else "the build's context")
        except OSError as error:
            raise _unreadable(error) from error

    def input(self, name: str, path: Path) -> Input:
        try:
            if path.is_file():
                found = [SourceFile.found(os.path.join(path.parent, ""), path.name, path.stat())]
                return Input("upload", path.name, self._pack(path, found, f"input {name}"))
            found = list(_all_below(os.path.join(path, ""), "", ()))
            return Input("upload", "", self._pack(path, found, f"input {name}"))
        except OSError as error:
            raise _unreadable(error) from error

    def sums(self, snapshot: Snapshot) -> dict[str, str]:
        """What identifies the content of each of its files, by path."""
        found: dict[str, str] = {}
        for digest in snapshot.packs:
            for member in packs.listed_in(self.packs[digest].header):
                found[member.path] = found.get(member.path, "") + member.content
        return found

    def _warn_of_environments(self, found: list[SourceFile]) -> None:
        signs = (re.fullmatch(r"(.+/)(?:pyvenv\.cfg|conda-meta/history)", one.name) for one in found)
        for folder in (sign[1] for sign in signs if sign):
            files = wording.count(sum(one.name.startswith(folder) for one in found), "file")
            self._warn_once(
                f"{folder} is a Python environment of {files}, which is sent with the code and seldom works elsewhere. "
                "List it in .gpuyardignore, and name what the job needs in `packages`."
            )

    def _warn_of_links(self, root: Path, found: list[SourceFile], leave_out: Collection[str]) -> None:
        """One to an input is no surprise, since the job reads that by its variable."""
        for one in (one for one in found if stat.S_ISLNK(one.mode)):
            if not Path(real := os.path.realpath(one.path)).is_relative_to(root) and real not in leave_out:
                target = os.readlink(one.path)
                self._warn_once(f"{one.name} is a link to {target}, outside the snapshot. Only the link is sent.")

    def _warn_once(self, text: str) -> None:
        """The code and a build's context often share their ignore files."""
        if text not in self._warned:
            self._warned.add(text)
            self._listener.warn(text)

    def _pack(self, root: Path, found: list[SourceFile], what: str) -> Snapshot:
        sums, digests, done = Sums(f"{what} {root}"), [], 0
        total = sum(one.whole_size for one in found if stat.S_ISREG(one.mode))

        def pack_of(group: list[SourceFile]) -> Pack:
            header = packs.header([self._member(root, one, sums) for one in group])
            return Pack(header, [one for one in group if stat.S_ISREG(one.mode)])

        def add(made: Iterable[Pack]) -> None:
            nonlocal done
            for pack in made:
                digests.append(packs.digest(pack.header))
                self.packs[digests[-1]] = pack
                done += pack.size - len(pack.header)
                self._listener.transfer(f"Reading {what}", done, total)

        large = [one for one in found if _is_large(one)]
        add(map(pack_of, _groups(one for one in found if not _is_large(one))))
        with ThreadPoolExecutor(_READERS) as threads:  # on small files they would only fight over the interpreter
            add(threads.map(pack_of, [[part] for one in large for part in one.parts()]))
        sums.save()
        return Snapshot(digests, sum(not stat.S_ISDIR(one.mode) for one in found), total)

    def _member(self, root: Path, one: SourceFile, sums: Sums) -> packs.Member:
        mode = one.mode
        if stat.S_ISREG(mode):
            return packs.Member(one.name, "file" if one.is_last_part else "part", mode & 0o777, one.size, sums.of(one))
        if stat.S_ISDIR(mode):
            return packs.Member(one.name, "folder", 0, 0, "")
        return packs.Member(one.name, "link", 0, 0, link_target(root, one.name))


def _is_large(one: SourceFile) -> bool:
    return one.whole_size >= _OWN_PACK_BYTES and stat.S_ISREG(one.mode)


def _groups(found: Iterable[SourceFile]) -> Iterator[list[SourceFile]]:
    """A pack ends after certain names, not after a count, so an edit or a new file changes only its own pack."""
    group: list[SourceFile] = []
    size = 0
    for one in found:
        group.append(one)
        size += one.whole_size
        if size >= _PACK_BYTES or zlib.crc32(os.fsencode(one.name)) % _FILES_A_PACK == 0:
            yield group
            group, size = [], 0
    if group:
        yield group


def _all_below(root: str, prefix: str, above: tuple[str, ...]) -> Iterator[SourceFile]:
    """An input is data, so a link that leaves it is followed, as the links of a model cache must be."""
    if (real := os.path.realpath(folder := root + prefix)) in above:
        raise Refused(f"The links in {Path(root)} form a circle at {Path(folder)}.")
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        leaves = entry.is_symlink() and not Path(os.path.realpath(entry.path)).is_relative_to(root)
        status = entry.stat(follow_symlinks=leaves)
        if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            yield SourceFile.found(root, prefix + entry.name, status)
        if stat.S_ISDIR(status.st_mode):
            yield from _all_below(root, f"{prefix}{entry.name}/", (*above, real))


def _too_large(root: Path, found: list[SourceFile], by_size: bool) -> Refused:
    weights: Counter[str] = Counter()
    for one in found:
        top, slash, _ = one.name.partition("/")
        weights[top + slash] += one.whole_size if by_size else 1
    limit = wording.size(MAX_CODE_BYTES) if by_size else wording.count(MAX_CODE_FILES, "file")
    return Refused(
        f"The code in {root} is past the limit of {limit}. The largest parts:",
        evidence=[
            f"{name}: {wording.size(weight) if by_size else wording.count(weight, 'file')}"
            for name, weight in weights.most_common(5)
        ],
        next_step="Name data under `inputs`, which has no limit, and list what is not needed in .gpuyardignore.",
    )


def _unreadable(error: OSError) -> Refused:
    return Refused(f"Cannot read {error.filename}: {error.strerror}.")
