"""The address and interface on which a node's peers reach it."""

import fcntl
import socket
import struct
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

_SIOCGIFADDR = 0x8915
_LINK_SCOPE = "20"
_PASSING = 0x69  # the flags of an IPv6 address that is temporary, a duplicate, deprecated or not yet confirmed
_VIRTUAL = ("lo", "docker", "veth", "br-", "virbr", "cni")


def find(address: str, interface: str | None) -> tuple[str, str]:
    if sys.platform != "linux":
        return address or "127.0.0.1", "lo0"
    return choose(_addresses(), _default_route(), address, interface)


def choose(
    addresses: Mapping[str, Sequence[str]], routed: str | None, address: str, interface: str | None
) -> tuple[str, str]:
    """`addresses` has each interface's addresses, the best first. `routed` is the interface of the default route."""
    if interface:
        if interface not in addresses:
            raise OSError(f"the node has no interface {interface} with an address; it has {', '.join(addresses)}")
        return addresses[interface][0], interface
    link = address.partition("%")[2]
    if link in addresses:  # a link-local address names an interface of this node, so it is of no use to others
        return addresses[link][0], link
    if address:
        owner = next((name for name, own in addresses.items() if address in own), link)
        return address, "lo" if address.startswith("127.") else owner
    real = [name for name in addresses if not name.startswith(_VIRTUAL)]
    name = routed if routed and routed in addresses else next(iter(real), "lo")
    return addresses.get(name, ["127.0.0.1"])[0], name


def _addresses() -> dict[str, list[str]]:
    """IPv4 comes first, among the interfaces and within each."""
    found: dict[str, list[str]] = {}
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            try:
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("40s", name.encode()))
            except OSError:  # it has no IPv4 address
                continue
            found[name] = [socket.inet_ntoa(answer[20:24])]
    for digits, _, _, scope, _, name in sorted(_table("if_inet6"), key=lambda row: int(row[4], 16) & _PASSING):
        if scope != _LINK_SCOPE:
            found.setdefault(name, []).append(socket.inet_ntop(socket.AF_INET6, bytes.fromhex(digits)))
    return found


def _default_route() -> str | None:
    """The interface of the one with the lowest metric, IPv4's before IPv6's."""
    routes = [(4, int(row[6]), row[0]) for row in _table("route")[1:] if row[1] == "00000000"]
    routes += [(6, int(row[5], 16), row[-1]) for row in _table("ipv6_route") if row[1] == "00" and row[-1] != "lo"]
    return min(routes)[2] if routes else None


def _table(name: str) -> list[list[str]]:
    try:
        return [line.split() for line in Path("/proc/net", name).read_text().splitlines()]
    except FileNotFoundError:  # a kernel without IPv6
        return []
