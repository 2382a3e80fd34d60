"""A pool on Azure, which is one scale set, and the description of a size that the catalog lacks."""

import math
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from gpuyard.spec.azure.ids import IN_A_GROUP
from gpuyard.spec.azure.sizes import VmSize, catalog, size_key, why_unusable
from gpuyard.spec.azure.storage import GIB
from gpuyard.spec.pool import MAX_NODES, BasePool
from gpuyard.spec.schema import ONE_OR_MANY, Count, Duration, FieldError, Model, Positive, Size, Text, choice, matching

MAX_SETUP_BYTES = 16 * 1024
_IMAGE = (
    rf"(?i)[\w.-]+(:[\w.-]+){{3}}|{IN_A_GROUP}/Microsoft\.Compute/(images|galleries)(/[\w.-]+)+"
    r"|/(Shared|Community)Galleries(/[\w.-]+)+"
)
_GRID_DRIVER = r"latest|image|\d+(\.\d+)+|https://[!-~]+"


def _usable_size(typed: str) -> str:
    size = catalog().get(size_key(typed))
    if size and (reason := why_unusable(size)):
        raise ValueError(reason)
    return size.name if size else typed.strip()


def _script(typed: str) -> str:
    if len(typed.encode()) > MAX_SETUP_BYTES:
        raise ValueError("is over the limit of 16 KiB. Put the rest on a share, and call it from here.")
    return typed.replace("\r\n", "\n")


class AzurePool(BasePool):
    size: Annotated[str, AfterValidator(_usable_size)]
    """The VM size, as `gpuyard sizes` lists it, in any letter case. It decides the image, the driver and InfiniBand."""
    min: Annotated[int, Field(ge=0, le=MAX_NODES)] = 0
    """Nodes that stay, and are billed, while idle. With an equal `max`, the pool has a fixed size."""
    max: Annotated[int, Field(ge=1, le=MAX_NODES)] = 1
    """The most nodes that the pool grows to."""
    idle: Duration = 600
    """How long a node above `min` waits for work before it deletes itself."""
    hold: Duration = 900
    """How long an idle node stays while a run waits in the queue, as for the other nodes that the run needs."""
    grows_itself: bool = False
    """Let nodes add nodes, up to `max`, for queued runs and in place of evicted nodes. This gives them the right to
    change the scale set."""
    spot: bool = False
    """Use Spot VMs. Evicted nodes are deleted."""
    spot_restore: bool = False
    """For Spot, have Azure try for an hour to restore evicted nodes. Azure refuses this to some subscriptions."""
    max_price: Positive | None = None
    """For Spot, the USD an hour above which a node is evicted. Default: the regular price."""
    price: Positive | None = None
    """What one VM costs you, in USD an hour, for estimates. Default: the catalog's price."""
    zones: Annotated[
        list[Annotated[str, matching(r"[1-9]", "a zone is a number, as in [1, 2]")]],
        BeforeValidator(lambda value: [value] if isinstance(value, int) else value),
        ONE_OR_MANY,
        AfterValidator(lambda zones: sorted(set(zones))),
    ] = Field(default_factory=list)
    """Availability zones, like `[1, 2]`. A size with InfiniBand allows only one. Default: anywhere in the region."""
    disk: Size = 256 * GIB
    """The size of the OS disk, from 64GiB to 1023GiB."""
    disk_type: Annotated[Literal["premium", "standard"], choice("premium", "standard")] = "premium"
    """The kind of SSD for the OS disk. `standard` is cheaper."""
    image: (
        Annotated[str, matching(_IMAGE, "give publisher:offer:sku:version, or the id of a VM or gallery image")] | None
    ) = None
    """The VM's image, not the job's container image: `publisher:offer:sku:version` with no purchase plan, or the id
    of a VM or gallery image. It must be based on Ubuntu 22.04 or 24.04. Default: chosen by `size`."""
    trusted_launch: bool = False
    """For an `image` that demands Trusted Launch, as a new gallery image does by default. Secure Boot and the vTPM
    stay off, as the GPU drivers need."""
    grid_driver: Annotated[
        str, matching(_GRID_DRIVER, "give latest, image, a version, or the https address of an installer")
    ] = "latest"
    """The driver for sizes that need GRID: `latest`, a version, the https address of a .run installer, or `image` if
    your image has the driver."""
    setup: Annotated[Text, AfterValidator(_script)] | None = None
    """A bash script of up to 16 KiB that runs once as root on each new node, after the mounts and Docker.
    `$GPUYARD_USER` names the jobs' user. It is part of the boot data, so keep secrets out of it."""
    boot_timeout: Duration = 1800
    """A node that is not ready after this long deletes itself."""

    @property
    def disk_gib(self) -> int:
        return math.ceil(self.disk / GIB)

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if self.min > self.max:
            raise FieldError(("min",), f"is {self.min}, which is above `max`, {self.max}.")
        if self.max_price is not None and not self.spot:
            raise FieldError(("max_price",), "is only for Spot. Set `spot: true`, or remove it.")
        if self.spot_restore and not self.spot:
            raise FieldError(("spot_restore",), "is only for Spot. Set `spot: true`, or remove it.")
        if self.max_price is not None and round(self.max_price, 5) != self.max_price:
            raise FieldError(("max_price",), "may have at most 5 decimals.")
        if not 64 <= self.disk_gib <= 1023:
            raise FieldError(("disk",), "must be from 64GiB, which the node image needs, to 1023GiB.")
        if self.boot_timeout < 300:
            raise FieldError(("boot_timeout",), "must be at least 5m, or nodes would delete themselves as they boot.")
        return self


class SizeDescription(Model):
    cpus: Annotated[int, Field(ge=1)]
    """Virtual CPUs."""
    memory: Size
    """Memory."""
    gpus: Count = 0
    """NVIDIA GPUs, as nvidia-smi counts them."""
    gpu_model: Text = ""
    """The GPUs' model."""
    gpu_memory: Size = 0
    """The memory of each GPU."""
    driver: Annotated[Literal["cuda", "grid"], choice("cuda", "grid")] = "cuda"
    """The kind of driver that the GPUs need."""
    infiniband: bool = False
    """Whether it has InfiniBand."""
    accelerated_networking: bool = False
    """Whether it supports accelerated networking."""
    arch: Annotated[Literal["x64", "arm64"], choice("x64", "arm64")] = "x64"
    """The CPU's architecture. A pool on arm64 needs its own `image`."""
    quota_family: Text = ""
    """The name of its quota, as `az vm list-skus` gives it."""

    def named(self, name: str) -> VmSize:
        return VmSize(
            name=name,
            cpus=self.cpus,
            memory_gib=self.memory / GIB,
            gpu_share=self.gpus,
            gpu_model=self.gpu_model,
            gpu_memory_gb=self.gpu_memory / GIB,
            driver=self.driver if self.gpus else "none",
            infiniband=self.infiniband,
            accelerated_networking=self.accelerated_networking,
            arch=self.arch,
            quota_family=self.quota_family,
        )
