"""What each step of a worker's preparation is given."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpuyard.worker.doing import Doing
from gpuyard.worker.folder import Assignment, WorkerFolder
from gpuyard.worker.recording.recorder import Recorder


@dataclass(frozen=True)
class Preparation:
    folder: WorkerFolder
    assignment: Assignment
    secrets: Mapping[str, str]
    recorder: Recorder
    doing: Doing
