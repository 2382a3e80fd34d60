"""An Azure stack's file shares and blob containers."""

import math
from typing import Annotated, Literal, Self

from pydantic import model_validator

from gpuyard.spec.schema import Duration, FieldError, Model, Size, choice, matching

WORK_SHARE = "work"
GIB = 2**30

# Each kind needs a storage account of its own.
AccountKind = Literal["standard", "premium", "nfs"]
MountName = Annotated[
    str,
    matching(r"(?=.{3,63}$)[a-z0-9]+(-[a-z0-9]+)*", "use 3 to 63 lower-case letters, digits and single inner hyphens"),
]


class ShareSpec(Model):
    size: Size = 100 * GIB
    """The most that the share can hold. A standard share is billed by use, and a premium share for this whole size."""
    tier: Annotated[Literal["standard", "premium"], choice("standard", "premium")] | None = None
    """`standard` is on hard disks, and `premium` on SSDs. Default: standard, but NFS must be premium."""
    protocol: Annotated[Literal["smb", "nfs"], choice("smb", "nfs")] = "smb"
    """NFS has POSIX permissions and links, but only nodes can reach it."""

    @property
    def gib(self) -> int:
        return math.ceil(self.size / GIB)

    @property
    def account(self) -> AccountKind:
        return "nfs" if self.protocol == "nfs" else self.tier or "standard"

    @model_validator(mode="after")
    def _azure_offers_it(self) -> Self:
        if self.protocol == "nfs" and self.tier == "standard":
            raise FieldError(("tier",), "must be premium: Azure serves NFS from no other tier.")
        least = 1 if self.account == "standard" else 100
        if not least <= self.gib <= 102_400:
            raise FieldError(("size",), f"must be from {least}GiB to 100TiB on this tier.")
        return self


class BlobContainer(Model):
    read_only: bool = False
    """Mount it so that nodes cannot change it."""


class Storage(Model):
    redundancy: Annotated[Literal["lrs", "zrs"], choice("lrs", "zrs")] = "lrs"
    """Copies in one data centre, or in three zones. Choose before the first `up`."""
    soft_delete: Duration = 14 * 86400
    """How long Azure can restore a deleted share, container or blob. It cannot restore single files of a share."""
    nfs_tls: bool = False
    """Mount NFS shares through Microsoft's `aznfs` TLS tunnel, and have their account refuse plain mounts. Change it
    only while no node is up."""

    @property
    def soft_delete_days(self) -> int:
        return math.ceil(self.soft_delete / 86400)

    @model_validator(mode="after")
    def _azure_offers_it(self) -> Self:
        if not 86400 <= self.soft_delete <= 365 * 86400:
            raise FieldError(("soft_delete",), "must be from 1d to 365d.")
        return self
