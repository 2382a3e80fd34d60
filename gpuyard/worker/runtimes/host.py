"""A worker as processes on the host."""

import os
import shutil
import signal
from collections.abc import Sequence

from gpuyard.plan.seat import Seat
from gpuyard.plan.worker import Folders
from gpuyard.worker.folder import Assignment
from gpuyard.worker.runtimes import processes
from gpuyard.worker.runtimes.termination import Process


class HostRuntime:
    def __init__(self, assignment: Assignment) -> None:
        self._id = assignment.worker_id

    def adapt(self, seat: Seat) -> Seat:
        return seat

    def create(self, folders: Folders, image: str) -> tuple[list[str], Folders]:
        """`sh` may drop exported functions, like a cluster's `module`."""
        return [shutil.which("bash") or "/bin/sh", f"{folders.control}/entry.sh", folders.control], folders

    def script_runner(self, folders: Folders, image: str) -> tuple[list[str], Folders]:
        return ["/bin/sh", "-s"], folders

    def enter(self, with_terminal: bool, variables: Sequence[str]) -> list[str]:
        return []

    def pids(self) -> list[int]:
        return list(dict.fromkeys([*processes.descendants(os.getpid()), *processes.marked(self._id)]))

    def send(self, pids: Sequence[int], number: signal.Signals) -> None:
        processes.send(pids, number)

    def begin_stop(self) -> list[Process] | None:
        return processes.describe(self.pids())

    def image_user(self) -> str:
        return ""

    def warnings(self) -> list[str]:
        return []

    def terminate(self) -> bool:
        processes.send(self.pids(), signal.SIGTERM)
        return True

    def ran_out_of_memory(self) -> bool:
        return False

    def reap(self, job_pid: int) -> None:
        processes.reap_orphans(keep=job_pid)

    def give_back(self, folders: Folders, image: str) -> None:
        """All is the user's already."""

    def destroy(self) -> None:
        # Descendants first: reading the environment of a process that hangs on the share can block.
        processes.kill_all(lambda: processes.descendants(os.getpid()))
        processes.kill_all(lambda: processes.marked(self._id))
