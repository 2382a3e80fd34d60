"""A Batch AI job as the fields of a job file."""

import re
from collections.abc import Collection, Mapping
from dataclasses import field
from typing import Any

from gpuyard.batchai.cluster import pool_name
from gpuyard.batchai.credentials import Credentials
from gpuyard.batchai.folders import BatchFolders, read_folders
from gpuyard.batchai.mounts import CLUSTER_ROOT, JOB_ROOT
from gpuyard.batchai.shell import mentioned, read_variables, relocated, rooted, word
from gpuyard.batchai.source import JsonValue
from gpuyard.batchai.toolkits import Launch
from gpuyard.frozen import frozen

# All are set in every job, since the scripts that it calls may read any.
_FOLDERS = {
    CLUSTER_ROOT: '"$PWD/.batchai/mounts"',
    JOB_ROOT: '"$PWD/.batchai/job-mounts"',
    "AZ_BATCHAI_JOB_TEMP_DIR": '"$PWD/.batchai/temp"',
    "AZ_BATCHAI_JOB_TEMP": '"$PWD/.batchai/temp/job"',
    "AZ_BATCHAI_SHARED_JOB_TEMP": '"$GPUYARD_CHECKPOINTS/temp-$GPUYARD_RUN-$GPUYARD_ATTEMPT"',
    "AZ_BATCHAI_STDOUTERR_DIR": '"$GPUYARD_OUTPUT"',
}
_PLACE = {
    "AZ_BATCHAI_TASK_INDEX": '"$GPUYARD_RANK"',
    "AZ_BATCHAI_NUM_GPUS": '"$GPUYARD_GPUS"',
    "AZ_BATCHAI_NUM_GPUS_PER_NODE": '"$GPUYARD_GPUS"',
    "AZ_BATCHAI_WORKER_HOSTS": '"$GPUYARD_PEERS"',
    "AZ_BATCH_HOST_LIST": '"$GPUYARD_HOSTS"',
}
_UNSET = {
    "AZ_BATCHAI_MPI_HOST_FILE": "the job does not launch MPI",
    "AZ_BATCHAI_PREV_OUTPUT_": "what a retry needs belongs in $GPUYARD_CHECKPOINTS",
    "AZ_BATCHAI_INPUT_": "the job declares no such input",
    "AZ_BATCHAI_OUTPUT_": "the job declares no such output",
}
_TIME_SPAN = re.compile(r"(?:(\d+)(?:\.| days?, ))?(\d+):(\d+):(\d+)(?:\.\d+)?")  # `az` wrote "2 days, 3:00:00"
_ISO_DURATION = re.compile(r"P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(?:\.\d+)?S)?)?", re.IGNORECASE)


@frozen
class Destination:
    """What is known of where the job will run."""

    pools: Collection[str] = ()
    shares: Collection[str] = ()
    places: Mapping[str, str] = field(default_factory=dict)  # an input for a mount, by the mount's path


def job_fields(job: JsonValue, name: str, launch: Launch, credentials: Credentials, to: Destination) -> dict[str, Any]:
    env, secrets = read_variables(job, credentials, taken=["CUDA_VISIBLE_DEVICES"])
    expanding = {key: word(value) for key, value in env.items() if mentioned(rooted(value))}
    folders = read_folders(job, to.shares, to.places)
    variables = _FOLDERS | _PLACE | launch.variables | folders.variables | expanding
    paths = {*_FOLDERS, *folders.variables, "AZ_BATCHAI_MPI_HOST_FILE"}
    preparation = relocated(job.child("jobPreparation").text("commandLine").strip(), paths)
    setup, command = _setup(variables, folders, preparation), relocated(launch.command, paths)
    for unset in sorted(mentioned(f"{setup}\n{command}") - {*variables, *env, *secrets}):
        if unset.startswith("AZ_BATCH"):
            why = next((why for start, why in _UNSET.items() if unset.startswith(start)), "nothing here matches it")
            job.notes.append(f"${unset} is used but not set: {why}.")
    job.skip("schedulingPriority", "priority", why="left out. To start before or after other runs, set `priority`.")
    if not launch.gpus:
        job.notes.append("A worker gets 1 GPU, where the pool has any. Batch AI gave it a node: set `gpus` for more.")
    if launch.engine == "mpi":
        job.notes.append("It is launched by Open MPI, which its image or host must have. Intel MPI is not launched.")

    container = _container(job, launch)
    setup, command = credentials.lift(setup), credentials.lift(command)
    secrets += credentials.variables
    if credentials.variables:
        names = ", ".join(credentials.variables)
        job.notes.append(f"What looked like a key or password in a command is now a secret: {names}.")
    if needed := [*secrets, *(["REGISTRY_PASSWORD"] if "registry" in container else [])]:
        job.notes.append(f"No secret's value is copied. Export {', '.join(needed)} before you submit.")
    return {
        "name": name[:100],
        "engine": None if launch.engine == "none" else launch.engine,
        "pool": _pool(job, to.pools),
        "workers": min(launch.workers, 4096),
        "gpus": launch.gpus,
        **container,
        "timeout": _timeout(job.child("constraints")),
        "inputs": folders.inputs,
        "env": {key: value for key, value in env.items() if key not in expanding},
        "secrets": secrets,
        "setup": setup,
        "command": command,
    }


def _setup(variables: Mapping[str, str], folders: BatchFolders, preparation: str) -> str:
    lines = ["# Batch AI's variables and folders", *(f"export {name}={value}" for name, value in _in_order(variables))]
    lines += [f'mkdir -p "${CLUSTER_ROOT}" "${JOB_ROOT}" "$AZ_BATCHAI_JOB_TEMP" "$AZ_BATCHAI_SHARED_JOB_TEMP"']
    lines += [*(f'mkdir -p "${name}"' for name in folders.outputs), *folders.links]
    if preparation:  # it had a shell of its own, and only its last status counted
        lines += ["# jobPreparation", "(", "set +e", preparation, ")"]
    return "\n".join([*lines, ""])


def _in_order(variables: Mapping[str, str]) -> list[tuple[str, str]]:
    """Each after those that it uses."""
    left, ordered = dict(variables), []
    uses = {name: mentioned(value) - {name} for name, value in variables.items()}
    while left:
        name = next((name for name in left if not any(used in left for used in uses[name])), next(iter(left)))
        ordered.append((name, left.pop(name)))
    return ordered


def _container(job: JsonValue, launch: Launch) -> dict[str, Any]:
    settings = job.child("containerSettings")
    settings.skip("shmSize", why="left out: /dev/shm is half of a worker's memory.")
    source = settings.child("imageSourceRegistry")
    image = source.text("image").strip()
    server = re.sub(r"^https?://", "", source.text("serverUrl").strip()).rpartition("@")[2].partition("/")[0]
    login = source.child("credentials")
    login.skip("password", "passwordSecretReference")
    username = login.text("username")
    if server and not server.endswith("docker.io") and not image.lower().startswith(f"{server.lower()}/"):
        image = image and f"{server}/{image}"
    if not re.fullmatch(r"\w[\w.:/@-]*", image):
        was = "Its image's name is not valid" if image else "It ran on the node's own software"
        has_image = launch.engine not in ("none", "mpi")
        now = f"in the {launch.engine} image" if has_image else "on the host, which has no toolkit"
        job.notes.append(f"{was}, and it now runs {now}. Set `image` or `build` for another.")
        return {}
    source.note("image", "is kept. An image from Batch AI's time may be too old for today's GPUs.")
    registry = {"registry": {"username": username, "password_secret": "REGISTRY_PASSWORD"}} if username else {}
    return {"image": image, **registry, "root": True}  # preparation steps expect to install packages


def _pool(job: JsonValue, pools: Collection[str]) -> str | None:
    cluster = job.child("cluster").text("id").rstrip("/").rpartition("/")[2]
    if not cluster:
        return None
    if (name := pool_name(cluster)) in pools:
        return name
    job.note("cluster", f"the stack has no pool `{name}`, so the job takes the first that fits.")
    return None


def _timeout(constraints: JsonValue) -> str:
    text = constraints.text("maxWallClockTime").strip()[:40]
    parts = _TIME_SPAN.fullmatch(text) or _ISO_DURATION.fullmatch(text)
    amounts = zip(parts.groups("0") if parts else "0000", "dhms", strict=True)
    limit = "".join(f"{int(amount)}{unit}" for amount, unit in amounts if 0 < int(amount) < 10**9)
    if text and not limit:
        constraints.note("maxWallClockTime", "is not a duration, so Batch AI's default of 7 days is used.")
    return limit or "7d"
