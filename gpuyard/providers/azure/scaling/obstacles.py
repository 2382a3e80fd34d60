"""Why a pool cannot grow, as one sentence and a next step. Pure."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import field

from gpuyard import wording
from gpuyard.frozen import frozen
from gpuyard.pools.node_records import NodeFailure
from gpuyard.providers.azure.scaling.values import Complaint, Quota, SizeAvailability
from gpuyard.spec.azure import AzureStack

_MORE_QUOTA = "Ask for more under Quotas in the Azure portal, or choose another size or region."
_ELSEWHERE = "Try again later, or choose another size, zone or region."


@frozen
class Obstacle:
    message: str
    next_step: str
    evidence: list[str] = field(default_factory=list)
    may_pass: bool = False  # by itself, so a run with work to lose should wait
    is_brief: bool = False  # it is about to pass, so every run should wait


CONTENDED = Obstacle("The scale set is busy with other changes.", "Try again in a minute.", is_brief=True)


def of_sale(stack: AzureStack, pool_name: str, sale: SizeAvailability) -> Obstacle | None:
    pool, size = stack.pools[pool_name], stack.size_of(pool_name).name
    if not sale.listed:
        return Obstacle(f"Azure has no {size} in {stack.location}.", f"`gpuyard sizes {size}` lists its regions.")
    if sale.restricted:
        step = "Ask Azure's support for access, or choose another size or region."
        return Obstacle(f"This subscription may not use {size} in {stack.location}.", step)
    if pool.spot and not sale.spot:
        return _no_spot(size)
    if closed := [zone for zone in pool.zones if zone not in sale.zones]:
        step = f"Set the pool's `zones` to some of {', '.join(sale.zones)}." if sale.zones else "Remove `zones`."
        return Obstacle(f"This subscription may not use {size} in zone {closed[0]} of {stack.location}.", step)
    return None


def quotas_of(stack: AzureStack, pool_name: str, quotas: Mapping[str, Quota]) -> list[Quota]:
    """Those that the pool draws on, the tightest first. Spot has one of its own, and needs no other."""

    def key(name: str) -> str:
        return name.replace(" ", "").lower()

    family = stack.size_of(pool_name).quota_family
    wanted = ["lowprioritycores"] if stack.pools[pool_name].spot else [key(family), "cores"]
    return sorted((one for name, one in quotas.items() if key(name) in wanted), key=lambda one: one.limit - one.used)


def nodes_within(stack: AzureStack, pool_name: str, quota: Quota) -> int:
    return max(0, quota.limit - quota.used) // stack.size_of(pool_name).cpus


def of_quota(stack: AzureStack, pool_name: str, quota: Quota, nodes: int) -> Obstacle:
    size = stack.size_of(pool_name)
    needed, free = nodes * size.cpus, max(0, quota.limit - quota.used)
    asked = f"{nodes} more {size.name} would need {needed} vCPUs"
    if stack.pools[pool_name].spot and not quota.limit:
        step = "Ask for Spot vCPUs under Quotas in the Azure portal, or set `spot: false` and run `gpuyard up`."
        return Obstacle(f"This subscription has no Spot quota in {stack.location}, and {asked}.", step)
    return Obstacle(
        f"The quota `{quota.label}` in {stack.location} is {needed - free} vCPUs short: "
        f"{asked}, and {free} of {quota.limit} are free.",
        _MORE_QUOTA,
        may_pass=quota.limit >= needed,
    )


def of_complaints(stack: AzureStack, pool_name: str, complaints: Sequence[Complaint]) -> Obstacle:
    size, place, spot = stack.size_of(pool_name).name, stack.location, stack.pools[pool_name].spot
    for one in reversed(complaints):
        said = [_evidence(one)]
        if one.code.startswith("PublicIPCountLimit"):
            step = "Ask for more under Quotas in the Azure portal, or set `network: {addresses: private}`."
            return Obstacle(f"The subscription has no public IP addresses left in {place}.", step, said, True)
        if one.code == "QuotaExceeded" or (one.code == "OperationNotAllowed" and "quota" in one.message.lower()):
            return Obstacle(_quota_sentence(one.message, place), _MORE_QUOTA, said, True)
        if one.code.endswith("AllocationFailed") or one.code.startswith("Overconstrained"):
            kind = f"Spot {size}" if spot else size
            return Obstacle(f"Azure is out of {kind} in {place} for now.", _ELSEWHERE, said, True)
        if one.code == "SkuNotAvailable":
            cause = "has no Spot capacity for" if spot else "does not offer this subscription"
            return Obstacle(f"Azure {cause} {size} in {place}.", _ELSEWHERE, said, spot)
        if one.code == "SpotPriceGreaterThanProvidedMaxPrice":
            step = "Raise or remove the pool's `max_price`, and run `gpuyard up`."
            return Obstacle(f"The Spot price of {size} in {place} is above the pool's `max_price`.", step, said, True)
        if one.code == "AzureSpotIsNotSupportedForThisVMSize":
            return _no_spot(size)
    evidence = [_evidence(one) for one in complaints]
    return Obstacle(f"Azure did not add {size} nodes in {place}.", "Run `gpuyard doctor`.", evidence, True)


def of_failures(failures: Sequence[NodeFailure]) -> Obstacle:
    last = failures[-1]
    return Obstacle(
        f"{wording.count(len(failures), 'node')} failed, so no more are started. {last.node}: {last.message}",
        "Mend the cause and submit again, or run `gpuyard scale`. Either one starts the count anew.",
        last.log,
    )


def _evidence(complaint: Complaint) -> str:
    return f"{complaint.code}: {' '.join(complaint.message.split())}"[:400]


def _no_spot(size: str) -> Obstacle:
    return Obstacle(f"Azure does not sell {size} as Spot here.", "Set `spot: false` and run `gpuyard up`.")


def _quota_sentence(message: str, place: str) -> str:
    name = re.search(r"exceeding approved (.+?) quota", message)
    quota = f"The quota `{name[1]}` in {place}" if name else f"A quota in {place}"
    found = [re.search(rf"{label}: (\d+)", message) for label in ("Limit", "Usage", "Additional Required")]
    if len(numbers := [int(one[1]) for one in found if one]) < 3:
        return f"{quota} is used up."
    limit, used, needed = numbers
    return (
        f"{quota} is {used + needed - limit} vCPUs short: {needed} are needed, and {limit - used} of {limit} are free."
    )
