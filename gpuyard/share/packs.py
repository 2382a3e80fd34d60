"""Packs: how code and inputs lie on the share.

A pack is one line of JSON that lists its members, followed by the files' bytes. It is named by the SHA-256 of that
line, which holds each file's own sum. So modes, links and any file name survive a share that supports none of them,
and a client knows from cached sums, without reading a file, whether the share has it already. A large file lies in
several packs, in order, so that its parts are summed side by side and an upload that broke goes on.
"""

import functools
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from gpuyard.errors import HostError
from gpuyard.share.disk import patiently
from gpuyard.share.protocol import CHUNK_BYTES
from gpuyard.share.records import FORMAT, NewerFormat


class Member(NamedTuple):
    path: str
    kind: str  # file, link, folder, or part: a file that a later member goes on with
    mode: int
    size: int
    content: str  # the SHA-256 of its bytes, or a link's target


class DamagedPack(HostError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} on the share is damaged.", next_step="Remove that file, and submit the job again.")


def header(members: Sequence[Member]) -> bytes:
    return json.dumps({"format": FORMAT, "members": members}, separators=(",", ":")).encode() + b"\n"


def listed_in(pack_header: bytes) -> list[Member]:
    listing = json.loads(pack_header)
    if listing["format"] > FORMAT:
        raise NewerFormat(listing["format"])
    return [Member(*row) for row in listing["members"]]


def digest(pack_header: bytes) -> str:
    return hashlib.sha256(pack_header).hexdigest()


def unpack(packs: Iterable[Path], into: Path, progress: Callable[[int], None], read_only: bool = False) -> None:
    into.mkdir(parents=True, exist_ok=True)
    root = str(into)
    made, links, unfinished = {root}, [], None
    for pack in packs:
        with open(patiently(functools.partial(os.open, pack, os.O_RDONLY)), "rb", buffering=CHUNK_BYTES) as source:
            for member in _members(pack, source):
                path = f"{root}/{member.path}"
                folder = path if member.kind == "folder" else path.rpartition("/")[0]
                if folder not in made:
                    os.makedirs(folder, exist_ok=True)
                    made.add(folder)
                if member.kind == "link":
                    links.append((member.content, path))
                elif member.kind != "folder":
                    mode = 0o600 if member.kind == "part" else member.mode & (0o555 if read_only else 0o777)
                    flags = os.O_APPEND if path == unfinished else os.O_CREAT | os.O_EXCL
                    if _copy(source, path, flags, member.size, mode, progress) != member.content:
                        raise DamagedPack(pack)
                    unfinished = path if member.kind == "part" else None
    for target, path in links:  # last, so that nothing is written through one
        os.symlink(target, path)
    for folder in made if read_only else ():
        os.chmod(folder, 0o555)


def members_of(pack: Path) -> list[Member]:
    with open(patiently(functools.partial(os.open, pack, os.O_RDONLY)), "rb") as source:
        return _members(pack, source)


def _members(pack: Path, source: BinaryIO) -> list[Member]:
    line = source.readline(64 * CHUNK_BYTES)
    if digest(line) != pack.name:
        raise DamagedPack(pack)
    members = listed_in(line)
    all_paths = "/".join(member.path for member in members)
    if members and not {"", ".."}.isdisjoint(all_paths.split("/")):
        raise DamagedPack(pack)
    return members


def _copy(source: BinaryIO, path: str, flags: int, size: int, mode: int, progress: Callable[[int], None]) -> str:
    checksum = hashlib.sha256()
    descriptor = os.open(path, os.O_WRONLY | flags, mode)
    try:
        os.fchmod(descriptor, mode)
        while size and (chunk := source.read(min(size, CHUNK_BYTES))):
            checksum.update(chunk)
            size -= len(chunk)
            progress(len(chunk))
            while chunk:
                chunk = chunk[os.write(descriptor, chunk) :]
    finally:
        os.close(descriptor)
    return checksum.hexdigest()
