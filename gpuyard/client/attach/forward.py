"""Reach a port of a live worker from this host."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait

from gpuyard.client.attach.workers import LOOK_S, LiveWorker, check_choice, ended_refusal, look_at, reach
from gpuyard.client.handle import RunHandle
from gpuyard.errors import HostError, Refused, Unreachable
from gpuyard.frozen import frozen
from gpuyard.remote.connection import Address
from gpuyard.remote.here import ThisHost
from gpuyard.remote.tunnel import Tunnel
from gpuyard.runs.journal import StoredRun

_QUIET_LOOKS = 3  # before it says what it waits for
_SETTLED_LOOK_S = 2.0


@frozen
class Forwarded:
    """Where the worker's port can be reached. One on this host may need no tunnel."""

    host: str
    port: int
    is_tunnel: bool = True

    @property
    def url(self) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}/"


class PortForward:
    """It follows the run's retries, and connects again after a loss."""

    def __init__(
        self,
        handle: RunHandle,
        port: int | Callable[[Sequence[int]], int],
        local: int | None = None,
        rank: int = 0,
        tunnels_here: bool = True,
    ) -> None:
        """`port` may be a choice among the worker's leased ports.

        `local` is the port here, and 0 is any. Without it, that is the worker's number if it is free.
        A worker on this host gets a tunnel only for another number, and never without `tunnels_here`.
        """
        check_choice(handle, rank)
        for number, lowest in ((port, 1), (local, 0)):
            if isinstance(number, int) and not lowest <= number <= 65535:
                raise Refused(f"{number} is no port: those go from 1 to 65535.")
        self._handle, self._port, self._local, self._rank = handle, port, local, rank
        self._worker: LiveWorker | None = None
        self._tunnels_here = tunnels_here
        self._placement = 0
        self._target: Address | None = None
        # The worker's own number is taken only once it listens: its node may turn out to be this host.
        self._tunnel = Tunnel(local) if local and local != port else None

    def serve(self, opened: Callable[[Forwarded], bool], stop: threading.Event | None = None) -> None:
        """Until the worker has ended. `opened` is called once the port answers, and says whether to go on."""
        stop, listener = stop or threading.Event(), self._handle.client.listener
        looks, trouble, is_open = 0, "", False
        try:
            while not stop.is_set():
                try:
                    if self._is_over(run := look_at(self._handle)):
                        if is_open:
                            return
                        raise self._ended_early(run, looks)
                    if (found := self._follow(run)) and not is_open:
                        if not opened(found):
                            return
                        is_open = True
                    trouble = ""
                except HostError as error:
                    if not self._placement:
                        raise
                    if error.message != trouble:
                        listener.warn(f"{error.message} Trying again.")
                    trouble = error.message
                if (looks := looks + 1) == _QUIET_LOOKS and not is_open:
                    what = f"port {self._port} to open" if isinstance(self._port, int) else "its port to open"
                    listener.warn(f"Waiting for {what if self._worker else f'{self._handle.id} to start'}.")
                stop.wait(_SETTLED_LOOK_S if is_open else LOOK_S)
        finally:
            for one in (self._tunnel, self._worker):
                if one:
                    one.close()

    def _is_over(self, run: StoredRun) -> bool:
        return run.has_ended or (self._rank in run.exits and run.exits[self._rank].reason == "succeeded")

    def _ended_early(self, run: StoredRun, looks: int) -> Refused:
        if not looks and run.has_ended:
            return ended_refusal(run)
        return Refused(f"The worker of {run.id} has ended before its port was open.", next_step="See `gpuyard logs`.")

    def _follow(self, run: StoredRun) -> Forwarded | None:
        """None while nothing listens."""
        if not run.all_ready or self._rank in run.exits:
            return None
        if not (self._worker and self._worker.access.is_up and self._placement == run.step.placement):
            if self._worker:
                self._worker.close()
            self._worker = self._target = None
            self._worker = reach(self._handle.selection.pool_of(run), run, self._rank)
            self._placement = run.step.placement
        access = self._worker.access
        if not self._target:
            port = self._port if isinstance(self._port, int) else self._port(run.held[self._rank].ports)
            targets = [(host, port) for host in dict.fromkeys(["127.0.0.1", self._worker.address, "::1"])]
            if not (target := next(filter(access.reaches, targets), None)):
                return None
            if isinstance(access, ThisHost) and not (self._tunnel and self._tunnels_here):
                return Forwarded(*target, is_tunnel=False)
            self._target, self._tunnel = target, self._tunnel or self._listen(port)
            self._tunnel.route(access, target)
        return Forwarded("127.0.0.1", self._tunnel.port) if self._tunnel else None

    def _listen(self, port: int) -> Tunnel:
        if self._local is not None:
            return Tunnel(self._local)
        # On macOS a server on all addresses does not keep another from taking its port on one.
        with contextlib.suppress(Refused), socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)):
                return Tunnel(port)
        return Tunnel(0)


@contextlib.contextmanager
def forwarding(
    handle: RunHandle, port: int, local: int | None = None, rank: int = 0, timeout_s: float | None = None
) -> Iterator[Forwarded]:
    """It is entered once the port answers."""
    forward, stop, found = PortForward(handle, port, local, rank), threading.Event(), Future[Forwarded]()

    def opened(where: Forwarded) -> bool:
        found.set_result(where)
        return True

    def serve() -> None:
        try:
            forward.serve(opened, stop)
        except Exception as error:
            if found.done():
                handle.client.listener.warn(f"The tunnel to port {port} has closed. {error}")
            else:
                found.set_exception(error)

    thread = threading.Thread(target=serve, name="gpuyard-forward", daemon=True)
    thread.start()
    try:
        if not wait([found], timeout_s).done:
            raise Unreachable(f"Port {port} of {handle.id} did not open within {timeout_s:g}s.")
        yield found.result()
    finally:
        stop.set()
        thread.join()
