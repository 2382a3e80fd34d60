"""What a runtime does for one worker, and how any runtime's worker is stopped."""

import signal
import time
from collections.abc import Sequence
from typing import Protocol

from gpuyard.plan.seat import Seat
from gpuyard.plan.worker import Folders
from gpuyard.worker.runtimes.termination import Process, Termination


class Runtime(Protocol):
    def adapt(self, seat: Seat) -> Seat:
        """The seat, with the addresses that its processes can reach."""

    def create(self, folders: Folders, image: str) -> tuple[list[str], Folders]:
        """The command that runs the worker and relays its output, and its folders as it will see them."""

    def script_runner(self, folders: Folders, image: str) -> tuple[list[str], Folders]:
        """Before `create`: a command that runs the shell script on its input, in the worker's image and folders.

        It has the worker's user, and no GPU. Also the folders as it will see them.
        """

    def enter(self, with_terminal: bool, variables: Sequence[str]) -> list[str]:
        """The words before a command that run it in the live worker, as its user and in its working folder.

        They are run in that folder on the node. `variables` names those of their environment that it must get.
        """

    def pids(self) -> list[int]:
        """Its live processes, as the node sees them."""

    def send(self, pids: Sequence[int], number: signal.Signals) -> None: ...

    def begin_stop(self) -> list[Process] | None:
        """The job's processes, which from now on may outlive its shell. None if the node cannot see them."""

    def terminate(self) -> bool:
        """Send TERM to all its processes at once. False if that has to be tried again."""

    def image_user(self) -> str:
        """The user that its image was built for, if it runs as another."""

    def warnings(self) -> list[str]:
        """What the plan asked for, and it could not give."""

    def ran_out_of_memory(self) -> bool: ...

    def reap(self, job_pid: int) -> None:
        """Collect the job's orphans that have ended."""

    def give_back(self, folders: Folders, image: str) -> None:
        """Make what it wrote as root the user's."""

    def destroy(self) -> None:
        """Leave nothing of it running."""


class Stopper:
    """Sends TERM to a worker's processes, in the order that `Termination` gives."""

    def __init__(self, runtime: Runtime, grace_s: float, all_at_once: bool) -> None:
        self._runtime = runtime
        self._grace_s = grace_s
        self._all_at_once = all_at_once
        self._began = time.monotonic()
        self._order: Termination | None = None
        self._has_told_all = False

    def advance(self, alive: Sequence[int]) -> None:
        if not self._all_at_once and not self._order:
            found = self._runtime.begin_stop()
            self._all_at_once = found is None
            if found:  # else the job is only just starting
                self._order, alive = Termination(found, self._grace_s), [one.pid for one in found]
        if self._order:
            self._runtime.send(self._order.due(set(alive), time.monotonic() - self._began), signal.SIGTERM)
        elif self._all_at_once:
            self._has_told_all = self._has_told_all or self._runtime.terminate()
