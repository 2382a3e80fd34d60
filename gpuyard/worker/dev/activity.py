"""Signs that a worker is in use although nobody types.

Output and most changed files do not count, since `watch`, an open notebook and a metrics logger go on all night.
"""

import contextlib
import os
import sys
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from gpuyard.node import commands
from gpuyard.plan.value import Keep
from gpuyard.pools.heartbeats import Gpu
from gpuyard.worker.saving.working_folder import files_below

_BUSY_CORES = 0.2
_BUSY_GPU_PERCENT = 5
_SOURCE_ENDINGS = (".py", ".ipynb")


def is_any_gpu_busy(gpus: Sequence[Gpu]) -> bool:
    """On a shared GPU, the work may be somebody else's."""
    return any(gpu.busy_percent >= _BUSY_GPU_PERCENT and gpu.condition != "shared" for gpu in gpus)


class CpuMeter:
    def __init__(self) -> None:
        self._used_s: dict[int, float] = {}
        self._at = time.monotonic()

    def was_busy(self, pids: Sequence[int]) -> bool:
        """Since the last call."""
        before, self._used_s = self._used_s, _cpu_seconds(pids)
        since, self._at = self._at, time.monotonic()
        used_s = sum(max(0, seconds - before.get(pid, 0)) for pid, seconds in self._used_s.items())
        return used_s >= _BUSY_CORES * (self._at - since)


def seconds_since_an_edit(code: Path, shipped: Collection[str]) -> float:
    """To the client's own files, or to any script or notebook."""
    newest = 0.0
    for item in files_below(str(code), Keep()):
        if item.name.endswith(_SOURCE_ENDINGS) or item.path[len(str(code)) + 1 :] in shipped:
            with contextlib.suppress(OSError):
                newest = max(newest, item.stat(follow_symlinks=False).st_ctime)
    return abs(time.time() - newest)


def _cpu_seconds(pids: Sequence[int]) -> dict[int, float]:
    """On Linux this includes children that have ended, since a build's processes are too brief to be seen."""
    found = {}
    if sys.platform != "linux":
        for line in commands.run(["ps", "-o", "pid=,time=", "-p", ",".join(map(str, pids))], 10).out.splitlines():
            number, spent = line.split()
            found[int(number)] = sum(float(part) * 60**power for power, part in enumerate(spent.split(":")[::-1]))
        return found
    for pid in pids:
        with contextlib.suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
            found[pid] = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return found
