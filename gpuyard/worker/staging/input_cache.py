"""Read-only copies of inputs on a node. Each is made once, and workers share it."""

from collections.abc import Callable
from pathlib import Path

from gpuyard.node.home import Home
from gpuyard.share.disk import remove_tree
from gpuyard.worker.saving.unsaved import clear_unsaved
from gpuyard.worker.staging.cache import folder_cache


def cached_input(
    home: Home, digest: str, size_bytes: int, fill: Callable[[Path], None], waiting: Callable[[], None]
) -> Path:
    """The folder that `fill` has made, for this worker or an earlier one."""
    cache = folder_cache(home, "inputs")
    whole, partial = cache.folder / digest, cache.folder / f"{digest}.partial"
    with cache.using(digest, waiting):
        if not whole.exists():
            cache.make_room(cache.folder, size_bytes)
            clear_unsaved(home, size_bytes)
            try:
                remove_tree(partial)
                fill(partial)
                cache.own(digest)
                partial.chmod(0o755)  # macOS renames only a folder that it may write to
                partial.rename(whole)
                whole.chmod(0o555)
            finally:
                remove_tree(partial)
    return whole
