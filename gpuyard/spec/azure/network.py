"""How an Azure stack's nodes are connected and reached."""

from ipaddress import IPv4Network, ip_network
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from gpuyard.spec.azure.ids import A_GROUP, resource_id
from gpuyard.spec.schema import ONE_OR_MANY, FieldError, Model, choice, matching
from gpuyard.spec.ssh import HostText, SshAccess

WIDEST_RANGE = 8
_RESERVED_USERS = (
    "a|actuser|adm|admin[12]?|administrator|aspnet|backup|console|david|guest|john|owner|root|server|sql|support"
    "|support_388945a0|sys|test[123]?|user[1-5]?"
)


def _range(typed: str) -> str:
    try:
        network = ip_network("0.0.0.0/0" if typed.strip() == "*" else typed.strip(), strict=False)
    except ValueError:
        raise ValueError(f"`{typed}` is not an address or a range like 203.0.113.0/24.") from None
    if not isinstance(network, IPv4Network):
        raise ValueError(f"`{typed}` is IPv6, and nodes have only IPv4 addresses.")
    address = typed.strip().partition("/")[0]
    if address not in ("*", str(network.network_address)):
        raise ValueError(f"`{typed}` is ambiguous. Write `{address}` for one address, or `{network}` for the range.")
    return str(network)


def _allowed_range(typed: str) -> str:
    if IPv4Network(typed).prefixlen < WIDEST_RANGE:
        raise ValueError(
            f"`{typed}` opens SSH to much or all of the internet. If you mean that, set `allow_all: true` instead."
        )
    return typed


def _public_key(typed: str) -> str:
    words = typed.split()
    if "PRIVATE KEY" in typed:
        raise ValueError("is a private key. Remove it from this file, and give the text of its .pub file.")
    if len(typed.strip().splitlines()) > 1:
        raise ValueError("has several lines. Give each key as one item of the list.")
    if len(words) < 2 or words[0] not in ("ssh-ed25519", "ssh-rsa"):
        raise ValueError("must be the text of a .pub file that starts with ssh-ed25519 or ssh-rsa, as Azure asks.")
    return " ".join(words)


Range = Annotated[str, AfterValidator(_range)]


class AzureSsh(SshAccess):
    keys: Annotated[list[Annotated[str, AfterValidator(_public_key)]], ONE_OR_MANY] = Field(default_factory=list)
    """The public keys that may sign in to nodes, Ed25519 or RSA. There are no passwords, so `up` needs at least one."""
    allow: Annotated[list[Annotated[Range, AfterValidator(_allowed_range)]], ONE_OR_MANY] = Field(default_factory=list)
    """The IPv4 addresses and ranges that may reach SSH, none wider than /8. With a jump host, give its private
    address. Default: nobody."""
    allow_all: bool = False
    """Open SSH to every address."""
    user: Annotated[
        str,
        matching(r"[a-z][a-z0-9_-]{0,31}", "use up to 32 lower-case letters, digits, `_` and `-`"),
        matching(rf"(?!({_RESERVED_USERS})$).*", "Azure reserves that user name"),
    ] = "gpuyard"
    """The user on the nodes, who also runs the jobs."""
    jump: HostText | None = None
    """A host of yours to connect through: [user@]name[:port], or an alias in your SSH config."""


class NetworkSpec(Model):
    subnet: Annotated[str, resource_id("Microsoft.Network/virtualNetworks/NAME/subnets/NAME")] | None = None
    """The id of an existing subnet, which gpuyard does not change. Default: a new network."""
    range: Range = "10.42.0.0/20"
    """The addresses of a new network."""
    addresses: Annotated[Literal["public", "prefix", "private"], choice("public", "prefix", "private")] = "public"
    """`public` gives each node a public IP. `prefix` takes those from one reserved block. `private` gives none."""
    prefix_length: Annotated[int, Field(ge=21, le=31)] = 28
    """The size of the block for `prefix`. 28 gives 16 addresses, the most that Azure grants without a request."""
    private_endpoints: bool | None = None
    """Close the storage, the vault and the registry to all but the nodes' network and those joined to it."""
    dns_zones: Annotated[
        str,
        matching(rf"(?i)own|policy|{A_GROUP}", "give `own`, `policy`, or /subscriptions/ID/resourceGroups/NAME"),
        AfterValidator(lambda typed: typed if typed.startswith("/") else typed.lower()),
    ] = "own"
    """Where the private endpoints' DNS records go: `own` for new zones, a resource group's id for its zones, or
    `policy` if a policy adds the records."""

    @model_validator(mode="after")
    def _settings_apply(self) -> Self:
        if self.subnet and self.range != NetworkSpec.model_fields["range"].default:
            raise FieldError(("range",), "has no effect on an existing `subnet`. Keep one of the two.")
        if not IPv4Network(self.range).is_private:
            raise FieldError(("range",), f"`{self.range}` is not a private range, such as one within 10.0.0.0/8.")
        if self.dns_zones != "own" and not self.private_endpoints:
            raise FieldError(("dns_zones",), "has no effect without `private_endpoints: true`.")
        return self

    @property
    def has_nat_gateway(self) -> bool:
        """A node's own public IP is its way out, and an existing subnet brings its own."""
        return self.addresses == "private" and self.subnet is None
