"""Connect to one host, again and again, by the client that can."""

import importlib
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from gpuyard.errors import HostError
from gpuyard.remote.connection import Connection
from gpuyard.remote.failures import MasterClosed, Need, NeedsOpenSsh, SignInRefused
from gpuyard.remote.host_keys import HostKeys, known_keys
from gpuyard.remote.master import Master, sign_in
from gpuyard.remote.openssh_client import OpenSshConnection
from gpuyard.remote.programs import has_terminal
from gpuyard.remote.route import Route
from gpuyard.spec.ssh import SshClient

# These decide whether a connection is made or trusted, and Fabric has nothing like them.
_OPENSSH_OPTIONS = (
    "BindAddress",
    "BindInterface",
    "GSSAPIKeyExchange",
    "HostbasedAuthentication",
    "KnownHostsCommand",
    "PKCS11Provider",
    "ProxyUseFdpass",
    "RevokedHostKeys",
    "VerifyHostKeyDNS",
)

T = TypeVar("T")


class Dialer:
    """`find` is called for each new connection, since a laptop's config may depend on the network that it is on.

    `announce` is told whose prompts follow. Without it, or without a terminal, nothing prompts.
    """

    def __init__(
        self, find: Callable[[], Route], client: SshClient = "auto", announce: Callable[[str], None] | None = None
    ) -> None:
        self.choice = ""  # which client made the last connection, and why
        self._find = find
        self._client = client
        self._announce = announce
        self._lock = threading.Lock()
        self._signed_in: tuple[Route, str] | None = None  # with the path of the master that gpuyard started
        self._borrowed: Master | None = None  # the last master of the user's that served
        self._doubted: Master | None = None
        self._is_refused = False  # without that master

    def load_client(self) -> None:
        """Importing Fabric takes longer than all else that precedes a connection."""
        if self._client != "openssh":
            importlib.import_module("gpuyard.remote.fabric_client")

    def connect(self) -> Connection:
        with self._lock:
            if self._signed_in and (master := Master.hold(self._signed_in[1])):
                return OpenSshConnection(self._signed_in[0], master)
            found = _in_background(self._look_up)
            self.load_client()
            route, keys = found.result()
            if self._client == "fabric":
                return self._by_fabric(route, keys)
            return self._borrow(route, but_not=self._doubted) or self._connect_anew(route, keys)

    def note_loss(self) -> None:
        """The user's master may hang on a dead link for many minutes, so next time a new connection comes first."""
        self._doubted = self._borrowed

    def _look_up(self) -> tuple[Route, list[HostKeys]]:
        route = self._find()
        return route, [] if self._client == "openssh" else [known_keys(hop) for hop in route.hops]

    def _borrow(self, route: Route, but_not: Master | None = None) -> Connection | None:
        if not (master := Master.hold(route.get("ControlPath"))):
            return None
        if but_not and master.identity == but_not.identity:
            master.release()
            return None
        self._borrowed, self.choice = master, _openssh_because(Need.MASTER.value)
        return OpenSshConnection(route, master)

    def _connect_anew(self, route: Route, keys: list[HostKeys]) -> Connection:
        """After a refusal it waits for the user's master, since more tries could get the account locked."""
        try:
            if self._is_refused:
                raise MasterClosed(route)
            return self._by_either(route, keys)
        except HostError as error:
            if not self._borrowed:
                raise
            self._is_refused |= isinstance(error, SignInRefused)
            if borrowed := self._borrow(route):
                return borrowed
            if isinstance(error, SignInRefused):
                raise MasterClosed(route) from error
            raise

    def _by_either(self, route: Route, keys: list[HostKeys]) -> Connection:
        if self._client == "openssh":
            return self._by_openssh(route, NeedsOpenSsh(route, Need.ASKED_FOR))
        try:
            _prefer_openssh(route, keys)
            return self._by_fabric(route, keys)
        except NeedsOpenSsh as gap:
            if gap.refusal and gap.need.is_typed and not self._may_prompt():
                raise gap.refusal from None
            return self._by_openssh(route, gap)

    def _by_fabric(self, route: Route, keys: list[HostKeys]) -> Connection:
        from gpuyard.remote.fabric_client import FabricConnection

        for hop in route.hops:
            lacking = [option for option in _OPENSSH_OPTIONS if hop.get(option)]
            if hop.get("AddressFamily") != "any":
                lacking.append("AddressFamily")
            # With a key in place of the ticket, a home folder on Kerberised NFS would stay closed.
            if hop.get("GSSAPIAuthentication") and hop.get("GSSAPIDelegateCredentials"):
                lacking.append("GSSAPIDelegateCredentials")
            if lacking:
                raise NeedsOpenSsh(hop, Need.OPTION, ", ".join(lacking))
        connection = FabricConnection(route, keys, self._may_prompt())
        self.choice = (
            f"Fabric, because {Need.ASKED_FOR.value}" if self._client == "fabric" else "Fabric, the built-in one"
        )
        return connection

    def _by_openssh(self, route: Route, gap: NeedsOpenSsh) -> Connection:
        """Hosts prompt one at a time, so it first tries without, unless somebody is known to be needed."""
        announce = self._announce if self._may_prompt() else None
        if announce and (gap.need.is_typed or gap.need is Need.HARDWARE_KEY):
            master = sign_in(route, announce)
        else:
            try:
                master = sign_in(route)
            except SignInRefused:
                if not announce:
                    if gap.refusal:
                        raise gap.refusal from None  # which lists the keys
                    raise
                master = sign_in(route, announce)
        if master.path == route.get("ControlPath"):
            self._borrowed = master
        else:
            self._signed_in = route, master.path
        self.choice = _openssh_because(gap.why)
        return OpenSshConnection(route, master)

    def _may_prompt(self) -> bool:
        return self._announce is not None and has_terminal()


def _prefer_openssh(route: Route, keys: list[HostKeys]) -> None:
    """Raises where Fabric would probably fail, to spare the host a failed sign-in."""
    for hop, known in zip(route.hops, keys, strict=True):
        files = [*filter(None, [hop.identity]), *hop.identities.values()]
        if hop is not route and Master.answers(hop.get("ControlPath")):
            raise NeedsOpenSsh(hop, Need.MASTER, f"to {hop.name}")
        if known.has_authority and not known.trusted:
            raise NeedsOpenSsh(hop, Need.HOST_CERTIFICATE)
        if hop.get("CertificateFile") or any(_has_certificate(file) for file in files):
            raise NeedsOpenSsh(hop, Need.USER_CERTIFICATE)


def _has_certificate(key: str) -> bool:
    return key.endswith("-cert.pub") or os.path.exists(f"{key}-cert.pub")


def _openssh_because(why: str) -> str:
    return f"the system's `ssh`, because {why}"


def _in_background(work: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()

    def do() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=do, daemon=True).start()  # not an executor's thread, for which an exit would wait
    return future
