"""Give a worker its `run:` inputs: where they lie on the share, or as a copy on its node."""

import functools
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from gpuyard import wording
from gpuyard.frozen import frozen
from gpuyard.node.home import Home
from gpuyard.runs import kept
from gpuyard.runs.reader import RunReader
from gpuyard.share.disk import DiskShare, patiently
from gpuyard.share.protocol import CACHED_S, CHUNK_BYTES, Entry
from gpuyard.worker.doing import Doing, byte_progress
from gpuyard.worker.failure import SetupFailure
from gpuyard.worker.staging.input_cache import cached_input
from gpuyard.worker.staging.run_results import RunResults, StoredFile

# Nothing mounts an input read-only for a job on the host. Up to this much, it gets a read-only copy.
GUARDED_BYTES = 1024**3
GUARDED_FILES = 1000

_SEARCHED = ("output", "workdir", "checkpoints")  # in this order


@frozen
class Chosen:
    top: StoredFile
    members: list[StoredFile]  # the top and all in it, each folder before its content, by their paths in a copy
    needs_copy: bool

    @property
    def size_bytes(self) -> int:
        return sum(member.entry.size for member in self.members if member.entry.kind == "file")


def run_input(name: str, place: str, share: DiskShare, home: Home, in_container: bool, doing: Doing) -> str:
    """The path on this node of `place`, which is `RUN` or `RUN/PATH`."""
    chosen = _choose(name, place, share, lambda: doing(f"looking for input {name}"))
    if not (chosen.needs_copy or (not in_container and _is_cheap_to_copy(chosen, home))):
        return str(share.root / chosen.top.source)
    digest = hashlib.sha256(repr(chosen.members).encode()).hexdigest()[:32]
    advance = byte_progress(f"copying input {name}", chosen.size_bytes, doing)
    whole = cached_input(
        home,
        digest,
        chosen.size_bytes,
        lambda into: _copy(share, chosen.members, into, advance),
        lambda: doing(f"waiting for input {name}, which another worker is copying"),
    )
    return str(whole / chosen.members[0].entry.path)


def _is_cheap_to_copy(chosen: Chosen, home: Home) -> bool:
    room_bytes = min(GUARDED_BYTES, shutil.disk_usage(home.root).free // 10)
    return chosen.size_bytes <= room_bytes and len(chosen.members) <= GUARDED_FILES


def _choose(name: str, place: str, share: DiskShare, looking: Callable[[], None]) -> Chosen:
    """The run may have ended a moment ago on another node, so what is missing gets time to show."""
    run_id, _, path = place.partition("/")
    reader, deadline = RunReader(share, run_id), time.monotonic() + CACHED_S
    while True:
        is_last_look = time.monotonic() > deadline
        try:
            if (run := reader.read()) is None:
                raise SetupFailure(f"{run_id} has been removed.")
            if not (run.has_ended and run.step.attempts):
                raise SetupFailure(f"{run_id} has not run to its end.")
            results = RunResults(share, run, looking)
            chosen = choose(results, run_id, path)
            if is_last_look or not results.is_stale:
                return chosen
        except SetupFailure as cause:
            if is_last_look:
                raise SetupFailure(f"cannot find input {name}: {cause}") from None
        time.sleep(0.25)


def choose(results: RunResults, run_id: str, path: str) -> Chosen:
    if path:
        top = next(filter(None, map(results.find, [*(f"{home}/{path}" for home in _SEARCHED), path])), None)
    else:
        top = next((home for home in _homes(results) if any(_files(results, home))), None)
    if top is None:
        raise SetupFailure(f"{run_id} has no {path or 'results'}. {_what_it_has(results)}")
    if top.entry.kind == "link":
        raise SetupFailure(f"{top.entry.path} of {run_id} is a link to {top.entry.target}, outside its results.")
    name = os.path.basename(path or top.entry.path)
    pairs = list(_members(results, top, name, {top.entry.path: name}))
    members = [member for member, _ in pairs]
    if unsaved := [member.entry for member in members if member.entry.kind == "file" and not member.source]:
        raise SetupFailure(f"{run_id} did not save {kept.describe(unsaved)}. Its warnings say why.")
    return Chosen(top, members, needs_copy=not all(is_usable for _, is_usable in pairs))


def _members(
    results: RunResults, one: StoredFile, path: str, copied: dict[str, str]
) -> Iterator[tuple[StoredFile, bool]]:
    """Each with whether it can be used where it lies. `copied` maps what is being copied to its path in the copy.

    A link to something in that becomes a relative one. A link to another of the run's files is replaced by that file.
    """
    entry = replace(one.entry, path=path)
    if entry.kind != "link":
        yield replace(one, entry=entry), not one.is_kept
        for name, child in results.children(one).items() if entry.kind == "folder" else ():
            yield from _members(results, child, f"{path}/{name}", copied)
        return
    target = results.find(one.entry.path)
    if target is None or target.entry.kind == "link":  # it leads nowhere, or to the node's own files
        yield replace(one, entry=entry), not one.is_kept
        return
    for source, place in copied.items():
        if f"{target.entry.path}/".startswith(f"{source}/"):
            relative = os.path.relpath(f"/{place}{target.entry.path[len(source) :]}", f"/{os.path.dirname(path)}")
            is_same = os.path.normpath(entry.target) == relative
            yield replace(one, entry=replace(entry, target=relative)), is_same and not one.is_kept
            return
    for member, _ in _members(results, target, path, copied | {target.entry.path: path}):
        yield member, False


def _homes(results: RunResults) -> list[StoredFile]:
    return list(filter(None, map(results.find, _SEARCHED)))


def _files(results: RunResults, folder: StoredFile) -> Iterator[Entry]:
    for child in results.children(folder).values():
        if child.entry.kind == "folder":
            yield from _files(results, child)
        else:
            yield replace(child.entry, path=child.entry.path.partition("/")[2])


def _what_it_has(results: RunResults) -> str:
    listed = {home.entry.path: list(_files(results, home)) for home in _homes(results)}
    sentences = [f"Its {home}/ has {kept.describe(files)}." for home, files in listed.items() if files]
    return " ".join(sentences) or "It wrote nothing to $GPUYARD_OUTPUT, and kept no files."


def _copy(share: DiskShare, members: list[StoredFile], into: Path, advance: Callable[[int], None]) -> None:
    into.mkdir()
    for member in members:
        entry, path = member.entry, into / member.entry.path
        if entry.kind == "folder":
            path.mkdir()
        elif entry.kind == "link":
            path.symlink_to(entry.target)
        else:
            _copy_file(share.root / member.source, path, entry, advance)
    for member in members:
        if member.entry.kind == "folder":
            (into / member.entry.path).chmod(0o555)


def _copy_file(source: Path, path: Path, entry: Entry, advance: Callable[[int], None]) -> None:
    descriptor = patiently(functools.partial(os.open, source, os.O_RDONLY | os.O_NOFOLLOW))
    with open(descriptor, "rb") as old, path.open("xb") as new:
        while chunk := old.read(CHUNK_BYTES):
            new.write(chunk)
            advance(len(chunk))
        if new.tell() < entry.size:
            raise SetupFailure(f"could read only {wording.size(new.tell())} of {source}, which was larger.")
    path.chmod(entry.mode & 0o555 | 0o400)
    os.utime(path, ns=(entry.modified_ns, entry.modified_ns))
