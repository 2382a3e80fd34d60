"""On Azure the deployed stack counts. A client's stack file may be older, or not yet deployed."""

from gpuyard.errors import Refused
from gpuyard.frozen import frozen
from gpuyard.providers.azure.scaling.values import Deployment
from gpuyard.spec.azure import AzureStack
from gpuyard.spec.azure.pool_tags import HAS_VAULT, settings_in, settings_of

NEXT_STEP = "Update your checkout. If your file is the newer, run `gpuyard up`."


@frozen
class Deployed:
    stack: AzureStack
    differences: list[str]  # the fields that the file has otherwise


def as_deployed(stack: AzureStack, pool: str, deployment: Deployment) -> Deployed:
    """The stack, with the pool's settings, the store of secrets and the SSH keys as its scale set has them."""
    size = stack.size_of(pool).name
    if deployment.size and deployment.size.lower() != size.lower():
        raise Refused(
            f"The pool {pool} is deployed as {deployment.size}, and your file has {size}.", next_step=NEXT_STEP
        )
    own = settings_of(stack, pool)
    other = {name: value for name, value in settings_in(deployment.tags).items() if own.get(name, value) != value}
    has_vault = other.pop(HAS_VAULT, None)
    differences = [f"`{name}`" for name in other]
    if has_vault is not None:
        differences.append("`secrets.store`")
        secrets = stack.secrets.model_copy(update={"store": "vault" if has_vault else "share"})
        stack = stack.model_copy(update={"secrets": secrets})
    stack = stack.model_copy(update={"pools": stack.pools | {pool: stack.pools[pool].model_copy(update=other)}})
    if deployment.ssh_keys is not None and set(deployment.ssh_keys) != {key.strip() for key in stack.ssh.keys}:
        differences.append("`ssh.keys`")
        stack = stack.model_copy(update={"ssh": stack.ssh.model_copy(update={"keys": deployment.ssh_keys})})
    return Deployed(stack, differences)
