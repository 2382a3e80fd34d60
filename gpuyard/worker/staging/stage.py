"""Put a worker's code, inputs and checkpoints in place."""

import contextlib
import hashlib
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

from gpuyard.node.home import Home
from gpuyard.plan.value import Input, Plan, Snapshot
from gpuyard.plan.worker import Folders
from gpuyard.share import layout, packs
from gpuyard.share.disk import DiskShare, remove_tree
from gpuyard.share.protocol import CACHED_S
from gpuyard.worker.doing import Doing, byte_progress
from gpuyard.worker.failure import SetupFailure
from gpuyard.worker.folder import Assignment, WorkerFolder, folders_of
from gpuyard.worker.saving.unsaved import clear_unsaved
from gpuyard.worker.share_watch import share_of
from gpuyard.worker.staging.cache import folder_cache
from gpuyard.worker.staging.input_cache import cached_input
from gpuyard.worker.staging.run_inputs import run_input
from gpuyard.worker.staging.share_space import clear_old_packs

_JOB_CACHE_STRICTNESS = 0.2  # or a laptop that is always tight would download its models in every run


def stage(folder: WorkerFolder, assignment: Assignment, doing: Doing) -> Folders:
    plan, share = assignment.plan, share_of(assignment)
    paths = layout.RunPaths(plan.id)
    if folder.key.rank == 0:
        with contextlib.suppress(OSError):  # the run may well fit without
            clear_old_packs(share, now_by=paths.plan)
    home = assignment.node_home
    if not plan.packages:  # otherwise room is made later, once its own layer is locked against removal
        folder_cache(home, "packages").make_room(home.root, plan.code.size_bytes)
    job_cache, cache = _job_cache(home, plan), folder_cache(home, "inputs")
    inputs = {name: _input(name, item, assignment, doing) for name, item in plan.inputs.items()}
    cache.make_room(cache.folder, plan.code.size_bytes)
    clear_unsaved(home, plan.code.size_bytes)
    unpack(share, plan.code, folder.code, "the code", doing)
    checkpoints = share.make_folder(paths.checkpoints)
    if plan.resumes and folder.key.rank == 0 and share.missing([paths.resumed]):
        _copy_checkpoints(share.root / layout.RunPaths(plan.resumes).checkpoints, checkpoints, doing)
        share.write({paths.resumed: b""})
    share.make_folder(paths.output(assignment.attempt))
    return replace(folders_of(folder, assignment), inputs=inputs, cache=str(job_cache))


def _job_cache(home: Home, plan: Plan) -> Path:
    """GPUYARD_CACHE. It is cleared as a whole, since only the job knows which of its files belong together."""
    cache = folder_cache(home, "jobs")
    cache.make_room(cache.folder, plan.code.size_bytes, _JOB_CACHE_STRICTNESS)
    name = "root" if plan.root else "user"  # other jobs could not write in the folders that root makes
    with cache.using(name):
        (cache.folder / name).mkdir(exist_ok=True)
        cache.own(name)
    return cache.folder / name


def unpack(share: DiskShare, snapshot: Snapshot, into: Path, what: str, doing: Doing, read_only: bool = False) -> None:
    deadline, paths = time.monotonic() + CACHED_S, [layout.pack(digest) for digest in snapshot.packs]
    while share.missing(paths) and time.monotonic() < deadline:  # this node may remember that they were not there
        time.sleep(0.2)
    advance = byte_progress(f"unpacking {what}", snapshot.size_bytes, doing)
    packs.unpack((share.root / path for path in paths), into, advance, read_only)


def _input(name: str, item: Input, assignment: Assignment, doing: Doing) -> str:
    config = assignment.config
    work, home = DiskShare(Path(config.share)), assignment.node_home
    if item.kind == "run":
        return run_input(name, item.path, work, home, bool(assignment.plan.image), doing)
    if item.kind == "upload":
        whole = cached_input(
            home,
            hashlib.sha256("".join(item.snapshot.packs).encode()).hexdigest()[:32],
            item.snapshot.size_bytes,
            lambda into: unpack(work, item.snapshot, into, f"input {name}", doing, read_only=True),
            lambda: doing(f"waiting for input {name}, which another worker is unpacking"),
        )
        return str(whole / item.path)
    path = Path(item.path)
    if item.kind == "share":
        share, _, rest = item.path.partition("/")
        mounts = {"work": config.share} | config.mounts
        if share not in mounts:
            raise SetupFailure(f"has no share `{share}` for input {name}; it has {', '.join(mounts)}.")
        path = Path(mounts[share], rest)
    if not path.exists():
        raise SetupFailure(f"cannot find input {name}: {path} does not exist there.")
    return str(path)


def _copy_checkpoints(source: Path, into: Path, doing: Doing) -> None:
    def copy(old: str, new: str) -> None:
        doing(f"copying checkpoint {os.path.relpath(old, source)}")
        shutil.copyfile(old, new)
        with contextlib.suppress(OSError):  # many scripts take the newest file for the last checkpoint
            status = os.stat(old)
            os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))

    if not source.is_dir():
        raise SetupFailure(f"cannot resume: the checkpoints in {source} have been removed.")
    for leftover in list(into.iterdir()):  # of a copy that was cut short
        remove_tree(leftover)
    shutil.copytree(source, into, symlinks=True, copy_function=copy, dirs_exist_ok=True)
