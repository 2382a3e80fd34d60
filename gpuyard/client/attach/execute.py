"""Run a command, or a shell, on a stack's nodes."""

import atexit
import contextlib
import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.pool import ThreadPool

from gpuyard.client.follow.logs import LineSplitter
from gpuyard.client.stack import StackClient
from gpuyard.errors import HostError, Refused
from gpuyard.frozen import frozen
from gpuyard.node.commands import TIMED_OUT
from gpuyard.providers.base import PoolClient
from gpuyard.spec.problems import suggest

UNREACHABLE = 255


@frozen
class ChosenNode:
    pool: PoolClient
    node: str


def find_nodes(client: StackClient, pool: str | None, names: Sequence[str]) -> list[ChosenNode]:
    """Without names: all but those that a cloud has yet to start, or that are leaving."""
    pools = [client.pool(pool)] if pool else client.pools.values()
    machines = [(one, machine) for one in pools for machine in one.machines()]
    found = {machine.name: ChosenNode(one, machine.name) for one, machine in machines}
    for name in names:
        if name not in found:
            raise Refused(f"There is no node `{name}`.", next_step=suggest(name, found))
    up = [machine.name for _, machine in machines if machine.state not in ("allocating", "leaving")]
    if not (names or up):
        raise Refused("No node is up.", next_step="See `gpuyard nodes`, or start one with `gpuyard scale POOL 1`.")
    return [found[name] for name in dict.fromkeys(names or up)]


def open_shell(target: ChosenNode) -> int:
    connection = target.pool.connect(target.node)
    if connection is None:
        raise Refused(
            f"{target.node} is this host, so you have its shell already.",
            next_step="Pass `-s NAME` for another stack.",
        )
    with contextlib.closing(connection):
        return connection.shell()


def execute(
    targets: Sequence[ChosenNode], words: Sequence[str], timeout_s: int, heard: Callable[[ChosenNode, list[str]], None]
) -> list[int]:
    """On all at once. One word is a shell line; several are arguments, and arrive whole. Returns each exit status."""
    line = words[0] if len(words) == 1 else shlex.join(words)
    lock = threading.Lock()

    def on_one(target: ChosenNode) -> int:
        splitter = LineSplitter()

        def hear(data: bytes, final: bool = False) -> None:
            if lines := splitter.feed(data, final):
                with lock:
                    heard(target, lines)

        try:
            with _connected(target) as run:
                return run(line, timeout_s, hear)
        except HostError as error:
            hear(f"{error}\n".encode())
            return UNREACHABLE
        finally:
            hear(b"", final=True)

    with ThreadPool(len(targets)) as threads:  # whose threads, unlike an executor's, do not hold up a Ctrl-C
        return threads.map(on_one, targets)


@contextlib.contextmanager
def _connected(target: ChosenNode) -> Iterator[Callable[[str, int, Callable[[bytes], None]], int]]:
    connection = target.pool.connect(target.node)
    if connection is None:
        yield _run_here
    else:
        with contextlib.closing(connection):
            yield connection.run


def _run_here(line: str, timeout_s: int, hear: Callable[[bytes], None]) -> int:
    process = subprocess.Popen(
        ["sh", "-c", line], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, process_group=0
    )

    def kill() -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    timer = threading.Timer(timeout_s, kill)
    timer.start()
    atexit.register(kill)  # in a group of its own, it does not get the terminal's Ctrl-C
    with process:
        while process.stdout and (data := os.read(process.stdout.fileno(), 65536)):
            hear(data)
    timer.cancel()
    atexit.unregister(kill)
    return TIMED_OUT if process.returncode == -signal.SIGKILL else process.returncode
