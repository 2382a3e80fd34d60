"""What each step of a worker's preparation is given."""

from collections.abc import Mapping

from gpuyard.frozen import frozen
from gpuyard.worker.doing import Doing
from gpuyard.worker.folder import Assignment, WorkerFolder
from gpuyard.worker.recording.recorder import Recorder


@frozen
class Preparation:
    folder: WorkerFolder
    assignment: Assignment
    secrets: Mapping[str, str]
    recorder: Recorder
    doing: Doing
