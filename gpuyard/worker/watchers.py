"""What a supervisor watches on the side: checkpoints as a sign of life, the disk, and GPU use for the record."""

import time

from gpuyard.node.local_files import load
from gpuyard.pools.heartbeats import Gpu, Hardware
from gpuyard.worker.checkpoint_watch import CheckpointWatch
from gpuyard.worker.folder import Assignment, WorkerKey
from gpuyard.worker.recording.recorder import Recorder
from gpuyard.worker.saving.unsaved import clear_unsaved
from gpuyard.worker.share_watch import share_of

_USAGE_S = 10.0
_DISK_S = 2.0


def watch_checkpoints(assignment: Assignment, key: WorkerKey, recorder: Recorder) -> None:
    watch = CheckpointWatch(share_of(assignment), assignment, key)
    while assignment.plan.stall_timeout_s:
        if (due_in_s := watch.due_in_s(recorder.active_at)) > 0:
            time.sleep(due_in_s)
        elif (written_at := watch.last_write()) is not None:
            recorder.active_at = max(recorder.active_at, written_at)


def watch_disk(assignment: Assignment) -> None:
    """A running job needs the space more than what earlier ones left."""
    while True:
        time.sleep(_DISK_S)
        clear_unsaved(assignment.node_home)


def watch_gpus(assignment: Assignment, recorder: Recorder) -> None:
    started = time.monotonic()
    while assignment.gpu_uuids:
        recorder.note_usage(time.monotonic() - started, gpus_in_use(assignment))
        time.sleep(_USAGE_S)


def gpus_in_use(assignment: Assignment) -> list[Gpu]:
    """The worker's real GPUs, as the agent last saw them."""
    hardware = load(Hardware, assignment.agent_home.hardware) or Hardware()
    return [gpu for gpu in hardware.gpus if gpu.uuid in assignment.gpu_uuids]
