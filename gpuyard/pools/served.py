"""In which order people last had a run placed. Ended runs leave the queue, so this is kept apart from them.

Each account has an empty file whose name begins with a serial number. Two schedulers may draw the same one, which only
leaves those two accounts tied.
"""

from gpuyard.share.layout import PoolPaths
from gpuyard.share.protocol import Share


class Served:
    def __init__(self, share: Share, pool: str) -> None:
        self._share = share
        self._folder = PoolPaths(pool).served
        self._files: list[tuple[int, str]] = []

    def read(self) -> dict[str, int]:
        """Each account's serial number. The highest was served last."""
        parts = (name.partition("-") for name in self._share.names(self._folder))
        self._files = sorted((int(serial), account) for serial, _, account in parts if serial.isdecimal())
        return {account: serial for serial, account in self._files}

    def note(self, account: str) -> None:
        """It takes no call while one person has the pool alone."""
        if not self._is_last(account):
            self.read()
        if not self._is_last(account):
            new = (self._files[-1][0] + 1 if self._files else 1), account
            self._share.write({self._path(*new): b""})
            self._share.remove([self._path(*old) for old in self._files if old[1] == account])
            self._files.append(new)

    def _is_last(self, account: str) -> bool:
        return bool(self._files) and self._files[-1][1] == account

    def _path(self, serial: int, account: str) -> str:
        return f"{self._folder}/{serial}-{account}"
