"""A connection by Fabric, on which every step has a deadline.

Left to itself Fabric accepts any host key, a jump host's too, and waits an hour for a tunnel. So the way to the host is
made here and handed to it.
"""

import contextlib
import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import fabric
import paramiko

from gpuyard.errors import HostError
from gpuyard.remote import fabric_shell, failures
from gpuyard.remote.connection import SSH_FAILED, Address, Connection, HostProcess, Stream, forwards_nothing
from gpuyard.remote.failures import Need, NeedsOpenSsh
from gpuyard.remote.host_keys import HostKeys
from gpuyard.remote.keys import SIGN_IN_S, SignIn, algorithms_of, is_too_short
from gpuyard.remote.programs import Piped, wait
from gpuyard.remote.quoting import for_any_shell
from gpuyard.remote.route import CONNECT_S, Route

_KEEPALIVE_S = 30  # Azure drops a flow that is idle for four minutes
_STALLED_S = 60.0  # how long a link may take no byte
_WINDOW_BYTES = 8 * 1024 * 1024  # enough for 80 MB/s at 100 ms; a download holds a few times this in memory
# sshd takes 32 KiB, but paramiko needs a third more CPU time for packets that near a multiple of the page size.
_PACKET_BYTES = 30 * 1024
_SMALL_BYTES = 4096

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or its thread prints tracebacks


class FabricConnection(Connection):
    def __init__(self, route: Route, keys: list[HostKeys], may_prompt: bool) -> None:
        """`keys` are those of each hop. Only a ProxyCommand may prompt."""
        self.route = route
        self._jump = FabricConnection(route.jump, keys[:-1], may_prompt) if route.jump else None
        self._proxy: Piped | None = None
        self._fabric: Any = None
        try:
            self._open(keys[-1], may_prompt)
        except BaseException:
            self.close()
            raise

    @property
    def is_up(self) -> bool:
        return self._transport.is_active()

    def start(self, script: str) -> HostProcess:
        """A raw channel, since Fabric's `run` is slow for bulk and decodes what it reads."""
        return _Channel(self._session(lambda channel: channel.exec_command(for_any_shell(script))))

    def forward(self, target: Address) -> Stream:
        with _as_os_errors():
            return _Channel(self._forward(target))

    def reaches(self, target: Address) -> bool:
        try:
            self._forward(target).close()
        except paramiko.ChannelException as error:
            if error.code == paramiko.common.OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED:
                raise forwards_nothing() from error
            return False
        except (paramiko.SSHException, OSError, EOFError):
            return False
        return True

    def shell(self) -> int:
        try:
            channel = self._session(fabric_shell.request_shell)
            fabric_shell.relay(channel)
            if (status := _Channel(channel).exit_status(CONNECT_S)) is not None:
                return status
            if not self.is_up:
                raise ConnectionError("it was closed")
        except OSError as error:
            raise failures.lost(self.route.name, error) from error
        return SSH_FAILED  # a signal ended it

    def close(self) -> None:
        if self._fabric:
            self._fabric.client.close()
        if self._proxy:
            self._proxy.close()
        if self._jump:
            self._jump.close()

    @property
    def _transport(self) -> paramiko.Transport:
        transport: paramiko.Transport = self._fabric.transport
        return transport

    def _session(self, request: Callable[[paramiko.Channel], None]) -> paramiko.Channel:
        with _as_os_errors():
            channel = self._transport.open_session(_WINDOW_BYTES, max_packet_size=1 << 18, timeout=CONNECT_S)
            channel.settimeout(CONNECT_S)
            deadline = threading.Timer(CONNECT_S, _Channel(channel).close)  # the request has none of its own
            deadline.daemon = True
            deadline.start()
            try:
                request(channel)
            finally:
                deadline.cancel()
        return channel

    def _forward(self, target: Address, timeout_s: float = CONNECT_S) -> paramiko.Channel:
        return self._transport.open_channel("direct-tcpip", target, ("127.0.0.1", 0), _WINDOW_BYTES, timeout=timeout_s)

    def _open(self, keys: HostKeys, may_prompt: bool) -> None:
        route, sign_in = self.route, SignIn(self.route)
        may_be_typed = may_prompt and route.proxy_command and not route.get("ConnectTimeout")
        answer_s = SIGN_IN_S if may_be_typed else route.connect_s
        try:
            self._fabric = fabric.Connection(
                route.hostname,
                user=route.user,
                port=route.port,
                config=fabric.Config(lazy=True, ssh_config=paramiko.SSHConfig()),
                connect_kwargs={
                    "sock": self._socket(may_prompt),
                    "auth_strategy": sign_in,
                    "compress": bool(route.get("Compression")),
                    "banner_timeout": answer_s,
                    "auth_timeout": SIGN_IN_S,
                    "transport_factory": lambda sock, **_: _Transport(sock, route, keys),
                },
                connect_timeout=answer_s,
            )
            self._fabric.client.set_missing_host_key_policy(_Verify(route, keys))
            self._fabric.open()
        except (paramiko.SSHException, OSError, EOFError, ValueError) as error:
            raise self._explain(error, sign_in) from error
        self._transport.set_keepalive(_KEEPALIVE_S)

    def _socket(self, may_prompt: bool) -> Any:
        route = self.route
        if self._jump:
            return self._jump._forward((route.hostname, route.port), route.connect_s)
        if route.proxy_command:
            self._proxy = Piped([os.environ.get("SHELL") or "/bin/sh", "-c", f"exec {route.proxy_command}"], may_prompt)
            return self._proxy.socket
        sock = socket.create_connection((route.hostname, route.port), timeout=route.connect_s)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # so that a keepalive finds a cut link
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(_STALLED_S * 1000))
        return sock

    def _explain(self, error: Exception, sign_in: SignIn) -> HostError:
        transport = self._fabric.client.get_transport() if self._fabric else None
        if isinstance(error, paramiko.ssh_exception.IncompatiblePeer):
            return NeedsOpenSsh(self.route, Need.ALGORITHM)
        if transport and transport.initial_kex_done:
            # Paramiko asks for the sign-in service before each try. OpenSSH allows that, and Go's library does not.
            is_cut_short = sign_in.has_offered_a_key and not transport.is_active()
            if is_cut_short and "Too many authentication failures" not in transport.farewell:
                return NeedsOpenSsh(self.route, Need.SECOND_TRY)
            if transport.farewell:
                return sign_in.refusal(None, said=f"it hung up: {transport.farewell}")
            if type(error) is paramiko.SSHException:  # as when the agent declines to sign
                return NeedsOpenSsh(self.route, Need.KEY, str(error))
        cause = getattr(error, "strerror", None) or str(error) or "the connection was closed"
        if transport and not transport.remote_version:
            cause = "no SSH server answered"
        if self._proxy and wait(self._proxy.process, 1):
            cause = f"its ProxyCommand ended with status {self._proxy.process.returncode}"
        return failures.unreachable(self.route, cause, self._proxy.errors().splitlines()[-5:] if self._proxy else [])


class _ImpatientSocket:
    def __init__(self, sock: Any) -> None:
        self._sock = sock
        is_tcp = isinstance(sock, socket.socket) and sock.family != socket.AF_UNIX
        self.recv = self._recv_and_acknowledge if is_tcp and hasattr(socket, "TCP_QUICKACK") else sock.recv

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sock, name)

    def _recv_and_acknowledge(self, size: int) -> bytes:
        """Until a command runs, sshd holds back a message while its last is not acknowledged, which takes 40 ms."""
        data: bytes = self._sock.recv(size)
        if len(data) < _SMALL_BYTES:
            self._sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return data

    def send(self, data: bytes) -> int:
        """Paramiko retries a write for ever, and a ProxyCommand on a dead link may neither read nor end."""
        deadline = time.monotonic() + _STALLED_S
        while time.monotonic() < deadline:
            try:
                return int(self._sock.send(data))
            except TimeoutError as error:
                if error.errno:  # the kernel's, and not the short one that Paramiko sets
                    break
        self._sock.close()
        raise BrokenPipeError


class _Transport(paramiko.Transport):
    """Offers only the algorithms that the SSH config allows."""

    farewell = ""  # why the host hung up

    def __init__(self, sock: Any, route: Route, keys: HostKeys) -> None:
        super().__init__(cast(socket.socket, _ImpatientSocket(sock)))

        def allowed(ours: Sequence[str], option: str) -> list[str]:
            return [name for name in ours if name in route.options[option].split(",")]

        offered = self.get_security_options()
        known = {name for kind in keys.trusted.values() for name in algorithms_of(kind)}
        offered.key_types = sorted(allowed(offered.key_types, "hostkeyalgorithms"), key=lambda name: name not in known)
        # GCM is twice as fast, needing no HMAC.
        offered.ciphers = sorted(allowed(offered.ciphers, "ciphers"), key=lambda name: "gcm" not in name)
        offered.kex = allowed(offered.kex, "kexalgorithms")
        offered.digests = allowed(offered.digests, "macs")

    def _parse_disconnect(self, message: paramiko.Message) -> None:
        """Paramiko only logs this, and then a host that has had too many keys looks like one that is down."""
        message.get_int()
        self.farewell = message.get_text() or "no reason given"


class _Verify(paramiko.MissingHostKeyPolicy):
    """The client is given no host keys, so it asks this policy about every host."""

    def __init__(self, route: Route, keys: HostKeys) -> None:
        self._route = route
        self._keys = keys

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        route, keys = self._route, self._keys
        evidence = [f"it shows {key.get_name()} {key.fingerprint}"]
        if key.get_base64() in keys.revoked:
            raise failures.revoked_host_key(route, evidence)
        if is_too_short(route, key):
            raise HostError(f"The host key of {route.name} is shorter than RequiredRSASize allows.", evidence=evidence)
        if key.get_base64() in keys.trusted:
            return
        if keys.has_authority:
            raise NeedsOpenSsh(route, Need.HOST_CERTIFICATE)
        if keys.trusted and keys.are_its_own:
            raise failures.changed_host_key(route, evidence)
        raise failures.unknown_host_key(route, evidence)


class _Channel:
    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel = channel

    def set_timeout(self, timeout_s: float | None) -> None:
        self._channel.settimeout(timeout_s)

    def read(self) -> bytes:
        with _as_os_errors():
            return self._channel.recv(sys.maxsize)  # paramiko moves the whole rest of its buffer after taking a part

    def write(self, data: bytes) -> None:
        position = 0
        with _as_os_errors():
            while position < len(data):  # `sendall` would copy the whole remainder for each packet
                if not (sent := self._channel.send(data[position : position + _PACKET_BYTES])):
                    raise EOFError
                position += sent

    def end_input(self) -> None:
        with _as_os_errors():
            self._channel.shutdown_write()

    def exit_status(self, timeout_s: float) -> int | None:
        self._channel.status_event.wait(timeout_s)
        return self._channel.exit_status if self._channel.exit_status >= 0 else None

    def errors(self) -> bytes:
        return self._channel.recv_stderr(sys.maxsize) if self._channel.recv_stderr_ready() else b""

    def close(self) -> None:
        with contextlib.suppress(paramiko.SSHException, OSError, EOFError):
            self._channel.close()


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (paramiko.SSHException, EOFError) as error:
        raise ConnectionError(str(error) or "the connection was closed") from error
