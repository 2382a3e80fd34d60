"""Save the files of a worker's working folder to the share, once its processes have ended."""

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import field, replace

from gpuyard import wording
from gpuyard.frozen import frozen
from gpuyard.node.local_files import load
from gpuyard.plan.container import inside
from gpuyard.plan.value import Keep
from gpuyard.runs import kept
from gpuyard.share import layout
from gpuyard.share.disk import NO_ROOM, open_up
from gpuyard.share.protocol import CHUNK_BYTES, Entry, Upload
from gpuyard.share.records import seal
from gpuyard.worker.folder import Assignment, SyncedFiles, WorkerFolder, folders_of
from gpuyard.worker.job_files import open_job_file
from gpuyard.worker.saving.unsaved import leave_on_node
from gpuyard.worker.saving.working_folder import Contents, look_through, started_ns
from gpuyard.worker.share_watch import share_of

_WRITERS = 8  # each call on a share is slow, however small the file
_TRIES = 3  # while the share answers. An outage is waited out
_SPARE_BYTES = 1024**3  # left free on the share for other runs' logs and records, or a twentieth of a small share


@frozen
class Saved:
    names: int = 0  # in its folder on the share
    warnings: list[str] = field(default_factory=list)


class _RunRemoved(Exception):
    pass


class FileSaver:
    def __init__(self, folder: WorkerFolder, assignment: Assignment, progress: Callable[[str], None]) -> None:
        self._folder = folder
        self._assignment = assignment
        self._keep = assignment.plan.keep
        self._progress = progress
        self._share = share_of(assignment)
        self._paths = layout.RunPaths(assignment.plan.id)
        self._which = assignment.attempt, folder.key.rank
        self._folders = folders_of(folder, assignment)
        self._since_ns = started_ns(folder)
        self._contents = Contents()
        self._done_bytes = self._total_bytes = 0

    def look(self) -> None:
        """Before a container's files are given back to the user, since that counts as a change to all of them."""
        if self._since_ns is not None and self._keep.enabled:
            self._contents = look_through(str(self._folder.code), self._since_ns, self._keep)
            self._leave_out_edits()

    def save(self) -> Saved:
        if self._since_ns is None:
            return Saved()
        warnings = [*self._unlinked_checkpoints(), *self._look_into_closed_folders(self._since_ns)]
        chosen, left_out = self._choose()
        names = 0
        if chosen:
            try:
                names, failed = self._store(chosen)
            except _RunRemoved:
                return Saved()
            left_out |= failed
        return Saved(names, [*warnings, *self._leave(left_out)])

    def _leave_out_edits(self) -> None:
        """What came from the client while the worker ran is code, and not a result."""
        stamps = (load(SyncedFiles, self._folder.synced) or SyncedFiles()).stamps
        changed, self._contents.changed = self._contents.changed, []
        for entry in changed:
            size, modified_ns = stamps.get(entry.path, (None, None))
            is_edit = modified_ns == entry.modified_ns and (size == entry.size or entry.kind == "link")
            (self._contents.unchanged if is_edit else self._contents.changed).append(entry)

    def _unlinked_checkpoints(self) -> Iterator[str]:
        for name in self._assignment.plan.checkpoints:
            if os.path.exists(self._folder.code / name) and not os.path.islink(self._folder.code / name):
                yield (
                    f"The command replaced the checkpoint folder {name} with a new one, which no later attempt sees. "
                    "Have the script empty the folder, and not remove it."
                )

    def _look_into_closed_folders(self, since_ns: int) -> Iterator[str]:
        for name in self._contents.closed:
            open_up(self._folder.code / name)
            more = look_through(str(self._folder.code), since_ns, self._keep, name)
            self._contents.changed += more.changed
            self._contents.unchanged += more.unchanged
            if more.closed:
                yield f"Not saved, since it cannot be read: the folder {more.closed[0] or '.'}."

    def _choose(self) -> tuple[list[Entry], dict[str, list[Entry]]]:
        """What to save, newest first, and by reason what is left out."""
        links = self._assignment.plan.checkpoints
        changed, unchanged = (
            [entry for entry in entries if not (entry.kind == "link" and entry.path in links)]
            for entries in (self._contents.changed, self._contents.unchanged)
        )
        if not self._keep.rules:
            chosen, others = kept.within_limit(changed)
            limit = wording.size(kept.LIMIT_BYTES)
            return chosen, {f"a worker saves at most {limit} unless `keep` names the files": others}
        chosen = kept.newest_first(kept.matching(self._keep, [*changed, *unchanged]))
        unmatched = self._unmatched_patterns(chosen) if self._folder.key.rank == 0 else []
        why = f"`keep` does not name them, and its {wording.some(unmatched)} matched nothing"
        kept_paths = {entry.path for entry in chosen}
        return chosen, {why: [entry for entry in changed if entry.path not in kept_paths] if unmatched else []}

    def _unmatched_patterns(self, chosen: Sequence[Entry]) -> list[str]:
        """Such a pattern is most likely mistaken, and meant for one of the other files."""
        rules = [rule for rule in self._keep.rules if rule.keeps and not kept.matching(Keep(rules=[rule]), chosen)]
        for name, place in self._assignment.plan.checkpoint_places.items() if rules else ():
            with contextlib.suppress(OSError):
                below = self._share.walk(f"{self._paths.checkpoints}/{place}")
                entries = [replace(entry, path=f"{name}/{entry.path}") for entry in below]
                rules = [rule for rule in rules if not kept.matching(Keep(rules=[rule]), entries)]
        return [f"`{rule.pattern}`" for rule in rules]

    def _store(self, entries: Sequence[Entry]) -> tuple[int, dict[str, list[Entry]]]:
        """How many names are on the share, and by reason the files that are not."""
        failed: dict[str, list[Entry]] = {}
        index = self._paths.kept_index(*self._which)
        try:
            self._wait_for_share()
            entries, failed["the share is full"] = kept.within_limit(entries, self._room_bytes())
            if not entries:
                return 0, failed
            record = seal(kept.KeptIndex([self._with_portable_target(entry) for entry in entries]))
            self._persist(lambda: self._share.write({index: record}))
        except OSError as error:
            return 0, failed | {_cause(error): list(entries)}
        files = [entry for entry in entries if entry.kind == "file"]
        self._total_bytes = sum(entry.size for entry in files)
        with ThreadPoolExecutor(_WRITERS) as threads:
            causes = list(threads.map(self._store_one, files))
        for entry, cause in zip(files, causes, strict=True):
            if cause:
                failed.setdefault(cause, []).append(entry)
        return 1 + causes.count(""), failed

    def _store_one(self, entry: Entry) -> str:
        """Why it failed, if it did."""
        source = self._folder.code / entry.path

        def chunks() -> Iterator[bytes]:
            with open_job_file(source) as file:
                while chunk := file.read(CHUNK_BYTES):
                    yield chunk
                    self._done_bytes = min(self._done_bytes + len(chunk), self._total_bytes)
                    done, total = wording.size(self._done_bytes), wording.size(self._total_bytes)
                    self._progress(f"saving its files: {done} of {total}")

        try:
            if not entry.mode & 0o400:
                source.chmod(entry.mode | 0o400)
            upload = Upload(self._paths.kept_file(*self._which, entry.path), entry.size, chunks)
            self._persist(lambda: self._share.upload([upload]))
        except OSError as error:
            return _cause(error)
        return ""

    def _persist(self, write: Callable[[], None]) -> None:
        tries = 0
        while True:
            try:
                return write()
            except OSError as error:
                if not self._wait_for_share():  # an outage does not count as a try
                    tries += 1
                if tries >= _TRIES or error.errno in NO_ROOM:
                    raise
            time.sleep(0.25)

    def _wait_for_share(self) -> bool:
        """True if it was away. Results are worth waiting for, and must not go under a bare mount point."""
        was_away = False
        while self._share.missing([self._paths.plan]):
            if self._share.is_landmark_removed() or not self._folder.root.exists():
                raise _RunRemoved
            was_away = True
            self._progress("waiting for the share, to save its files")
            time.sleep(0.25)
        return was_away

    def _room_bytes(self) -> int:
        with contextlib.suppress(OSError):
            total, _, free = shutil.disk_usage(self._share.root)
            if total:  # some file systems do not tell
                return max(0, free - min(_SPARE_BYTES, total // 20))
        return 1 << 62

    def _with_portable_target(self, entry: Entry) -> Entry:
        """A link by an absolute path must still lead to its file in the fetched folder."""
        plan = self._assignment.plan
        if entry.kind != "link":
            return entry
        seen = inside(self._folders) if plan.image else self._folders
        homes = {seen.code: ".", os.path.realpath(seen.code): ".", seen.output: "../output"}
        homes |= {f"{seen.checkpoints}/{place}".rstrip("/"): name for name, place in plan.checkpoint_places.items()}
        for prefix, home in homes.items():
            if f"{entry.target}/".startswith(f"{prefix}/"):
                target = f"/workdir/{home}{entry.target[len(prefix) :]}"
                return replace(entry, target=os.path.relpath(target, os.path.dirname(f"/workdir/{entry.path}")))
        return entry

    def _leave(self, left_out: dict[str, list[Entry]]) -> list[str]:
        paths = {entry.path for entries in left_out.values() for entry in entries}
        if not paths:
            return []
        node = self._assignment.config.node
        try:
            place = leave_on_node(self._assignment.node_home, self._folder, paths)
            fate = f"Left on {node} in {place}, until the space is needed or the node is given back."
        except OSError as error:
            fate = f"{node} could not hold on to them either: {error.strerror}."
        return [f"Not saved, since {why}: {kept.describe(files)}. {fate}" for why, files in left_out.items() if files]


def _cause(error: OSError) -> str:
    if error.errno in NO_ROOM:
        return "the share is full"
    return f"copying to the share failed ({error.strerror or error})"
