"""What the stack's file says of one Azure pool."""

from pathlib import Path

from gpuyard.frozen import frozen
from gpuyard.plan.placement import Resources
from gpuyard.spec.azure import AzurePool, AzureStack, Names, VmSize

USABLE_MEMORY = 0.93  # of a size's; the kernel keeps the rest, and a job that asked for it would never be placed


@frozen
class PoolConfig:
    name: str
    stack: AzureStack
    names: Names
    project_root: Path

    @property
    def spec(self) -> AzurePool:
        return self.stack.pools[self.name]

    @property
    def size(self) -> VmSize:
        return self.stack.size_of(self.name)

    @property
    def resources(self) -> Resources:
        """Of one node."""
        return Resources.of(self.name, self.size.gpus, self.size.cpus, int(self.size.memory_bytes * USABLE_MEMORY))

    def share_url(self, name: str) -> str:
        return f"{self.names.files_endpoint(name)}/{name}"
