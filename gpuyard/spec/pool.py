"""What the stacks and pools of every provider have in common."""

from typing import Annotated, ClassVar, Literal

from gpuyard.spec.schema import FILE_VERSION, Model, Version, choice

MAX_NODES = 64


class BasePool(Model):
    runtime: Annotated[Literal["docker", "host"], choice("docker", "host")] = "docker"
    """Where workers run. On a `host` pool a job's image is not used."""


class OwnPool(BasePool):
    """A pool of the user's own machines, on which other people may work too."""

    share_gpus: bool = False
    """When no GPU is free, use one on which other people have processes. Two runs still never share a GPU."""


class BaseStack(Model):
    version: Version = FILE_VERSION
    """The version of this file's format."""

    is_paid: ClassVar[bool] = False
    knows_its_nodes: ClassVar[bool] = True  # what they have is known without reaching them

    @property
    def file_shares(self) -> list[str]:
        """Those that `data` can read and write."""
        return ["work"]

    @property
    def declared_mounts(self) -> list[str]:
        """The shares and containers that the file declares."""
        return []
