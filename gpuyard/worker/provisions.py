"""Get all that a worker needs onto its node: code, inputs, image and packages."""

import threading
from collections.abc import Callable
from dataclasses import replace

from gpuyard.plan.worker import Folders
from gpuyard.runs.journal import Ready
from gpuyard.worker.images.choice import provide_image
from gpuyard.worker.preparation import Preparation
from gpuyard.worker.runtimes.base import Runtime
from gpuyard.worker.staging.stage import stage
from gpuyard.worker.start_times import StartTimes


def provide(
    preparation: Preparation, runtime: Runtime, first_ranks: Callable[[], Ready], creating: threading.Lock
) -> tuple[Folders, Ready]:
    """`first_ranks` waits for what rank 0 found. No process may be started without the lock `creating`."""
    plan, times = preparation.assignment.plan, StartTimes(preparation.assignment.config)
    with times.timing("code and inputs"):
        folders, ready = stage(preparation.folder, preparation.assignment, preparation.doing), Ready()
    if plan.image:
        with times.timing("image"):
            ready = provide_image(preparation, plan.image, first_ranks)
    return folders, replace(ready, stages=times.stages())
