"""The name of every Azure resource of a stack. They follow from the stack file, so finding one needs no Pulumi state.

These names are a stored format: a changed one would replace the resource.
"""

import hashlib
import re
from urllib.parse import urlsplit

from gpuyard.errors import Refused
from gpuyard.frozen import frozen
from gpuyard.spec.azure.stack import AzureStack
from gpuyard.spec.azure.storage import WORK_SHARE, AccountKind

# Tags. A scale set's `min` and `idle` (seconds) are there for nodes that have no agent to tell them.
PROJECT_TAG = "gpuyard-project"
STACK_TAG = "gpuyard-stack"
POOL_TAG = "gpuyard-pool"
MIN_TAG = "gpuyard-min"
MAX_TAG = "gpuyard-max"
IDLE_TAG = "gpuyard-idle"
SETTINGS_TAG = "gpuyard-settings"

_ACCOUNT_ENDINGS = {"standard": "std", "premium": "ssd", "nfs": "nfs"}


def node_name(computer_name: str, vm_id: str) -> str:
    """What a node calls itself on the share. Azure reuses host names, but never a VM's id."""
    return f"{computer_name}-{vm_id[:8]}".lower()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _slug(text: str, length: int) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:length].strip("-") or "x"


@frozen
class Names:
    project: str
    stack_name: str
    stack: AzureStack

    @property
    def subscription(self) -> str:
        if self.stack.subscription is None:
            raise Refused(
                f"The stack `{self.stack_name}` names no subscription.",
                next_step="Set gpuyard:subscription in its file. `az account show --query id` prints yours.",
            )
        return self.stack.subscription

    @property
    def _id(self) -> str:
        return _digest(f"{self.subscription}/{self.project}/{self.stack_name}")

    @property
    def prefix(self) -> str:
        """Starts the names that are unique in a subscription."""
        return f"{_slug(self.project, 12)}-{_slug(self.stack_name, 10)}-{self._id[:6]}"

    @property
    def _worldwide(self) -> str:
        return f"gy{_slug(self.stack_name, 7).replace('-', '')}{self._id[:12]}"

    @property
    def group(self) -> str:
        return self.stack.groups.compute or self.prefix

    @property
    def data_group(self) -> str:
        return self.stack.groups.data or f"{self.prefix}-data"

    def group_id(self, group: str) -> str:
        return f"/subscriptions/{self.subscription}/resourceGroups/{group}"

    def scale_set(self, pool: str) -> str:
        return f"{self.prefix}-{pool}"

    def scale_set_id(self, pool: str) -> str:
        sets = f"{self.group_id(self.group)}/providers/Microsoft.Compute/virtualMachineScaleSets"
        return f"{sets}/{self.scale_set(pool)}"

    @property
    def identity(self) -> str:
        """The one that gpuyard makes, unless the stack names another."""
        return f"{self.prefix}-nodes"

    @property
    def identity_id(self) -> str:
        identities = f"{self.group_id(self.group)}/providers/Microsoft.ManagedIdentity/userAssignedIdentities"
        return self.stack.identity or f"{identities}/{self.identity}"

    def host_prefix(self, pool: str) -> str:
        """At most 15 characters, and different for every pool: the pools share one DNS zone."""
        return f"{pool}-" if len(pool) <= 14 else f"{pool[:9]}{_digest(pool)[:5]}-"

    def account(self, kind: AccountKind) -> str:
        return f"{self._worldwide}{_ACCOUNT_ENDINGS[kind]}"

    def account_id(self, kind: AccountKind) -> str:
        return f"{self.group_id(self.data_group)}/providers/Microsoft.Storage/storageAccounts/{self.account(kind)}"

    def files_host(self, share: str = WORK_SHARE) -> str:
        return urlsplit(self.files_endpoint(share)).netloc

    def files_endpoint(self, share: str = WORK_SHARE) -> str:
        """The Files service of the account that holds a share. On Azure a share has the name it has in the stack."""
        return self.stack.endpoints.files.format(name=self.account(self.stack.shares[share].account))

    @property
    def blob_endpoint(self) -> str:
        return self.stack.endpoints.blob.format(name=self.account("standard"))

    @property
    def vault(self) -> str:
        return f"{self._worldwide}kv"

    @property
    def vault_url(self) -> str:
        return self.stack.endpoints.vault.format(name=self.vault)

    @property
    def registry(self) -> str:
        return f"{self._worldwide}cr"

    @property
    def registry_host(self) -> str | None:
        url = self.stack.endpoints.registry.format(name=self.registry)
        return urlsplit(url).netloc if self.stack.registry else None
