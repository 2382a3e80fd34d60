"""Where the time before a worker's start went, for the run's timeline."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

from gpuyard.node.home import NodeConfig
from gpuyard.node.local_files import load
from gpuyard.runs.journal import Stage
from gpuyard.share.records import from_data


class StartTimes:
    def __init__(self, config: NodeConfig) -> None:
        self._config = config
        self._own: list[Stage] = []

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        began_at = time.time()
        yield
        self._own.append(Stage(name, began_at, time.time()))

    def stages(self) -> list[Stage]:
        """Those of its node's boot too, since the node's own records go with the node."""
        boot = [from_data(Stage, one) for one in self._config.azure.get("stages", ())]
        if pull := load(Stage, self._config.folder.early_pull):
            boot.append(replace(pull, ended_at=pull.ended_at or time.time()))
        return [*boot, *self._own]
