"""Find a run's live worker, and connect to it."""

import contextlib
import shlex
import time
from collections.abc import Iterator
from pathlib import Path

from gpuyard.client.handle import RunHandle
from gpuyard.client.states import read_run
from gpuyard.errors import HostError, Refused, Unreachable
from gpuyard.frozen import frozen
from gpuyard.node.home import Home
from gpuyard.pools.heartbeats import Beat
from gpuyard.providers.base import Brokered, PoolClient
from gpuyard.remote.connection import HostProcess, NodeAccess
from gpuyard.remote.here import ThisHost
from gpuyard.runs.journal import StoredRun
from gpuyard.runs.state import describe
from gpuyard.share.layout import PoolPaths
from gpuyard.share.protocol import read_one
from gpuyard.share.records import unseal
from gpuyard.worker.folder import WorkerFolder, WorkerKey
from gpuyard.worker.visits.relay import NO_WORKER
from gpuyard.worker.visits.wire import Wire

LOOK_S = 1.0

_GREETING_S = 60.0
_BEAT_TRIES = 20  # a heartbeat is rewritten in place
_NO_RELAY = 70  # an exit status


@frozen
class LiveWorker:
    name: str  # for messages
    node: str
    address: str  # on which its peers reach it
    access: NodeAccess
    folder: WorkerFolder  # on its node

    def close(self) -> None:
        self.access.close()

    @contextlib.contextmanager
    def wire(self) -> Iterator[Wire]:
        """For one visit."""
        root, relay = shlex.quote(str(self.folder.root)), shlex.quote(str(self.folder.relay_script))
        script = f"[ -d {root} ] || exit {NO_WORKER}; [ -e {relay} ] || exit {_NO_RELAY}; exec sh {relay}"
        try:
            process = self.access.start(script)
        except OSError as error:
            raise Unreachable(f"Lost the connection to {self.node}: {error}.") from error
        with contextlib.closing(process):
            wire = Wire(process.read, process.write)
            try:
                process.set_timeout(_GREETING_S)
                wire.await_greeting()
                process.set_timeout(None)
            except OSError as error:
                raise self._not_let_in(process, error) from error
            yield wire

    def _not_let_in(self, process: HostProcess, error: OSError) -> Exception:
        status = process.exit_status(5)
        if status is None:
            return Unreachable(f"Lost the connection to {self.node}: {error}.")
        if status == NO_WORKER:
            return Refused(f"{self.name} has just ended on {self.node}.", next_step="`gpuyard status` says how.")
        if status == _NO_RELAY:
            return Refused(
                f"{self.name} cannot be entered: a release before 0.3.0 started it, or its disk takes no socket.",
                next_step=f"`gpuyard ssh` opens a shell on its node. Its working folder there is {self.folder.code}.",
            )
        evidence = process.errors().decode(errors="replace").splitlines()[-5:]
        return HostError(f"Cannot enter {self.name} on {self.node}.", evidence=evidence)


def check_choice(handle: RunHandle, rank: int) -> None:
    if handle.sweep:
        raise Refused(f"{handle.id} is a sweep.", next_step=f"Name one of its runs, like {handle.plans[0].id}.")
    handle.check_rank(rank)


def look_at(handle: RunHandle) -> StoredRun:
    return read_run(handle.selection.pool, handle.id, handle.plans[0])


def ended_refusal(run: StoredRun) -> Refused:
    return Refused(
        f"{run.id} has ended: it {'was ' if (state := describe(run, {}).state) == 'cancelled' else ''}{state}.",
        next_step="`gpuyard fetch` gets its files, and `gpuyard dev` gives a shell in a new worker.",
    )


def find_worker(handle: RunHandle, rank: int = 0) -> LiveWorker:
    """It waits for a worker that is starting, but not for the queue. The caller closes it."""
    check_choice(handle, rank)
    has_said = False
    while not (run := look_at(handle)).all_ready:
        if run.has_ended:
            raise ended_refusal(run)
        if not run.is_placed:
            raise Refused(
                f"{run.id} is queued, so it has no worker yet.", next_step="`gpuyard status` says what it waits for."
            )
        if not has_said:
            handle.client.listener.warn(f"{run.id} is still starting. Waiting for that.")
            has_said = True
        time.sleep(LOOK_S)
    if rank in run.exits:
        raise Refused(f"Rank {rank} of {run.id} has exited.", next_step="`gpuyard status` lists its other workers.")
    return reach(handle.selection.pool_of(run), run, rank)


def reach(pool: PoolClient, run: StoredRun, rank: int) -> LiveWorker:
    node = run.step.nodes[rank]
    if isinstance(pool, Brokered):
        access, root = pool.reach_worker(run, rank)
    else:
        root = str(_home_of(pool, node).workers / str(WorkerKey(run.id, run.step.placement, rank)))
        access = pool.connect(node) or ThisHost()
    name = f"Rank {rank} of {run.id}" if run.plan.shape.workers > 1 else run.id
    return LiveWorker(name, node, run.held[rank].address, access, WorkerFolder(Path(root)))


def _home_of(pool: PoolClient, node: str) -> Home:
    for _ in range(_BEAT_TRIES):
        if (beat := unseal(Beat, read_one(pool.share, PoolPaths(pool.name).beat(node)))) and beat.home:
            return Home(Path(beat.home))
        time.sleep(0.1)
    raise Unreachable(f"{node} has no heartbeat on the share.", next_step="See `gpuyard nodes`.")
