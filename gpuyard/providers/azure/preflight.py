"""What `doctor` checks of an Azure pool."""

import contextlib
import fnmatch
import ipaddress
import os
from collections.abc import Callable, Iterator

from gpuyard import wording
from gpuyard.errors import GpuyardError
from gpuyard.frozen import frozen
from gpuyard.providers.azure.config import PoolConfig
from gpuyard.providers.azure.failures import JOIN_THE_TEAM, Forbidden
from gpuyard.providers.azure.scaling import obstacles
from gpuyard.providers.azure.scaling.scale_set import ScaleSet
from gpuyard.providers.base import Check
from gpuyard.share import layout
from gpuyard.share.protocol import Share
from gpuyard.share.secrets import SecretStore
from gpuyard.spec.azure.network import AzureSsh
from gpuyard.spec.azure.storage import WORK_SHARE

_SETS = "Microsoft.Compute/virtualMachineScaleSets"
NEEDED_ACTIONS = (
    f"{_SETS}/write",
    f"{_SETS}/delete/action",
    f"{_SETS}/virtualMachines/read",
    f"{_SETS}/virtualMachines/retrieveBootDiagnosticsData/action",
)
_READER = "It takes Reader on the subscription. Without it, Azure says so only when the pool grows."


@frozen
class Subject:
    """What is checked. The share and the vault are opened by their own checks, which report a failure."""

    config: PoolConfig
    scale_set: ScaleSet
    share: Callable[[], Share]
    secrets: Callable[[], SecretStore]


def checks(pool: Subject) -> Iterator[Check]:
    """The rest depend on the first."""
    first = _finding("sign-in", _sign_in, pool)
    yield first
    if first.status == "ok":
        steps = {"subscription": _subscription, "roles": _roles, "share": _share, "vault": _vault}
        for name, step in (steps | {"size": _size, "quota": _quota, "address": _address}).items():
            yield _finding(name, step, pool)


def _finding(name: str, step: Callable[[Subject], Check], pool: Subject) -> Check:
    try:
        return step(pool)
    except GpuyardError as error:
        if isinstance(error, Forbidden) and name in ("size", "quota"):
            return Check(name, "warning", error.message, _READER)
        return Check(name, "failed", " ".join([error.message, *error.evidence[:1]]), error.next_step)


def _sign_in(pool: Subject) -> Check:
    claims = pool.scale_set.claims()
    who = claims.get("upn") or claims.get("unique_name") or claims.get("appid") or "an unnamed account"
    return Check("sign-in", "ok", f"as {who}" + (f", object id {claims['oid']}" if "oid" in claims else ""))


def _subscription(pool: Subject) -> Check:
    nodes = wording.count(pool.scale_set.capacity().target, "node")
    return Check(
        "subscription",
        "ok",
        f"{pool.config.names.subscription} has {pool.config.names.scale_set(pool.config.name)}, at {nodes}",
    )


def _roles(pool: Subject) -> Check:
    def matches(action: str, patterns: list[str]) -> bool:
        return any(fnmatch.fnmatchcase(action.lower(), pattern.lower()) for pattern in patterns)

    roles = pool.scale_set.permissions()
    lacking = [
        action
        for action in NEEDED_ACTIONS
        if not any(matches(action, role["actions"]) and not matches(action, role["notActions"]) for role in roles)
    ]
    if lacking:
        return Check("roles", "failed", f"you lack {', '.join(lacking)}", JOIN_THE_TEAM)
    return Check("roles", "ok", "you may list, add and delete nodes, and read their consoles")


def _share(pool: Subject) -> Check:
    probe = f"{layout.PoolPaths(pool.config.name).settings}-probe-{os.urandom(4).hex()}"
    pool.share().write({probe: b""})
    pool.share().remove([probe])
    return Check("share", "ok", f"you may write to {pool.config.share_url(WORK_SHARE)}")


def _vault(pool: Subject) -> Check:
    if not pool.config.stack.secrets.has_vault:
        return Check("vault", "ok", "the stack has none, so secrets wait on the share")
    pool.secrets().get("probe")
    return Check("vault", "ok", f"you may read {pool.config.names.vault_url}")


def _size(pool: Subject) -> Check:
    if obstacle := obstacles.of_sale(pool.config.stack, pool.config.name, pool.scale_set.sale()):
        return Check("size", "failed", obstacle.message, obstacle.next_step)
    return Check(
        "size", "ok", f"{pool.config.size.name} is on sale in {pool.config.stack.location}, which promises no capacity"
    )


def _quota(pool: Subject) -> Check:
    stack, present = pool.config.stack, len(pool.scale_set.instances())
    if not (quotas := obstacles.quotas_of(stack, pool.config.name, pool.scale_set.quotas())):
        return Check("quota", "warning", f"Azure lists no quota for {pool.config.size.name} in {stack.location}")
    within, wanted = obstacles.nodes_within(stack, pool.config.name, quotas[0]), pool.config.spec.max - present
    if within < wanted:
        obstacle = obstacles.of_quota(stack, pool.config.name, quotas[0], wanted)
        most = wording.count(pool.config.spec.max, "node")
        detail = f"it allows {present + within} of the pool's {most}. {obstacle.message}"
        return Check("quota", "warning" if present + within else "failed", detail, obstacle.next_step)
    return Check("quota", "ok", "; ".join(f"{one.label}: {one.limit - one.used} of {one.limit} free" for one in quotas))


def _address(pool: Subject) -> Check:
    return address_check(
        pool.config.stack.ssh, pool.config.stack.network.addresses, pool.scale_set.claims().get("ipaddr")
    )


def address_check(ssh: AzureSsh, addresses: str, signed_in_from: object) -> Check:
    """A person's token names the address that it was issued to, so no outside service need be asked."""
    harmless = "Runs work without SSH; `ssh` and `exec` do not."
    if ssh.allow_all:
        return Check("address", "ok", "SSH is open to every address")
    if ssh.jump or addresses == "private":
        return Check("address", "ok", f"nodes are reached {f'through {ssh.jump}' if ssh.jump else 'privately'}")
    with contextlib.suppress(ValueError):
        address = ipaddress.IPv4Address(str(signed_in_from))
        if any(address in ipaddress.IPv4Network(allowed) for allowed in ssh.allow):
            return Check("address", "ok", f"{address} is in `ssh.allow`")
        step = f"{harmless} Add it, and run `gpuyard up`."
        return Check("address", "warning", f"you signed in from {address}, which is not in `ssh.allow`", step)
    return Check("address", "warning", "your sign-in names no IPv4 address to compare with `ssh.allow`", harmless)
