"""The whole stack of provider `azure`, and the rules between its parts."""

import difflib
from ipaddress import IPv4Network
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from gpuyard.spec.azure.endpoints import EndpointsSpec, Service
from gpuyard.spec.azure.ids import GroupName, Guid, resource_id, subscription_of
from gpuyard.spec.azure.network import AzureSsh, NetworkSpec
from gpuyard.spec.azure.pool import AzurePool, SizeDescription
from gpuyard.spec.azure.secrets import SecretsSpec
from gpuyard.spec.azure.sizes import VmSize, catalog, region_name, size_key
from gpuyard.spec.azure.storage import WORK_SHARE, AccountKind, BlobContainer, MountName, ShareSpec, Storage
from gpuyard.spec.pool import BaseStack
from gpuyard.spec.schema import FieldError, Label, Model, Text, choice, matching

_INFINIBAND_RANGE = IPv4Network("172.16.0.0/16")
_ADDRESSES_AZURE_KEEPS = 5
_MAX_TAGS = 44  # Azure allows 50. gpuyard needs six, and adds a seventh if there is room

TagName = Annotated[
    str,
    matching(r"[^<>%&\\?/\x00-\x1f]{1,128}", "use up to 128 characters, and none of < > % & \\ ? /"),
    matching(r"(?i)(?!gpuyard-).*", "names that start with gpuyard- are gpuyard's own"),
]
TagValue = Annotated[Text, matching(r".{0,256}", "use one line of up to 256 characters")]
SizeName = Annotated[str, matching(r"(?i)standard_[a-z0-9_-]+", "give Azure's name, which starts with Standard_")]


class Groups(Model):
    compute: GroupName | None = None
    """An existing resource group for the pools and the network. The roles cover the whole group, so keep other scale
    sets out of it. Default: a new one."""
    data: GroupName | None = None
    """An existing resource group for the storage, the vault and the registry. Default: a new one."""


class Team(Model):
    users: list[Guid] = Field(default_factory=list)
    """Object ids of people. `az ad signed-in-user show --query id` prints yours."""
    groups: list[Guid] = Field(default_factory=list)
    """Object ids of Entra groups."""
    service_principals: list[Guid] = Field(default_factory=list)
    """Object ids, not client ids, of pipelines and other programs."""

    @property
    def principals(self) -> dict[str, str]:
        """Each object id, with its type as Azure spells it."""
        by_type = {"User": self.users, "Group": self.groups, "ServicePrincipal": self.service_principals}
        return {principal: kind for kind, principals in by_type.items() for principal in principals}


class AzureStack(BaseStack):
    provider: Literal["azure"] = "azure"
    subscription: Guid | None = None
    """The subscription's id. Needed to touch Azure, not to validate or dry-run."""
    location: Annotated[
        str,
        BeforeValidator(lambda value: region_name(value) if isinstance(value, str) else value),
        matching(r"[a-z][a-z0-9]+", "give a region like eastus"),
    ]
    """The region."""
    tags: dict[TagName, TagValue] = Field(default_factory=dict)
    """Tags for every resource that takes them."""
    groups: Groups = Field(default_factory=Groups)
    """Resource groups that exist already. gpuyard never deletes those."""
    network: NetworkSpec = Field(default_factory=NetworkSpec)
    """The nodes' network."""
    ssh: AzureSsh = Field(default_factory=AzureSsh)
    """Who may sign in to nodes, and from where."""
    shares: Annotated[dict[MountName, ShareSpec], AfterValidator(lambda shares: {WORK_SHARE: ShareSpec()} | shares)] = (
        Field(default_factory=lambda: {WORK_SHARE: ShareSpec()})
    )
    """File shares, mounted on every node. `work` holds the runs, always exists, and is SMB. Others hold your data."""
    containers: dict[MountName, BlobContainer] = Field(default_factory=dict)
    """Blob containers, mounted on every node with blobfuse2."""
    storage: Storage = Field(default_factory=Storage)
    """Settings of the storage accounts."""
    secrets: SecretsSpec = Field(default_factory=SecretsSpec)
    """Where a run's secrets are kept until it ends."""
    registry: Annotated[Literal["basic", "standard", "premium"], choice("basic", "standard", "premium")] | None = None
    """The tier of a container registry for your images. Nodes pull from it with no password. Default: no registry."""
    identity: Annotated[str, resource_id("Microsoft.ManagedIdentity/userAssignedIdentities/NAME")] | None = None
    """The id of an existing user-assigned identity for the nodes. You assign its roles. Default: a new one, with its
    roles."""
    team: Team = Field(default_factory=Team)
    """Who gets the roles to submit and follow runs. Name yourself too: even an Owner cannot read a share."""
    sizes: dict[SizeName, SizeDescription] = Field(default_factory=dict)
    """Sizes that the catalog lacks, or has wrong."""
    endpoints: EndpointsSpec = Field(default_factory=EndpointsSpec)
    """The addresses of Azure's services, outside its public cloud. `{name}` stands for the resource's name."""
    pools: Annotated[dict[Label, AzurePool], Field(min_length=1)]
    """The pools, by name. Each is one Uniform scale set."""

    is_paid: ClassVar[bool] = True

    @property
    def file_shares(self) -> list[str]:
        return list(self.shares)

    @property
    def declared_mounts(self) -> list[str]:
        return [*self.shares, *self.containers]

    def known_sizes(self) -> dict[str, VmSize]:
        return {**catalog(), **{size_key(name): size.named(name) for name, size in self.sizes.items()}}

    def size_of(self, pool: str) -> VmSize:
        return self.known_sizes()[size_key(self.pools[pool].size)]

    @property
    def accounts(self) -> list[AccountKind]:
        """The storage accounts that the shares and containers need."""
        kinds: set[AccountKind] = {share.account for share in self.shares.values()}
        if self.containers:
            kinds.add("standard")
        return sorted(kinds)

    @property
    def private_endpoints(self) -> dict[str, Service]:
        """What gets one, with its service: each account by its kind, and `blob`, `vault` and `registry`."""
        if not self.network.private_endpoints:
            return {}
        found: dict[str, Service] = {share.account: "files" for share in self.shares.values()}
        others: dict[Service, object] = {
            "blob": self.containers,
            "vault": self.secrets.has_vault,
            "registry": self.registry,
        }
        return found | {service: service for service, is_there in others.items() if is_there}

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        for name in self.pools:
            self._check_pool(name)
        self._check_room()
        self._check_data()
        self._check_existing()
        self._check_private_endpoints()
        if len(self.tags) > _MAX_TAGS or len({name.lower() for name in self.tags}) < len(self.tags):
            raise FieldError(("tags",), f"may have up to {_MAX_TAGS} names, which must differ in more than case.")
        return self

    def _check_pool(self, name: str) -> None:
        pool, known = self.pools[name], self.known_sizes()
        if size_key(pool.size) not in known:
            usable = [key for key, size in known.items() if size.status == "current"]
            near = difflib.get_close_matches(size_key(pool.size), usable, n=1)
            guess = f"Did you mean `{known[near[0]].name}`? " if near else ""
            advice = "`gpuyard sizes` lists the catalog; describe any other size under `sizes`."
            raise FieldError(("pools", name, "size"), f"unknown size `{pool.size}`. {guess}{advice}")
        size = self.size_of(name)
        if size.arch != "x64" and pool.image is None:
            raise FieldError(("pools", name, "image"), f"is required: no default image runs on {size.arch}.")
        if size.driver != "grid" and pool.grid_driver != "latest":
            raise FieldError(("pools", name, "grid_driver"), f"has no effect: {size.name} does not use GRID.")
        if size.infiniband and len(pool.zones) > 1:
            raise FieldError(("pools", name, "zones"), "may name only one zone: InfiniBand does not cross zones.")
        if size.infiniband and IPv4Network(self.network.range).overlaps(_INFINIBAND_RANGE):
            raise FieldError(("network", "range"), f"overlaps {_INFINIBAND_RANGE}, which InfiniBand uses.")

    def _check_room(self) -> None:
        nodes = sum(pool.max for pool in self.pools.values())
        endpoints = self.private_endpoints
        taken = _ADDRESSES_AZURE_KEEPS + len(endpoints) + ("registry" in endpoints)  # a registry's takes two
        resources = {"range": max(IPv4Network(self.network.range).num_addresses - taken, 0)}
        if self.network.addresses == "prefix":
            resources["prefix_length"] = 2 ** (32 - self.network.prefix_length)
        for field, addresses in resources.items():
            if nodes > addresses:
                raise FieldError(("network", field), f"has room for {addresses} nodes; the pools may grow to {nodes}.")

    def _check_data(self) -> None:
        if self.shares[WORK_SHARE].protocol != "smb":
            reason = "must be smb: clients read this share from anywhere, and NFS admits only the nodes."
            raise FieldError(("shares", WORK_SHARE, "protocol"), reason)
        for name in self.containers:
            if name in self.shares:
                raise FieldError(("containers", name), "is also the name of a share. Rename one.")
        if self.groups.data and self.groups.data.lower() == (self.groups.compute or "").lower():
            raise FieldError(("groups", "data"), "must differ from `compute`: deleting a group deletes all in it.")

    def _check_existing(self) -> None:
        for path, existing in {("network", "subnet"): self.network.subnet, ("identity",): self.identity}.items():
            if existing and self.subscription and subscription_of(existing) != self.subscription:
                raise FieldError(path, f"is not in the stack's subscription, {self.subscription}.")

    def _check_private_endpoints(self) -> None:
        if "registry" in self.private_endpoints and self.registry != "premium":
            raise FieldError(("registry",), "must be premium: Azure gives no other tier a private endpoint.")
        for service in self.private_endpoints.values():
            if not getattr(self.endpoints, service).startswith("https://{name}."):
                raise FieldError(("endpoints", service), "must start with https://{name}. to have a private endpoint.")
