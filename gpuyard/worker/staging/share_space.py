"""Keep the share from filling with what can be built or sent again. Results are never touched."""

import contextlib
import os

from gpuyard.plan.value import PACKAGES_PREFIX, Plan
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare
from gpuyard.share.protocol import Span
from gpuyard.share.records import unseal
from gpuyard.worker.staging.cache import is_tight

KEPT_BUILDS = 3  # besides those of runs that have not ended
KEPT_PACKAGES = 10
FRESH_S = 24 * 3600  # a newer pack may belong to a submission that is still uploading
_BATCH = 20


def make_room_for_image(share: DiskShare, size_bytes: int) -> None:
    images = [name for name in share.names(layout.IMAGES) if not name.startswith(PACKAGES_PREFIX)]
    _make_room(share, size_bytes, images, KEPT_BUILDS)


def make_room_for_packages(share: DiskShare, size_bytes: int) -> None:
    packages = [name for name in share.names(layout.IMAGES) if name.startswith(PACKAGES_PREFIX)]
    _make_room(share, size_bytes, packages, KEPT_PACKAGES)


def _make_room(share: DiskShare, size_bytes: int, builds: list[str], kept: int) -> None:
    """The oldest go first. To lose one costs only a build."""
    needed, saved = {build for plan in _active_plans(share) for build in plan.builds}, {}
    for digest in set(builds) - needed:
        with contextlib.suppress(FileNotFoundError):  # another node is clearing too
            saved[layout.saved_images(digest)] = (share.root / layout.saved_images(digest)).stat().st_mtime
    for left, path in reversed(list(enumerate(sorted(saved, key=lambda path: -saved[path]), 1))):
        if left <= kept and not is_tight(share.root, size_bytes):
            return
        with contextlib.suppress(OSError):  # SMB refuses while a node has it open
            share.remove([path])


def clear_old_packs(share: DiskShare, now_by: str) -> None:
    """While the share is tight, oldest first. `now_by` is a new file, whose time is the share's own clock."""
    if not is_tight(share.root):
        return
    now = os.stat(share.root / now_by).st_mtime
    old = [entry for entry in share.walk(layout.PACKS) if now - entry.modified_ns / 1e9 > FRESH_S]
    old.sort(key=lambda entry: entry.modified_ns)
    while old and is_tight(share.root):
        # Looked up for each batch, since a new run may take up an old pack at any moment.
        needed = {pack for plan in _active_plans(share) for pack in plan.packs}
        old = [entry for entry in old if entry.path not in needed]
        share.remove([layout.pack(entry.path) for entry in old[:_BATCH]])
        del old[:_BATCH]


def is_in_use(share: DiskShare, pulled_as: str) -> bool:
    return any(plan.pulled_as == pulled_as for plan in _active_plans(share))


def _active_plans(share: DiskShare) -> list[Plan]:
    markers = [name for pool in share.names("pools") for name in share.names(layout.PoolPaths(pool).active)]
    raws = share.read([Span(layout.RunPaths(ticket.run).plan) for ticket in layout.tickets(markers)])
    return [plan for raw in raws if (plan := unseal(Plan, raw))]
