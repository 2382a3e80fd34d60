"""The one place that knows which providers there are. Each is imported only when it is used."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, assert_never

from gpuyard.providers.base import PoolClient, Warn
from gpuyard.spec.project import Target

if TYPE_CHECKING:
    from gpuyard.providers.cloud import Cloud


def open_pools(target: Target, warn: Warn) -> dict[str, PoolClient]:
    """This connects to nothing yet."""
    stack = target.stack
    if stack.provider == "local":
        from gpuyard.providers.local import LocalPoolClient

        return {name: LocalPoolClient(target, name, pool, warn) for name, pool in stack.pools.items()}
    if stack.provider == "ssh":
        from gpuyard.providers.ssh import SshPoolClient

        return {name: SshPoolClient(target, name, pool, stack.ssh, warn) for name, pool in stack.pools.items()}
    if stack.provider == "slurm":
        from gpuyard.providers.slurm.pool import SlurmPoolClient

        return {name: SlurmPoolClient(target, name, pool, stack.ssh, warn) for name, pool in stack.pools.items()}
    if stack.provider == "azure":
        from gpuyard.providers.azure.pool import AzurePoolClient

        return {name: AzurePoolClient(target, name, stack, warn) for name in stack.pools}
    assert_never(stack)


def has_runs_outside_projects() -> bool:
    """Whether the `local` stack that serves folders without a Pulumi.yaml has any."""
    from gpuyard.providers import local

    return local.has_runs_outside_projects()


def cloud_of(target: Target) -> "Cloud | None":
    """None for hosts that are simply there."""
    if target.stack.provider == "azure":
        from gpuyard.providers.azure.cloud import AzureCloud

        return AzureCloud(target, target.stack)
    return None


def deployed_runs(outputs: Mapping[str, Any], pools: Sequence[str]) -> dict[str, list[str]] | None:
    """The active runs by pool, on the share that a stack's Pulumi outputs name. None if they name none."""
    if outputs.get("provider") == "azure":
        from gpuyard.providers.azure import cloud

        return cloud.deployed_runs(outputs, pools)
    return None
