"""A signed-in connection to a host whose key was verified, whichever client made it."""

import contextlib
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

from gpuyard.errors import Refused
from gpuyard.remote.failures import lost
from gpuyard.remote.route import CONNECT_S, Route

Address = tuple[str, int]
PIPED_SHELL = 'exec "$SHELL"'
SSH_FAILED = 255  # the status of `ssh` where the command gave none


class Stream(Protocol):
    """Bytes to and from the host. Every failure is an OSError."""

    def set_timeout(self, timeout_s: float | None) -> None:
        """How long a read or a write may go without progress."""

    def read(self) -> bytes:
        """What has arrived, or nothing at the end."""

    def write(self, data: bytes) -> None: ...

    def end_input(self) -> None: ...

    def close(self) -> None: ...


class HostProcess(Stream, Protocol):
    def exit_status(self, timeout_s: float) -> int | None:
        """None if it still runs, or if the connection was lost."""

    def errors(self) -> bytes:
        """What it wrote to standard error, once it has ended."""


class NodeAccess(Protocol):
    """All that it takes to enter a node's workers and reach their ports. A `Connection` is one, and says more."""

    @property
    def is_up(self) -> bool: ...

    def start(self, script: str) -> HostProcess:
        """Run by `sh` on the node, as the workers' user. It needs no terminal: bytes pass unchanged, and at once."""

    def forward(self, target: Address) -> Stream:
        """A TCP connection that the node makes, so `localhost` is the node."""

    def reaches(self, target: Address) -> bool: ...

    def close(self) -> None: ...


class Connection(ABC):
    """Several threads may use it at once."""

    route: Route

    @property
    @abstractmethod
    def is_up(self) -> bool: ...

    @abstractmethod
    def start(self, script: str) -> HostProcess:
        """Run by `sh`, whatever the login shell is. Raises OSError."""

    @abstractmethod
    def forward(self, target: Address) -> Stream:
        """A TCP connection that the host makes. Raises OSError, or ends at once, if that fails."""

    @abstractmethod
    def reaches(self, target: Address) -> bool:
        """Whether the target listens. Raises Refused if the host forwards nothing."""

    @abstractmethod
    def shell(self) -> int:
        """Hand this terminal to a shell on the host, until that exits."""

    @abstractmethod
    def close(self) -> None: ...

    def run(self, line: str, timeout_s: int, hear: Callable[[bytes], None]) -> int:
        """The deadline is kept on the host, since closing a channel would leave the command running."""
        words = ["exec", "timeout", "-k", "5", str(timeout_s), "sh", "-c", line]
        try:
            with contextlib.closing(self.start(f"{shlex.join(words)} 2>&1")) as command:
                command.end_input()
                command.set_timeout(timeout_s + CONNECT_S)
                while data := command.read():
                    hear(data)
                if (status := command.exit_status(timeout_s + CONNECT_S)) is None:
                    raise ConnectionError("it gave no exit status")
                if errors := command.errors():  # the login shell's
                    hear(errors)
                return status
        except OSError as error:
            raise lost(self.route.name, error) from error


def forwards_nothing() -> Refused:
    return Refused(
        "The node's SSH server does not forward ports.", next_step="Set AllowTcpForwarding in its sshd_config."
    )
