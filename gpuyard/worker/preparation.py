"""What each step of a worker's preparation is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from gpuyard.worker.folder import Assignment, WorkerFolder
from gpuyard.worker.recording.recorder import Recorder


@dataclass(frozen=True)
class Preparation:
    folder: WorkerFolder
    assignment: Assignment
    secrets: Mapping[str, str]
    recorder: Recorder
    doing: Callable[[str], None]  # says what the worker is busy with, and shows that it makes progress
