"""What an agent sees to now and then: new settings, a newer agent, its reserve on the share, and its log."""

import contextlib
import os
from pathlib import Path

from gpuyard.agent import loader
from gpuyard.agent.reserve import ShareReserve
from gpuyard.node.home import NodeConfig
from gpuyard.pools.settings import Settings, read_settings
from gpuyard.share import layout
from gpuyard.share.mounted import MountedShare

_MAX_LOG_BYTES = 4 * 1024 * 1024


class Upkeep:
    def __init__(self, config: NodeConfig, agent: str) -> None:
        self.share = MountedShare(Path(config.share), layout.AGENTS)
        self.reserve = ShareReserve(self.share, config.pool, config.node)
        self._agent = f"{agent}.zip"
        self._log = config.folder.log
        self._paths = layout.PoolPaths(config.pool)
        self._settings = Settings()

    def settings(self) -> Settings:
        """Read each time, for a file's name is on the share before its content."""
        self._settings = read_settings(self.share, self._paths.pool) or self._settings
        if self.share.landmark == layout.AGENTS and (names := self.share.names(self._paths.settings)):
            # These files have random names and are never removed, so no other folder can pass for this share.
            self.share.landmark = f"{self._paths.settings}/{min(names)}"
        return self._settings

    def has_newer_agent(self) -> bool:
        return loader.newest([*self.share.names(layout.AGENTS), self._agent]) != self._agent

    def tidy(self) -> None:
        self.reserve.restore()
        with contextlib.suppress(OSError):
            if self._log.stat().st_size > _MAX_LOG_BYTES:
                os.truncate(self._log, 0)
