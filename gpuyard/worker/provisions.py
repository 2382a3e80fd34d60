"""Get all that a worker needs onto its node: code, inputs, image and packages."""

import threading
from collections.abc import Callable
from dataclasses import replace

from gpuyard.plan.worker import Folders
from gpuyard.runs.journal import Ready
from gpuyard.worker.images.choice import provide_image
from gpuyard.worker.job import write_container_script
from gpuyard.worker.preparation import Preparation
from gpuyard.worker.runtimes.base import Runtime
from gpuyard.worker.staging.stage import stage
from gpuyard.worker.start_times import StartTimes


def provide(
    preparation: Preparation, runtime: Runtime, first_ranks: Callable[[], Ready], creating: threading.Lock
) -> tuple[Folders, Ready]:
    """`first_ranks` waits for what rank 0 found. No process may be started without the lock `creating`."""
    folder, assignment = preparation.folder, preparation.assignment
    plan, times = assignment.plan, StartTimes(assignment.config)
    with times.timing("code and inputs"):
        folders, ready = stage(folder, assignment, preparation.doing), Ready()
    if plan.pins and not assignment.image and folder.key.rank == 0:  # as if the repeated run were an earlier attempt
        assignment = replace(assignment, image=Ready.pinned(plan.pins))
        preparation = replace(preparation, assignment=assignment)
    if plan.image:
        write_container_script(folder)
        with times.timing("image"):
            ready = provide_image(preparation, plan.image, first_ranks)
    if plan.packages:
        from gpuyard.worker.packages.provide import provide_packages
        from gpuyard.worker.packages.scripts import Scripts

        with times.timing("packages"):
            wanted = assignment.image or (first_ranks() if folder.key.rank else Ready())
            scripts = Scripts(preparation, runtime, folders, ready.image, creating)
            layer, versions = provide_packages(preparation, scripts, ready, wanted.packages)
        folders, ready = replace(folders, packages=str(layer)), replace(ready, packages=versions)
    return folders, replace(ready, stages=times.stages())
