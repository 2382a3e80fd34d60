"""What to write in a job file in place of a field of SkyPilot's, dstack's or Azure ML's."""

import re
from typing import Any

from gpuyard.spec.problems import FieldPath

RENAMED = {
    "commands": "command",
    "compute": "pool",
    "dependencies": "packages",
    "display_name": "name",
    "entrypoint": "command",
    "environment_variables": "env",
    "envs": "env",
    "experiment_name": "name",
    "fleets": "pool",
    "init": "setup",
    "max_duration": "timeout",
    "nodes": "workers",
    "num_nodes": "workers",
    "registry_auth": "registry",
    "requirements": "packages",
    "retry": "retries",
    "run": "command",
    "search_space": "sweep",
    "stop_duration": "grace",
    "workdir": "code",
}

# Said after the new name, where the value has another form too.
_FORMS = {
    "commands": "Write the lines as one text, under `command: |`, with `strict: true`. A list is one command's words.",
    "compute": "Give the name of one of the stack's pools, without `azureml:`.",
    "envs": "A name whose value comes from your shell goes in `secrets`.",
    "fleets": "Give the name of one of the stack's pools.",
    "registry_auth": "It takes `username`, and in `password_secret` the name of a variable that holds the password.",
    "retry": "It is a count. A lost or evicted node is retried without it.",
    "search_space": "Give each variable a list or a range, as in `sweep: {LR: [0.01, 0.1]}`. The command reads `$LR`.",
}

_INPUTS = (
    "Name the data in `inputs`, as in `inputs: {data: ./data}`, and read it at `$GPUYARD_INPUT_DATA`. "
    "What a job must write and find again goes in `checkpoints`."
)
_OF_THE_POOL = "The stack file says which machines a pool has, and where. Choose among its pools with `pool`."
_NOT_NEEDED = "gpuyard has no use for it. Remove it."

ADVICE = {
    **dict.fromkeys(["file_mounts", "files", "volumes", "volume_mounts"], _INPUTS),
    **dict.fromkeys(["backends", "regions", "availability_zones", "instance_types", "instances"], _OF_THE_POOL),
    **dict.fromkeys(["reservation", "creation_policy", "backend_options", "queue_settings", "config"], _OF_THE_POOL),
    **dict.fromkeys(["description", "tags", "properties"], "Make it a comment, or put `x-` before its name."),
    **dict.fromkeys(["home_dir", "single_branch", "startup_order", "stop_criteria", "shell"], _NOT_NEEDED),
    **dict.fromkeys(["python", "nvcc"], "Choose an `image` that has it, and list Python packages in `packages`."),
    **dict.fromkeys(["ports", "services"], "Remove it, and reach a port with `gpuyard forward RUN PORT`."),
    **dict.fromkeys(["ide", "inactivity_duration"], "Remove it. `gpuyard dev` holds a worker for a shell or editor."),
    **dict.fromkeys(["privileged", "docker"], "A job's container is never privileged. `image: host` runs without one."),
    "$schema": "Remove it. For an editor, `gpuyard schema job` prints this file's schema.",
    "type": "Remove it. `gpuyard train` runs the file as a batch job, and `gpuyard dev` opens a shell in its place.",
    "environment": "Write `image: NAME`, or `build: Dockerfile`, and list Python packages in `packages`. "
    "Variables go in `env`.",
    "distribution": "Write `engine: pytorch` or `engine: tensorflow`, and the number of nodes in `workers`.",
    "limits": "Write `timeout`, as in `timeout: 2h`, at the top level.",
    "outputs": "Remove it. What the command writes to its working folder or to `$GPUYARD_OUTPUT` is kept.",
    "identity": "Remove it. Pass credentials by `secrets`, as in `secrets: [HF_TOKEN]`.",
    "trial": "Move its `command` and `code` to the top level, beside `sweep`.",
    "objective": "Write `search: {metric: NAME, goal: min}`, or `goal: max`.",
    "sampling_algorithm": "Remove it. A `sweep` runs every combination, or with `search: {trials: N}` a sample.",
    "early_termination": "Write `search: {stop_early: true}`.",
    "repos": "Write `code: FOLDER` for a checkout here, or clone the repository in `setup`.",
    "working_dir": "The command starts in a copy of `code`. Name that folder there, or begin the command with `cd`.",
    "user": "A container runs as you, or as root with `root: true`.",
    "spot_policy": "Set `spot: true` on a pool in the stack file, and choose that pool with `pool`.",
    "max_price": "Set `max_price` on a spot pool in the stack file. `budget` limits what a whole run may cost.",
    "idle_duration": "Set `idle` on the pool in the stack file.",
    "utilization_policy": "The nearest is `stall_timeout`, which stops a run that shows no sign of life.",
    "schedule": "Start `gpuyard train` from cron or from a scheduled pipeline.",
    "service": "gpuyard runs jobs that end, and serves no models. Remove it.",
}

# The keys below `resources`, and the field that takes the place of each. All others describe a pool.
_RESOURCES = {
    "accelerators": "gpus",
    "cpu": "cpus",
    "cpus": "cpus",
    "gpu": "gpus",
    "image_id": "image",
    "instance_count": "workers",
    "job_recovery": "retries",
    "memory": "memory",
}


def advise(path: FieldPath, value: Any) -> str | None:
    """For a value that a job file may not have at `path`. None unless it looks like another tool's."""
    match path, value:
        case ("resources",), _:
            return _resources(value if isinstance(value, dict) else {})
        case (str(key),), _ if key in RENAMED:
            return f"Did you mean `{RENAMED[key]}`? {_FORMS.get(key, '')}".strip()
        case (str(key),), _ if key in ADVICE:
            return ADVICE[key]
        case ("env",), list():
            return "expected a mapping, like `{LR: 0.1}`. A name whose value comes from your shell goes in `secrets`."
        case ("secrets",), dict():
            return "expected a list of names, like `[HF_TOKEN]`. Their values come from your shell's variables."
        case ("priority",), str() if value.isdecimal():
            return "expected `low`, `normal` or `high`."
        case ("inputs", str(name)), dict():
            return f"expected only the path, like `{name}: ./data`. The job finds it at $GPUYARD_INPUT_{name.upper()}."
        case ("inputs", _), str() if value.startswith("azureml:"):
            return "is in an Azure ML workspace. Download it, and give its path here or on a share."
        case ("inputs", _), str() if re.fullmatch(r"-?\d*\.?\d+(e-?\d+)?|true|false", value, re.IGNORECASE):
            return f"`{value}` is no file or folder here. A plain value goes in `env`."
    return None


def _resources(block: dict[str, Any]) -> str:
    moves = [
        f"`{key}`" if _RESOURCES[key] == key else f"`{key}` as `{_RESOURCES[key]}`"
        for key in block
        if key in _RESOURCES
    ]
    advice = f"Write {', '.join(moves) or '`gpus`, `cpus`, `memory` and `workers`'} at the top level."
    if not block.keys().isdisjoint(["accelerators", "gpu"]):
        advice += " `gpus` is only a count for each worker."
    return f"{advice} The kind of GPU or machine, its disk and spot pricing belong to a `pool` in the stack file."
