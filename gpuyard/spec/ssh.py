"""The stack of provider `ssh`: hosts that you already have."""

import re
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from gpuyard.frozen import frozen
from gpuyard.spec.pool import MAX_NODES, BaseStack, OwnPool
from gpuyard.spec.schema import ONE_OR_MANY, FieldError, Label, Model, Text, matching

_HOST = re.compile(r"(?:(?P<user>\w[\w.@\\-]*)@)?(?:(?P<name>\w[\w.-]*)|\[(?P<v6>[0-9a-fA-F:.]+)\])(?::(?P<port>\d+))?")


@frozen
class Host:
    name: str
    user: str | None = None
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Host":
        parts = _HOST.fullmatch(text.strip())
        if not parts or not 0 < int(parts["port"] or 22) < 65536:
            raise ValueError(f"`{text}` is not a host. Write [user@]name[:port], or an alias from your SSH config.")
        return cls(parts["name"] or parts["v6"], parts["user"], int(parts["port"]) if parts["port"] else None)

    @property
    def node(self) -> str:
        """The node's name, which is also a file name on the share."""
        name = re.sub(r"[^a-z0-9._-]", "-", self.name.lower())
        return name if self.port in (None, 22) else f"{name}-{self.port}"


def _host(text: str) -> str:
    Host.parse(text)
    return text


HostText = Annotated[str, AfterValidator(_host)]  # as typed, and known to parse
InterfaceName = Annotated[str, matching(r"[\w.:-]{1,15}", "give an interface's name, like `ib0`")]
NodePath = Annotated[Text, matching(r"(/|~/).*", "give a path on the hosts that starts with / or ~/")]
PythonName = Annotated[
    Text, matching(r"(/|~/).+|\w[\w.+-]*", "give a program's name, or a path that starts with / or ~/")
]
SshClient = Literal["auto", "fabric", "openssh"]


class SshAccess(Model):
    identity: Text | None = None
    """A private key to try first. Your SSH config, agent and default keys are used too."""
    known_hosts: Text | None = None
    """The file of trusted host keys. Default: the ones that your SSH config names, else ~/.ssh/known_hosts."""
    client: SshClient = "auto"
    """What connects: Fabric, or the system's `ssh`. With `auto` it is Fabric, unless only `ssh` can do it."""


class SshPool(OwnPool):
    hosts: Annotated[list[HostText], ONE_OR_MANY, Field(min_length=1)]
    """Each is [user@]name[:port], or an alias in your SSH config."""
    share: NodePath | None = None
    """The folder that holds the runs. Several hosts must all mount it. Default: ~/.local/share/gpuyard/share."""
    scratch: NodePath | None = None
    """A folder on each host's own disk, for working folders and cached inputs. Default: under /var/tmp."""
    interface: InterfaceName | None = None
    """The network interface on which workers reach each other. Default: the one on which SSH arrives."""
    python: PythonName | None = None
    """The Python that runs the agent, by name or path. Default: `python3`, or else the newest `python3.N`."""

    @model_validator(mode="after")
    def _hosts_can_work_together(self) -> Self:
        nodes = [Host.parse(host).node for host in self.hosts]
        if len(nodes) > MAX_NODES:
            raise FieldError(("hosts",), f"has {len(nodes)} hosts; the limit is {MAX_NODES}.")
        for index, node in enumerate(nodes):
            if node in nodes[:index]:
                raise FieldError(("hosts", index), f"`{self.hosts[index]}` is listed twice.")
        if len(nodes) > 1 and self.share is None:
            raise FieldError(("share",), "is required with several hosts: name a folder that all of them mount.")
        return self


class SshStack(BaseStack):
    provider: Literal["ssh"] = "ssh"
    ssh: SshAccess = Field(default_factory=SshAccess)
    """How to sign in to the hosts."""
    pools: Annotated[dict[Label, SshPool], Field(min_length=1)]
    """The pools, by name."""

    knows_its_nodes: ClassVar[bool] = False
