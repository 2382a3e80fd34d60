"""Get a worker's image, by the means of its runtime."""

from collections.abc import Callable

from gpuyard.runs.journal import Ready
from gpuyard.worker.preparation import Preparation


def provide_image(preparation: Preparation, name: str, first_ranks: Callable[[], Ready]) -> Ready:
    if preparation.assignment.plan.runtime == "apptainer":
        from gpuyard.worker.images import apptainer

        return apptainer.provide(preparation, first_ranks)
    from gpuyard.worker.images.docker import DockerImages

    return DockerImages(preparation).provide(name, first_ranks)
