"""What Azure says of a pool, as plain values."""

import re
from dataclasses import field

from gpuyard.frozen import frozen
from gpuyard.pools.node_records import Boot
from gpuyard.share.records import unseal


@frozen
class Complaint:
    """One of Azure's errors. They nest, and the cause is the innermost."""

    code: str
    message: str


@frozen
class Instance:
    id: str  # Azure reuses it
    vm_id: str
    node: str
    provisioning: str  # creating, updating, succeeded, failed or deleting
    power: str  # starting, running, stopping, stopped, deallocating or deallocated; empty before it is allocated
    complaint: Complaint | None = None
    created: float = 0


@frozen
class Capacity:
    target: int
    etag: str | None
    is_changing: bool


@frozen
class Deployment:
    """What a scale set tells of the stack file from which it was deployed."""

    size: str | None
    tags: dict[str, str]
    ssh_keys: list[str] | None


@frozen
class Quota:
    label: str
    used: int
    limit: int


@frozen
class SizeAvailability:
    """Whether the subscription may have a size in a region."""

    listed: bool
    restricted: bool = False
    spot: bool = True
    zones: list[str] = field(default_factory=list)


@frozen
class Console:
    """A node's serial console, which Azure serves only to those who may see the node."""

    host_keys: list[str]
    boot: Boot | None
    log: list[str]

    @classmethod
    def parse(cls, text: str) -> "Console":
        block = re.search(r"-----BEGIN SSH HOST KEY KEYS-----(.*?)-----END SSH HOST KEY KEYS-----", text, re.DOTALL)
        keys = re.findall(r"\b(?:ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp\d+) [A-Za-z0-9+/=]+", block[1] if block else "")
        records = [unseal(Boot, line.encode()) for line in re.findall(r"^gpuyard-boot: (.*)$", text, re.MULTILINE)]
        log = re.findall(r"^gpuyard-boot-log: ([^\r\n]*)", text, re.MULTILINE)
        return cls(keys, next(filter(None, reversed(records)), None), log)
