"""What an operation does to each resource, gathered from the engine's events."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from gpuyard.frozen import frozen
from gpuyard.spec.azure.names import POOL_TAG

if TYPE_CHECKING:
    from pulumi.automation import EngineEvent, StepEventMetadata

Action = Literal["create", "update", "replace", "delete"]
State = Literal["planned", "started", "done", "failed"]

# A replacement is three steps, and is done with the last.
_ACTIONS: dict[str, Action] = {
    "create": "create",
    "update": "update",
    "delete": "delete",
    "delete-replaced": "replace",
    "replace": "replace",
    "create-replacement": "replace",
}
# Pulumi's type: our word for it, and the input that names the resource.
_KINDS = {
    "ApplicationSecurityGroup": ("node group", "applicationSecurityGroupName"),
    "BlobContainer": ("container", "containerName"),
    "BlobServiceProperties": ("blob soft delete", ""),
    "FileServiceProperties": ("share soft delete", ""),
    "FileShare": ("share", "shareName"),
    "NatGateway": ("NAT gateway", "natGatewayName"),
    "NetworkSecurityGroup": ("firewall", "networkSecurityGroupName"),
    "PrivateDnsZoneGroup": ("DNS records", "privateEndpointName"),
    "PrivateEndpoint": ("private endpoint", "privateEndpointName"),
    "PrivateZone": ("DNS zone", "privateZoneName"),
    "PublicIPAddress": ("public IP", "publicIpAddressName"),
    "PublicIPPrefix": ("IP prefix", "publicIpPrefixName"),
    "Registry": ("registry", "registryName"),
    "ResourceGroup": ("resource group", "resourceGroupName"),
    "RoleAssignment": ("role assignment", ""),
    "RoleDefinition": ("role", "roleName"),
    "StorageAccount": ("storage account", "accountName"),
    "Subnet": ("subnet", "subnetName"),
    "UserAssignedIdentity": ("identity", "resourceName"),
    "Vault": ("vault", "vaultName"),
    "VirtualMachineScaleSet": ("pool", "vmScaleSetName"),
    "VirtualNetwork": ("network", "virtualNetworkName"),
    "VirtualNetworkLink": ("DNS link", "privateZoneName"),
}
# The same for the provider's generic resource, by Azure's type.
_GENERIC_KINDS = {"vaults": ("vault", "resourceName")}


@frozen
class Change:
    urn: str
    action: Action
    kind: str
    name: str
    state: State = "planned"
    fields: tuple[str, ...] = ()  # what differs; for a replacement, what forces it
    protected: bool = False
    account: str | None = None  # the storage account that it is, or is in
    scope: str | None = None  # where a role is defined
    ours: bool = True  # false for what a user's own program declares beside the stack

    @property
    def removes(self) -> bool:
        return self.action in ("replace", "delete")


@frozen
class Failure:
    message: str
    urn: str = ""
    change: Change | None = None  # none if it failed outside a change, as in a refresh

    def __str__(self) -> str:
        return f"{self.change.kind} {self.change.name}: {self.message}" if self.change else self.message


class Events:
    """Called with each of the engine's events. Tells `listener` whenever a change starts, ends or fails."""

    def __init__(self, listener: Callable[[Change], None] | None = None) -> None:
        self._listener = listener
        self._changes: dict[str, Change] = {}
        self.failures: list[Failure] = []

    @property
    def changes(self) -> list[Change]:
        return sorted(self._changes.values(), key=lambda change: (change.action, change.kind, change.name))

    def __call__(self, event: "EngineEvent") -> None:
        if event.resource_pre_event:
            self._note(event.resource_pre_event.metadata, "started")
        elif event.res_outputs_event:
            step = event.res_outputs_event.metadata
            if step.op.value not in ("delete-replaced", "replace"):
                self._note(step, "done")
        elif event.res_op_failed_event:
            self._note(event.res_op_failed_event.metadata, "failed")
        elif event.diagnostic_event and event.diagnostic_event.severity == "error":
            urn = event.diagnostic_event.urn or ""
            self.failures.append(Failure(event.diagnostic_event.message, urn, self._changes.get(urn)))

    def _note(self, step: "StepEventMetadata", state: State) -> None:
        # Components and providers exist only in Pulumi's state.
        resource = step.new or step.old
        if step.op.value not in _ACTIONS or not resource or not resource.custom or step.type.startswith("pulumi:"):
            return
        before = self._changes.get(step.urn)
        if before and before.state in ("done", "failed"):
            return
        change = before or _describe(step)
        fields = change.fields or _fields(step)
        change = replace(change, fields=fields, state=state if self._listener else "planned")
        self._changes[step.urn] = change
        if self._listener and (before is None or before.state != state):
            self._listener(change)


def _fields(step: "StepEventMetadata") -> tuple[str, ...]:
    details = step.detailed_diff or {}
    forcing = [path for path, diff in details.items() if "replace" in diff.diff_kind.value]
    return tuple(sorted(forcing or step.keys or details or step.diffs or ()))


def _describe(step: "StepEventMetadata") -> Change:
    action, resource = _ACTIONS[step.op.value], step.old or step.new
    inputs = (resource.inputs if resource else None) or {}
    known = _KINDS.get(step.type.rpartition(":")[2]) or _GENERIC_KINDS.get(inputs.get("resourceType", ""))
    kind, name_input = known or (step.type, "")
    name = (inputs.get("tags") or {}).get(POOL_TAG) if kind == "pool" else inputs.get(name_input)
    own_name = step.urn.rpartition("::")[2].removeprefix("gpuyard-").removeprefix("access-").removeprefix("data-")
    return Change(
        step.urn,
        action,
        kind,
        name if isinstance(name, str) else own_name,
        protected=bool(step.old and step.old.protect),
        account=inputs.get("accountName"),
        scope=inputs.get("scope"),
        ours="gpuyard:azure:" in step.urn,
    )
