"""The `srun` that starts one attempt's tasks."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence

from gpuyard.agent.slurm import allocation
from gpuyard.agent.slurm.conventions import GREETING, TASK_FAILED

PATIENCE_S = 600.0  # longer than Slurm takes to notice a dead node
_END_S = 5.0


class SrunLaunch:
    def __init__(self, arguments: Sequence[str], workers: int, has_news: Callable[[], None]) -> None:
        self._workers = workers
        self._has_news = has_news
        self._nodes: dict[int, str] = {}
        self._began = time.monotonic()
        self._ended: float | None = None
        self._process = subprocess.Popen(
            ["srun", *allocation.srun_options(os.environ, workers), sys.executable, "-I", "-S", *arguments],
            env=allocation.srun_variables(os.environ),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
        for work in (self._listen, self._await_end):
            threading.Thread(target=work, daemon=True).start()

    @property
    def nodes(self) -> list[str] | None:
        """By rank, once every task has said where it is."""
        return [self._nodes[rank] for rank in range(self._workers)] if len(self._nodes) == self._workers else None

    @property
    def ended_s(self) -> float:
        """For how long `srun` has been gone."""
        return 0 if self._ended is None else time.monotonic() - self._ended

    @property
    def has_failed(self) -> bool:
        return bool(self.ended_s) or time.monotonic() - self._began > PATIENCE_S

    def wait(self) -> bool:
        """A moment for the tasks to end by themselves, and for Slurm to say what it has to. True if they have."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_END_S)
        return self._process.returncode is not None

    def end(self) -> None:
        self._process.terminate()  # on which `srun` kills its tasks
        if not self.wait():
            self._process.kill()

    def _listen(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            match line.decode(errors="replace").split():
                case [word, rank, node] if word == GREETING:
                    self._nodes[int(rank)] = node
                    self._has_news()
                case [word, *_] if word == TASK_FAILED:  # the others would wait for it in vain
                    self._process.terminate()
                case _:
                    os.write(2, line)

    def _await_end(self) -> None:
        self._process.wait()
        self._ended = time.monotonic()
        self._has_news()
