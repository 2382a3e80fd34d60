"""The arguments of a worker's container."""

from dataclasses import field

from gpuyard.frozen import frozen
from gpuyard.plan.value import Plan
from gpuyard.plan.worker import Folders

LABEL = "gpuyard.worker"
MARK = "GPUYARD_WORKER_ID"  # in the environment of all a worker's processes, so that none can be lost

_ROOT = "/gpuyard"
FIRST_PROCESS = f"{_ROOT}/control/container.sh"
_MIN_SHM_BYTES = 2 * 1024**3


@frozen
class ContainerHost:
    """What the container needs to know of its node."""

    user: str  # uid:gid of the node's user, as a container sees it
    memory_bytes: int
    cpus: float
    gpu_uuids: list[str] = field(default_factory=list)
    infiniband: bool = False
    nccl_files: list[str] = field(default_factory=list)  # the node's NCCL settings, and the topology that they name
    groups: list[int] = field(default_factory=list)  # the user's others, by which a team's data is often read
    is_rootless: bool = False
    limits_cpus: bool = True
    limits_memory: bool = True


def inside(outside: Folders) -> Folders:
    inputs = {name: f"{_ROOT}/inputs/{name}/{path.rpartition('/')[2]}" for name, path in outside.inputs.items()}
    return Folders(
        code=f"{_ROOT}/code",
        control=f"{_ROOT}/control",
        output=f"{_ROOT}/output",
        checkpoints=f"{_ROOT}/checkpoints",
        inputs=inputs,
        cache=f"{_ROOT}/cache" if outside.cache else "",
        packages=f"{_ROOT}/packages" if outside.packages else "",
    )


def accounts(plan: Plan, user: str) -> dict[str, str]:
    """Files for /etc, mounted from the control folder. No image knows a node's user, and Hadoop insists on a name."""
    if plan.root or user.startswith("0:"):
        return {}
    home = f"{_ROOT}/control/home"
    return {
        "passwd": f"root:x:0:0::/root:/bin/sh\ngpuyard:x:{user}::{home}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        "group": f"root:x:0:\ngpuyard:x:{user.partition(':')[2]}:\nnogroup:x:65534:\n",
    }


def create_arguments(plan: Plan, worker_id: str, image: str, folders: Folders, machine: ContainerHost) -> list[str]:
    """For `docker create`. No variable of the job is among them, for anyone on the node can read a command line."""
    within, shape = inside(folders), plan.shape
    shm_bytes = max(_MIN_SHM_BYTES, (shape.memory_bytes or machine.memory_bytes) // 2)
    arguments = [
        *_common(worker_id, folders),
        f"--name=gpuyard-{worker_id}",
        "--network=host",
        "--cap-drop=NET_RAW",  # raw sockets would get round the rule that keeps a node's identity from its jobs
        f"--user={'0:0' if plan.root else machine.user}",
        f"--shm-size={shm_bytes}",
        f"--workdir={within.code}",
        f"--env={MARK}={worker_id}",
        *(mount(path, within.inputs[name], read_only=True) for name, path in folders.inputs.items()),
        *(mount(f"{folders.control}/{name}", f"/etc/{name}", read_only=True) for name in accounts(plan, machine.user)),
        *(f"--group-add={group}" for group in machine.groups),
    ]
    if machine.gpu_uuids:
        arguments.append(f'--gpus="device={",".join(machine.gpu_uuids)}"')  # the quotes are part of Docker's syntax
    else:  # NVIDIA's images ask for all GPUs, and get them where its runtime is Docker's default
        arguments.append("--env=NVIDIA_VISIBLE_DEVICES=void")
    if shape.cpus and machine.limits_cpus:  # else Docker would refuse it
        arguments.append(f"--cpus={min(shape.cpus, machine.cpus):g}")
    if shape.memory_bytes and machine.limits_memory:
        arguments += [f"--memory={shape.memory_bytes}", f"--memory-swap={shape.memory_bytes}"]
    if machine.infiniband:
        arguments += ["--device=/dev/infiniband", "--cap-add=IPC_LOCK"]
        if not machine.is_rootless:  # which may not raise a limit
            arguments.append("--ulimit=memlock=-1")
        arguments += [mount(path, path, read_only=True) for path in machine.nccl_files]
    return [*arguments, "--entrypoint=/bin/sh", image, FIRST_PROCESS, within.control]


def script_arguments(worker_id: str, image: str, folders: Folders, user: str, account_files: list[str]) -> list[str]:
    """For `docker run`: a shell that reads a script from its input."""
    within = inside(folders)
    return [
        *_common(worker_id, folders),
        *("--rm", "--interactive", "--network=host", "--cap-drop=NET_RAW", "--env=NVIDIA_VISIBLE_DEVICES=void"),
        f"--user={user}",
        f"--workdir={within.code}",
        *(mount(f"{folders.control}/{name}", f"/etc/{name}", read_only=True) for name in account_files),
        *("--entrypoint=/bin/sh", image, FIRST_PROCESS, within.control, "script"),
    ]


def reclaim_arguments(worker_id: str, image: str, folders: Folders, user: str) -> list[str]:
    """For `docker run`: give back to the user what a container wrote as another."""
    within = inside(folders)
    owned = [within.code, within.control, within.output, within.checkpoints, *filter(None, [within.cache])]
    options = ["--rm", "--network=none", "--user=0:0", "--entrypoint=chown"]
    return [*_common(worker_id, folders), *options, image, "-R", "-h", user, *owned]


def _common(worker_id: str, folders: Folders) -> list[str]:
    within = inside(folders)
    return [
        f"--label={LABEL}={worker_id}",
        "--pull=never",
        "--log-driver=none",  # or Docker would keep a copy of the log, with the secrets unmasked
        mount(folders.code, within.code),
        mount(folders.control, within.control),
        mount(folders.output, within.output),
        mount(folders.checkpoints, within.checkpoints),
        *([mount(folders.cache, within.cache)] if folders.cache else []),
        *([mount(folders.packages, within.packages, read_only=True)] if folders.packages else []),
    ]


def mount(source: str, target: str, read_only: bool = False) -> str:
    """Docker reads the value as a line of CSV."""
    fields = ["type=bind", f"source={source}", f"target={target}", *(["readonly"] if read_only else [])]
    return "--mount=" + ",".join(
        '"' + text.replace('"', '""') + '"' if {",", '"'} & set(text) else text for text in fields
    )
