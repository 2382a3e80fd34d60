"""`engine: mpi`: the command runs once, on rank 0, and its `mpirun` starts ranks on all workers without sshd."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from gpuyard.engines.mpi_orders import host_name
from gpuyard.plan.engine import Engine, Launcher
from gpuyard.plan.seat import Peer, Seat
from gpuyard.plan.value import Plan

_FILES = Path(__file__).parent / "files" / "mpi"
_AGENT = "gpuyard-mpi-agent"
_MASTER_PORT = 2  # which of rank 0's ports. The relay has the one before it

# Open MPI 4 reads the first of each pair of names, and 5 the second.
_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_plm_rsh_agent": _AGENT,
    "PRTE_MCA_plm_ssh_agent": _AGENT,
    "OMPI_MCA_plm_rsh_no_tree_spawn": "1",  # only rank 0 can call on the others
    "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
    "OMPI_MCA_plm_rsh_assume_same_shell": "0",  # the user's may be tcsh
    "PRTE_MCA_plm_ssh_assume_same_shell": "0",
    "OMPI_MCA_orte_leave_session_attached": "1",  # or a daemon detaches, and seems to have ended
    "PRTE_MCA_prte_leave_session_attached": "1",
    "OMPI_MCA_if_base_do_not_resolve": "1",  # no name server knows the workers' names
    "PRTE_MCA_prte_do_not_resolve": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",  # or all workers of a node would take its first cores
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}
_MORE_RANKS_THAN_SLOTS = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": "slot:oversubscribe",
}


class Mpi(Engine):
    def describe(self, plan: Plan) -> str:
        slots = max(1, plan.shape.gpus)
        return f"mpirun starts {slots * plan.shape.workers} in all, {slots} on each worker, unless it is given -np"

    def variables(self, seat: Seat) -> dict[str, str]:
        first = seat.peers[0]
        master = {"MASTER_ADDR": first.address, "MASTER_PORT": str(first.ports[_MASTER_PORT])}
        return _SETTINGS | master | ({} if seat.gpus else _MORE_RANKS_THAN_SLOTS)

    def setup(self, plan: Plan, seat: Seat) -> str:
        return 'export GPUYARD_MPI_HOSTFILE="${GPUYARD_METRICS%/*}/launcher/hostfile"' if plan.engine == "mpi" else ""

    def threads(self, cpus: float, seat: Seat) -> int | None:
        return max(1, int(cpus / seat.processes))

    def launcher(self, plan: Plan, seat: Seat) -> Launcher | None:
        threads = self.threads(seat.node_cpus, seat) if seat.processes > 1 else 0  # for a worker that has a whole node
        settings = {"interface": seat.interface, "threads": str(threads), "is_contained": "1" if plan.image else ""}
        files = {
            "settings.sh": "".join(f"_mpi_{name}={shlex.quote(value)}\n" for name, value in settings.items()),
            "hostfile": "".join(f"{host_name(rank)} slots={seat.processes}\n" for rank in range(len(seat.peers))),
            "bin/mpirun": _calling("mpirun.sh", "mpirun"),
            "bin/mpiexec": _calling("mpirun.sh", "mpiexec"),
            "bin/horovodrun": _calling("horovodrun.sh"),
            f"agent/{_AGENT}": _calling("agent.sh"),
        }
        return Launcher(_FILES / "start.sh", files | {path.name: path.read_text() for path in _FILES.glob("*.sh")})

    def meet(
        self, rank: int, peers: Sequence[Peer], launcher: Path, warn: Callable[[str], None]
    ) -> Callable[[], None] | None:
        from gpuyard.engines import mpi_relay

        return mpi_relay.meet(rank, peers, launcher, warn)


def _calling(script: str, *words: str) -> str:
    return f'#!/bin/sh\nexec /bin/sh "$_gpuyard_mpi/{script}" {" ".join(words)} "$@"\n'
