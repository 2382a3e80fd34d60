"""Clear up after workers."""

import contextlib
import signal
import time

from gpuyard.node.local_files import is_locked, load, ring, save
from gpuyard.runs.journal import Exit
from gpuyard.runs.liveness import Progress
from gpuyard.share.disk import remove_tree
from gpuyard.worker.folder import Assignment, Orders, Status, WorkerFolder, folders_of
from gpuyard.worker.recording.recorder import Recorder
from gpuyard.worker.runtimes import processes
from gpuyard.worker.runtimes.choice import runtime_for
from gpuyard.worker.runtimes.docker import remove_containers
from gpuyard.worker.saving.saver import FileSaver, Saved

_DISPOSE_TRIES = 12


def dispose(folder: WorkerFolder) -> None:
    """Remove a finished worker's folder. What cannot be removed now is tried again when an agent next starts."""
    assignment = load(Assignment, folder.assignment)
    for _ in range(_DISPOSE_TRIES):
        # A container that hung on the share could not be removed by its supervisor.
        is_clear = not (assignment and assignment.plan.runs_in_docker) or remove_containers(assignment.worker_id)
        if is_clear or not (folder.control / "entry.sh").exists():  # without that, it has never run
            with contextlib.suppress(OSError):
                remove_tree(folder.root)
            return
        time.sleep(5)


def reap(folder: WorkerFolder) -> None:
    """End a worker whose supervisor died or hangs, and write the status that it owes."""
    assignment = load(Assignment, folder.assignment)
    assert assignment, "the agent reaps only workers whose assignment it has read"
    if is_locked(folder.alive):  # so the id is still the supervisor's
        with contextlib.suppress(OSError, ValueError):
            pid = int(folder.pid.read_text())
            processes.send([*processes.descendants(pid), pid], signal.SIGKILL)
    processes.kill_all(lambda: processes.marked(assignment.worker_id))
    last = load(Status, folder.status) or Status(Progress(*folder.key))
    if assignment.plan.runs_in_docker:
        remove_containers(assignment.worker_id)
    saver = FileSaver(folder, assignment, lambda _: None)
    saver.look()
    runtime_for(assignment).give_back(folders_of(folder, assignment), last.ready.image if last.ready else "")

    recorder = Recorder(folder, assignment)
    recorder.flush()
    saved = Saved() if last.exit else saver.save()
    record = last.exit or Exit(
        "node_lost",
        "was lost: its supervisor died, or its node restarted.",
        began=bool((load(Orders, folder.orders) or Orders()).peers),
        ran_s=last.progress.ran_s,
        tail=recorder.tail(),
        metrics=last.progress.metrics,
        kept=saved.names,
        warnings=saved.warnings,
    )
    folder.reserve.unlink(missing_ok=True)
    save(folder.status, Status(last.progress, time.monotonic(), last.ready, last.stacks, record, time.monotonic()))
    ring(assignment.node_home.bell)
