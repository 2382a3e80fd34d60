"""What Slurm has given a job and each of its tasks, as their variables say."""

import contextlib
import os
import re
import socket
from collections.abc import Mapping
from pathlib import Path

from gpuyard.errors import HostError
from gpuyard.frozen import frozen
from gpuyard.node import network
from gpuyard.node.home import home_in
from gpuyard.plan.value import Plan

# Of these, a worker's job gets only the harmless, and those that `job_variables` sets. JOBID must stay for as long as
# NODELIST does, or a lone process of Open MPI 4 aborts.
_SLURMS = re.compile(r"(SLURM|SRUN|SBATCH|PMIX?)_\w+")
_HARMLESS = re.compile(
    r"SLURM_(CONF\w*|CLUSTER_NAME|TMPDIR|RESTART_COUNT|CPUS_PER_TASK|CPUS_ON_NODE|ARRAY_\w+|STEP_NODELIST|NODELIST|JOBID"
    r"|JOB_(ID|ACCOUNT|PARTITION|QOS|USER|NODELIST|END_TIME))"
)
# With these `srun` would bind GPUs to tasks. That can cut NCCL off from a node's other ranks, and Slurm 22.05 then
# gives some tasks none at all. Without them each task is shown all that the job has on its node.
_BINDING = ("SLURM_GPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_TRES_BIND", "SLURM_GPU_BIND")
# Or `mpirun` would take the whole job's nodes for its own, and have `srun` start its ranks there.
_MPI_WITHOUT_SLURM = {f"{library}_MCA_{part}": "^slurm" for library in ("OMPI", "PRTE") for part in ("plm", "ras")}
_MPI_WITHOUT_SLURM |= {"HYDRA_LAUNCHER": "fork", "HYDRA_RMK": "user"}


@frozen
class GivenGpus:
    indexes: list[int]  # as the node counts them
    cuda_devices: list[str]  # as CUDA must be told, which under cgroups is another count
    warning: str = ""


def job_id(env: Mapping[str, str]) -> str:
    """As `squeue` shows it."""
    array = env.get("SLURM_ARRAY_JOB_ID")
    return f"{array}_{env['SLURM_ARRAY_TASK_ID']}" if array else env["SLURM_JOB_ID"]


def restarts(env: Mapping[str, str]) -> int:
    return int(env.get("SLURM_RESTART_COUNT", 0))


def srun_options(env: Mapping[str, str], workers: int) -> list[str]:
    """A task that ends must not end the others, which have their logs and files to save."""
    options = [f"--ntasks={workers}", "--distribution=block", "--kill-on-bad-exit=0", "--wait=0", "--mpi=none"]
    cpus = env.get("SLURM_CPUS_PER_TASK")  # which 22.05 and 23.02 do not pass on by themselves
    return [*options, "--export=ALL", "--input=none", *([f"--cpus-per-task={cpus}"] if cpus else [])]


def srun_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Without binding, a task may use all the CPUs that the job has on its node. Some sites bind it to one."""
    return {name: value for name, value in env.items() if name not in _BINDING} | {"SLURM_CPU_BIND": "quiet,none"}


def gpus_of(env: Mapping[str, str], count: int) -> GivenGpus:
    """The task's part of the GPUs that the job has on its node."""
    first = int(env["SLURM_LOCALID"]) * count
    part = slice(first, first + count)
    visible = [name for name in env.get("CUDA_VISIBLE_DEVICES", "").split(",") if name and name != "NoDevFiles"]
    if count and not visible:
        warning = "Slurm has not said which GPUs are this job's, so other jobs may be using the same."
        return GivenGpus(list(range(first, first + count)), [], warning)
    if len(visible[part]) < count:
        raise OSError(f"Slurm shows it the GPUs {','.join(visible)}, too few for its node's workers with {count} each")
    on_node = env.get("SLURM_STEP_GPUS", "").split(",")
    for names in (on_node, visible):
        if len(names) == len(visible) and all(name.isdecimal() for name in names):
            return GivenGpus(list(map(int, names[part])), visible[part])
    return GivenGpus(list(range(first, first + count)), visible[part])


def job_variables(env: Mapping[str, str], plan: Plan) -> dict[str, str]:
    """The variables of a task, as its worker's job should see them.

    Frameworks take their ranks from Slurm's, and expect a task for each GPU. So each worker is shown as a node with one
    task, which fits, since it sees only its own GPUs. Where an engine starts a process for each GPU, they would all get
    that task's rank, so it is not shown.
    """
    rank, workers = env["SLURM_PROCID"], str(plan.shape.workers)
    shown = {"SLURM_NODEID": rank, "SLURM_NNODES": workers, "SLURM_JOB_NUM_NODES": workers}
    shown |= {"SLURM_STEP_NUM_NODES": workers, "SLURM_GPUS_ON_NODE": str(plan.shape.gpus)}
    shown["SLURM_JOB_NAME"] = "interactive"  # on which Lightning takes neither ranks nor requeueing from Slurm
    shown["SLURM_OVERLAP"] = "1"  # or Slurm's own `srun` would wait for ever for the CPUs that its worker has
    if plan.engine == "none" or plan.shape.gpus <= 1:
        shown |= {"SLURM_PROCID": rank, "SLURM_NTASKS": workers, "SLURM_NPROCS": workers, "SLURM_LOCALID": "0"}
        shown["SLURM_NTASKS_PER_NODE"] = "1"
    kept = {name: value for name, value in env.items() if not _SLURMS.fullmatch(name) or _HARMLESS.fullmatch(name)}
    return _MPI_WITHOUT_SLURM | kept | shown


def address_of(env: Mapping[str, str], interface: str) -> tuple[str, str]:
    """By default the one from which this node reaches the job's first, which is on the network that Slurm uses."""
    own, first = "", env.get("SLURM_LAUNCH_NODE_IPADDR", "")
    family = socket.AF_INET6 if ":" in first else socket.AF_INET
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((first, 9))  # which sends nothing
        own = probe.getsockname()[0]
    return network.find("" if own.startswith("127.") or own == "::1" else own, interface or None)


def node_folder(env: Mapping[str, str], scratch: str, share: Path, pool: str, node: str) -> Path:
    """The user's folder on a node, for all jobs of a pool."""
    top = os.path.expandvars(os.path.expanduser(scratch)) or env.get("SLURM_TMPDIR") or env.get("TMPDIR") or "/tmp"
    if unset := re.search(r"\$\{?\w+\}?", top):
        raise OSError(f"the pool's `scratch` uses {unset[0]}, which is not set there")
    try:
        return home_in(Path(top), share, pool, node)
    except HostError as error:
        raise OSError(f"{error.message} {error.next_step}".rstrip(".")) from None
