"""The runtime that a plan asks for. Only that one is imported, since the run waits meanwhile."""

from gpuyard.worker.folder import Assignment
from gpuyard.worker.runtimes.base import Runtime
from gpuyard.worker.runtimes.host import HostRuntime


def runtime_for(assignment: Assignment) -> Runtime:
    if assignment.plan.runs_in_docker:
        from gpuyard.worker.runtimes.docker import DockerRuntime

        return DockerRuntime(assignment)
    if assignment.plan.image:
        from gpuyard.worker.runtimes.apptainer import ApptainerRuntime

        return ApptainerRuntime(assignment)
    return HostRuntime(assignment)
