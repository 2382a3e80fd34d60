"""A file that keeps some room on the share, so that a full share can still be recorded as a run's failure."""

import contextlib
import logging
import os

from gpuyard.share.disk import NO_ROOM
from gpuyard.share.layout import PoolPaths
from gpuyard.share.protocol import Share

log = logging.getLogger("gpuyard.agent")

_BYTES = 1024 * 1024


class ShareReserve:
    def __init__(self, share: Share, pool: str, owner: str) -> None:
        self._share = share
        self._path = PoolPaths(pool).reserve(owner)
        self._complaint = ""

    def restore(self) -> None:
        with contextlib.suppress(OSError):
            if self._share.missing([self._path]):
                self._share.write({self._path: os.urandom(_BYTES)})

    def complain(self, error: Exception) -> None:
        """Log an error, unless it repeats the last. If it says that the share is full, remove the reserve."""
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            with contextlib.suppress(OSError):
                self._share.remove([self._path])
        if str(error) != self._complaint:
            self._complaint = str(error)
            log.warning("%s", error)
