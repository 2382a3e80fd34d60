"""Compare files on a share with their twins on this host."""

import hashlib
from collections import deque
from pathlib import Path

from gpuyard.client.listener import Listener
from gpuyard.client.transfer.download import sum_of
from gpuyard.share.protocol import FileEnd, Share, Span


def differing_files(share: Share, pairs: dict[str, Path], sizes: dict[str, int], listener: Listener) -> list[str]:
    """Those files on the share whose content is not that of their local twin."""
    alike = {path: sizes[path] for path in sorted(pairs) if pairs[path].stat().st_size == sizes[path]}
    sums = _sums(share, alike, listener)
    return sorted(path for path, local in pairs.items() if path not in sums or sums[path] != sum_of(local).hexdigest())


def _sums(share: Share, sizes: dict[str, int], listener: Listener) -> dict[str, str]:
    """A host sums its files itself, and is asked for no bytes. REST cannot, so there the files are read."""
    sums: dict[str, str] = {}
    done, total = 0, sum(sizes.values())
    ends = (piece for piece in share.download([Span(*one) for one in sizes.items()]) if isinstance(piece, FileEnd))
    for path, end in zip(sizes, ends, strict=True):
        if end.sha256:
            sums[path], done = end.sha256, done + sizes[path]
        listener.transfer("Comparing", done, total)
    unsummed, checksum = deque(path for path in sizes if path not in sums), hashlib.sha256()
    for piece in share.download([Span(path) for path in unsummed]):
        if isinstance(piece, bytes):
            checksum.update(piece)
            done += len(piece)
            listener.transfer("Comparing", min(done, total), total)
        else:
            sums[unsummed.popleft()], checksum = checksum.hexdigest(), hashlib.sha256()
    return sums
