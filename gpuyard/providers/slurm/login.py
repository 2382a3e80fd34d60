"""The way to a cluster's login node, which may be this host. All that runs there comes after the pool's prelude."""

from collections.abc import Callable
from typing import Any

from gpuyard.agent.slurm.scripts import after_prelude
from gpuyard.errors import Refused
from gpuyard.remote.connection import Address, Connection, HostProcess, NodeAccess, Stream
from gpuyard.remote.dialer import Dialer
from gpuyard.remote.here import ThisHost
from gpuyard.remote.link import Link
from gpuyard.remote.route import Route
from gpuyard.spec.ssh import SshClient

_PRELUDE_S = 120.0  # modules and conda are slow on a busy file system
_HERE = Route("this host", [], {}, None, {}, None, [], None)


class LoginConnection(Connection):
    def __init__(self, route: Route, inner: NodeAccess, prelude: str) -> None:
        self.route = route
        self._inner = inner
        self._prelude = prelude

    @property
    def is_up(self) -> bool:
        return self._inner.is_up

    def start(self, script: str) -> HostProcess:
        process = self._inner.start(after_prelude(self._prelude, script))
        process.set_timeout(_PRELUDE_S)
        return process

    def forward(self, target: Address) -> Stream:
        return self._inner.forward(target)

    def reaches(self, target: Address) -> bool:
        return self._inner.reaches(target)

    def shell(self) -> int:
        raise Refused("gpuyard opens no shell on a login node.")

    def close(self) -> None:
        self._inner.close()


class LoginDialer(Dialer):
    def __init__(
        self, find: Callable[[], Route] | None, client: SshClient, announce: Callable[[str], None], prelude: str
    ) -> None:
        """Without `find`, the login node is this host."""
        super().__init__(find or (lambda: _HERE), client if find else "openssh", announce)
        self._is_here = find is None
        self._prelude = prelude

    def connect(self) -> Connection:
        if self._is_here:
            return LoginConnection(_HERE, ThisHost(), self._prelude)
        connection = super().connect()
        return LoginConnection(connection.route, connection, self._prelude)


class LoginLink(Link):
    def _attach_request(self) -> list[Any]:
        return ["attach_on_cluster", self._share, self._share_seen.is_set()]
