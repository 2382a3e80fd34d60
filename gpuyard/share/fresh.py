"""A share on a cluster's NFS, whose mount options its users cannot change."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import PurePosixPath

from gpuyard.share.mounted import MountedShare
from gpuyard.share.protocol import Entry


class FreshShare(MountedShare):
    """NFS remembers for up to a minute that a name was absent, unless the folder above it is opened again.

    So before this takes anything for absent, it opens the folders that lead there, and looks once more.
    """

    def names(self, folder: str) -> list[str]:
        self._look_up(folder)
        return super().names(folder)

    def missing(self, paths: Sequence[str]) -> list[str]:
        return [path for path in paths if not self._look_up(path)]

    def walk(self, path: str) -> list[Entry]:
        self._look_up(path)
        return super().walk(path)

    def _descriptor(self, path: str, flags: int, mode: int = 0o666) -> int:
        try:
            return super()._descriptor(path, flags, mode)
        except FileNotFoundError:
            if not self._look_up(path):
                raise
        return super()._descriptor(path, flags, mode)

    def _look_up(self, path: str) -> bool:
        if os.path.lexists(self.root / path):
            return True
        with contextlib.suppress(OSError):
            for folder in reversed(PurePosixPath(path).parents):
                os.close(os.open(self.root / folder, os.O_RDONLY | os.O_DIRECTORY))
        return os.path.lexists(self.root / path)
