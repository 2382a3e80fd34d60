"""A compute node, as reached from the login node by a step of a running job. It needs no sshd."""

import contextlib
import shlex
import threading
import time
from pathlib import Path

from gpuyard.agent.slurm.ports import GREETING, Multiplexer
from gpuyard.errors import Unreachable
from gpuyard.node.home import Home
from gpuyard.pools.heartbeats import Beat
from gpuyard.pools.worker_beats import beat_name
from gpuyard.remote.connection import Address, Connection, HostProcess, Stream
from gpuyard.remote.dialer import Dialer
from gpuyard.remote.streams import SocketStream
from gpuyard.runs.journal import StoredRun
from gpuyard.share.layout import PoolPaths
from gpuyard.share.protocol import Share, read_one
from gpuyard.share.records import unseal
from gpuyard.worker.folder import WorkerKey

_STEP_S = 60.0
_BEAT_TRIES = 20  # a heartbeat is rewritten in place


def reach_worker(share: Share, dialer: Dialer, run: StoredRun, rank: int) -> tuple["JobAccess", str]:
    """Also the worker's folder on its node."""
    key, node = WorkerKey(run.id, run.step.placement, rank), run.step.nodes[rank]
    for _ in range(_BEAT_TRIES):
        if beat := unseal(Beat, read_one(share, PoolPaths(run.plan.pool).beat(beat_name(*key)))):
            home = Home(Path(beat.home))
            access = JobAccess(dialer.connect(), beat.slurm_job, node, str(home.ports_script))
            return access, str(home.workers / str(key))
        time.sleep(0.1)
    raise Unreachable(f"Rank {rank} on {node} has no heartbeat on the share.", next_step="See `gpuyard status`.")


class JobAccess:
    def __init__(self, login: Connection, job: str, node: str, ports_script: str) -> None:
        self._login = login
        self._node = node
        self._ports_script = ports_script
        # Without --overlap the step would wait for the CPUs that the workers have.
        self._srun = ["srun", f"--jobid={job}", "--overlap", "--nodes=1", "--ntasks=1", f"--nodelist={node}"]
        self._srun += ["--unbuffered", "--mpi=none", "--quiet", "--chdir=/"]
        self._lock = threading.Lock()
        self._ports: tuple[HostProcess, Multiplexer] | None = None

    @property
    def is_up(self) -> bool:
        return self._login.is_up and (self._ports is None or self._ports[1].is_up)

    def start(self, script: str) -> HostProcess:
        """A caller that is itself in a job has variables that would be taken for this step's options."""
        others = "unset $(env | sed -n '/^SLURM_CONF/d; s/^\\(SLURM_[A-Z_]*\\)=.*/\\1/p')"
        return self._login.start(f"{others}\nexec {shlex.join([*self._srun, 'sh', '-c', script])}")

    def forward(self, target: Address) -> Stream:
        return SocketStream(self._multiplexer().open(target))

    def reaches(self, target: Address) -> bool:
        try:
            multiplexer = self._multiplexer()
        except OSError as error:
            raise Unreachable(f"Cannot reach the ports of {self._node}: {error}.") from error
        with contextlib.suppress(OSError):
            multiplexer.open(target).close()
            return True
        return False

    def close(self) -> None:
        if self._ports:
            self._ports[0].close()
        self._login.close()

    def _multiplexer(self) -> Multiplexer:
        with self._lock:
            if not self._ports:
                process, heard = self.start(f"exec sh {shlex.quote(self._ports_script)}"), b""
                with contextlib.ExitStack() as undo:
                    undo.callback(process.close)
                    process.set_timeout(_STEP_S)
                    while not heard.endswith(GREETING):  # after whatever the login shell has printed
                        if not (data := process.read()):
                            process.exit_status(5)
                            raise ConnectionError(" ".join(process.errors().decode(errors="replace").split()[-40:]))
                        heard += data
                    process.set_timeout(None)
                    undo.pop_all()
                self._ports = process, Multiplexer(process.read, process.write)
                threading.Thread(target=self._ports[1].serve, daemon=True).start()
            return self._ports[1]
