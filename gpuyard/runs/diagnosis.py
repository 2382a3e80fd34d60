"""Common causes of failure, recognised by a worker's last lines, each with a next step."""

import re
import shlex

from gpuyard.engines import signs
from gpuyard.plan.value import Plan
from gpuyard.runs.journal import Exit

_OUT_OF_MEMORY = "The worker ran out of host memory. Raise `memory`, load less at once, or use a larger node."
MOVE_SCRATCH = "Set the pool's `scratch` to a folder on another disk; for a `local` stack, set GPUYARD_HOME."

# The first match wins, so the more specific come first. `{0}` is the pattern's first group.
_CAUSES = [
    (
        r"CUDA out of memory|CUDA_ERROR_OUT_OF_MEMORY|OOM when allocating|CUDA error: out of memory"
        r"|CUBLAS_STATUS_ALLOC_FAILED|RESOURCE_EXHAUSTED: Out of memory",
        "The GPU ran out of memory. Lower the batch size, use mixed precision, or choose a larger GPU.",
    ),
    (
        r"driver version is insufficient|NVIDIA driver on your system is too old|unsatisfied condition: cuda"
        r"|unsupported display driver / cuda driver",
        "The node's NVIDIA driver is too old for this image. Use an image for an older CUDA, or update the driver.",
    ),
    (
        r"[Dd]river/library version mismatch",
        "The node's NVIDIA driver was upgraded while the old one was loaded. Restart the node.",
    ),
    (
        r"failed to add device rules",
        "NVIDIA's container toolkit may not change cgroups on the node. For rootless Docker, run "
        "`sudo nvidia-ctk config --set nvidia-container-cli.no-cgroups=true --in-place` there.",
    ),
    (
        r"host's network namespace when user namespaces are enabled",
        "Docker on the node has `userns-remap`, which denies containers the host's network. Turn that off, or set "
        "`image: host`.",
    ),
    (
        r"could not select device driver|failed to discover GPU vendor",
        "Docker on the node cannot hand out GPUs. Install nvidia-container-toolkit there, and restart Docker.",
    ),
    (
        r"Cannot connect to the Docker daemon|connect to the [Dd]ocker (?:daemon|API)|Docker is not installed",
        "Docker cannot be used on the node. Start it and add the user to the `docker` group, or set `image: host`.",
    ),
    (
        r"manifest unknown|manifest for \S+ not found|repository \S+ not found|failed to resolve reference.*not found",
        "The image was not found. Check its name and tag.",
    ),
    (
        r"pull access denied|no basic auth credentials|unauthorized: authentication"
        r"|denied: requested access|/v2/.*401 Unauthorized",
        "The registry refused the image. Check its name, or sign in with the job's `registry` field.",
    ),
    (
        rf"insufficient shared memory|out of shared memory|{signs.OUT_OF_SHARED_MEMORY}|Bus error"
        r"|(?:creating|extend|allocate) (?:shared memory|/dev/shm)|/dev/shm\S*: No space",
        "Shared memory ran out. It is half of the worker's memory: raise `memory`, or use fewer loader processes.",
    ),
    (
        r"No space left on device|Disk quota exceeded",
        "A disk is full. Free some space on the node or the share; `gpuyard rm` removes old runs.",
    ),
    (r"\bMemoryError\b|std::bad_alloc|Cannot allocate memory|OutOfMemoryError", _OUT_OF_MEMORY),
    (
        r"(?m)^(?=.*(?:Permission denied|Read-only file system)).*/(?:gpuyard|cache)/packages/",
        "Installed packages are shared between runs, so they cannot be changed. For a copy of the worker's own, run "
        "`pip install --force-reinstall --no-deps NAME` in `setup`.",
    ),
    (
        r"setuptools.scm was unable to detect version",
        "The code is sent without its git history, so the project has no version. Set one as "
        "SETUPTOOLS_SCM_PRETEND_VERSION in `env`.",
    ),
    (
        r"(?s)could not install its packages.*No module named '?([\w.]+)",
        "A package needs `{0}` to be built, and does not say so. If the image has that, set UV_NO_BUILD_ISOLATION=1 "
        "in `env`.",
    ),
    signs.CLASH_OF_FRAMEWORKS,
    (
        r"multiarray failed to import|numpy\.dtype size changed|compiled (?:using|against) NumPy"
        r"|__import__> returned a result with an exception set",
        "A compiled package does not fit the version of another, most often NumPy. `packages` go on top of the "
        "image's or host's own, so loosen that pin, or pin the failing package too.",
    ),
    (
        r"No module named '?([\w.]+)",
        "The Python module `{0}` is missing. Name its package in `packages`, or use an image that has it.",
    ),
    (
        r"ncclSystemError|ncclInternalError|ncclUnhandledCudaError|ncclInvalidUsage|NCCL (?:error|WARN)",
        "NCCL could not be set up. Run again with `--set env.NCCL_DEBUG=INFO` to see the interface and link it chose.",
    ),
    (
        r"([^\s:]+): (?:command )?not found",
        "The program `{0}` was not found. Install it in `setup`, or use an image that has it.",
    ),
    (
        r"Invalid cross-device link",
        "The output and the checkpoints are on the share, so no file can be renamed into them from elsewhere. "
        "Write the temporary file beside its target, or use `shutil.move`.",
    ),
    (r"are you root\?", "This needs root. Set `root: true` to run as root in the container."),
]

LOST_A_PEER = re.compile(
    r"Connection (?:reset|closed) by (?:peer|remote peer)|Broken ?[Pp]ipe|remote process exited|ncclRemoteError"
    r"|Socket closed|failed to connect to all addresses|Collective ops is aborted|DistNetworkError|cannot reach rank"
    r"|lost another worker|waited \S+ s for the others"  # the bundled trainer's words
)


_MISSING_FILE = re.compile(
    r"No such file or directory|FileNotFoundError|does not exist|not found|(?:[Cc]an't|[Cc]ould not|[Cc]annot) find"
)
_NOT_EXECUTED = re.compile(
    r"\./\S+: .*Permission denied|Permission denied: '\./|bad interpreter|failed to map segment from shared object"
)
_LOST_ITS_GPUS = re.compile(r"Failed to initialize NVML(?!: Driver/library)|Can't initialize NVML")
_SHUT_OUT = re.compile(r"Permission denied|PermissionError|No module named|: (?:command )?not found")


def hint(record: Exit, plan: Plan | None = None) -> str:
    if record.out_of_memory:
        return _OUT_OF_MEMORY
    text = "\n".join([record.message, *record.tail])
    last_lines = record.tail[-8:]
    advice = (_left_out_of_code(last_lines, plan) or _checkpoint_link(last_lines, plan)) if plan else ""
    if record.noexec and (record.code == 126 or _NOT_EXECUTED.search(text)):
        return f"The working folder is on a disk that is mounted noexec, so no program in it can run. {MOVE_SCRATCH}"
    advice = advice or _common_cause(text) or _lost_gpus(text, plan)
    if record.image_user and _SHUT_OUT.search(text):
        return (
            f"{advice} The image was built for its user `{record.image_user}`, but the job runs as the node's user, "
            "who may not read that one's files. With `root: true` it can."
        ).strip()
    if advice:
        return advice
    if record.code == 137:
        return "The system kills a process like this when memory runs out. If nobody killed it, use less or get more."
    return ""


def _common_cause(text: str) -> str:
    for pattern, advice in _CAUSES:
        if found := re.search(pattern, text):
            return advice.format(*found.groups())
    return ""


def _lost_gpus(text: str, plan: Plan | None) -> str:
    if not _LOST_ITS_GPUS.search(text) or (plan and (not plan.shape.gpus or plan.simulated_gpus)):
        return ""
    if plan and not plan.image:
        return "The node's NVIDIA driver does not answer. `gpuyard doctor` shows what nvidia-smi says there."
    return (
        "The container lost its GPUs. With Docker's systemd cgroup driver, a `systemctl daemon-reload` on the node "
        "does that. `gpuyard doctor` says what to change; until then, `retries` starts a new container."
    )


def _left_out_of_code(lines: list[str], plan: Plan) -> str:
    """The hint for a job that misses a file which its submitter has."""
    complaints = "\n".join(line for line in lines if _MISSING_FILE.search(line))
    modules = {name.replace(".", "/") for name in re.findall(r"No module named '([\w.]+)'", "\n".join(lines))}

    def is_missed(path: str) -> bool:
        # At the start of a relative path, or after the working folder in an absolute one.
        named = rf"""(?:^|[\s'"`(=]|/code/)(?:\./)?{re.escape(path)}(?:[/'"`:,)]|\.?$|\.?\s)"""
        return bool(re.search(named, complaints, re.MULTILINE)) or path.removesuffix(".py") in modules

    for name, path in plan.inputs_in_code.items():
        if is_missed(path):
            variable, parent = f"$GPUYARD_INPUT_{name.upper()}", path.rpartition("/")[0]
            make_parent = f"mkdir -p {shlex.quote(parent)} && " if parent else ""
            return (
                f"`{path}` is the input {name}, so it is not sent with the code. Read it at {variable}, or link it in "
                f'`setup`: {make_parent}ln -s "{variable}" {shlex.quote(path)}'
            )
    for path in plan.ignored:
        if is_missed(path.rstrip("/")):
            return (
                f"`{path}` was not sent with the code, since .gitignore or another ignore file leaves it out. "
                f"Name it under `inputs` if it is data, or add the line `!/{path}` to .gpuyardignore."
            )
    return ""


def _checkpoint_link(lines: list[str], plan: Plan) -> str:
    text = "\n".join(lines)
    if plan.checkpoints and "Cannot call rmtree on a symbolic link" in text:
        return (
            "A checkpoint folder is a link, which `shutil.rmtree` removes only with gpuyard's hook on the PYTHONPATH. "
            'Add to that variable, as in PYTHONPATH="$PYTHONPATH:.", and do not replace it.'
        )
    for folder in plan.checkpoints:
        top = re.escape(folder.partition("/")[0])
        if re.search(rf"\b{top}\b.*(File|already) exists|File exists.*\b{top}\b", text):
            return (
                f"The checkpoint folder {folder} is made before the command starts. Use `mkdir -p` or `exist_ok=True`, "
                "and clone repositories in `setup`."
            )
    return ""


def lost_a_peer(record: Exit) -> bool:
    """Whether a failure looks like the consequence of another worker's."""
    return any(LOST_A_PEER.search(line) for line in [record.message, *record.tail])
