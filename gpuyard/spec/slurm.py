"""The stack of provider `slurm`: a cluster on which you have an account."""

import re
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from gpuyard.spec.pool import BaseStack
from gpuyard.spec.schema import ONE_OR_MANY, Label, Model, ShellLines, Text, choice, matching
from gpuyard.spec.ssh import HostText, InterfaceName, PythonName, SshAccess

# The options of sbatch that would undo gpuyard's own, each with what to use in its place.
_TAKEN = {
    "-p --partition": "Use the pool's `partition`.",
    "-n --ntasks -N --nodes": "Use the job's `workers`. For one worker a node, pass `--ntasks-per-node=1`.",
    "-G --gpus --gpus-per-node --gpus-per-task --gpus-per-socket --ntasks-per-gpu": "Use the job's `gpus`.",
    "-a --array": "Use the job's `sweep`.",
    "-o --output -e --error --open-mode -i --input": "`gpuyard logs` shows the output.",
    "-J --job-name": "Use the job's `name`.",
    "-D --chdir": "A worker runs in its own copy of the code.",
    "--export --export-file": "Use the job's `env`, or the pool's `prelude`.",
    "--signal": "Your command gets TERM shortly before the time limit, and is then started again.",
    "--container --container-image": "Pyxis is not supported. Use `runtime: apptainer` and the job's `image`.",
    "-M --clusters": "Name a login node of that cluster.",
    "--wrap -W --wait --parsable --test-only -Q --quiet -h --help -V --version --usage": "Leave it out.",
}


def _sbatch_options(typed: list[str]) -> list[str]:
    """`-C ib` may be one item or two. Either way it becomes one word, as `--constraint=ib` is."""
    options: list[str] = []
    for item in (item.strip() for item in typed):
        if not item.startswith("-") and options and re.fullmatch(r"-\w|--[\w-]+", options[-1]):
            item = f"{options.pop()} {item}"  # noqa: PLW2901
        if not (parts := re.fullmatch(r"(--\w[\w-]*|-\w)(?:=|\s+)?(.*)", item, re.DOTALL)):
            raise ValueError(f"`{item}` is not an option of sbatch. Write it like `--constraint=ib`.")
        name, value = parts.groups()
        if re.search(r"\s--?[a-zA-Z]", value):
            raise ValueError(f"`{item}` holds several options. Give each as an item of the list.")
        if advice := next((advice for names, advice in _TAKEN.items() if name in names.split()), None):
            raise ValueError(f"`{name}` cannot be passed on. {advice}")
        if name == "--gres" and re.search(r"(^|,)(gres[:/])?gpu\b", value):
            raise ValueError("gpuyard asks for the GPUs itself. Use the job's `gpus`, and the pool's `gpu_type`.")
        if name == "--nice" and not re.fullmatch(r"([+-]?\d{1,10})?", value):
            raise ValueError(f"`{item}` needs a whole number, like `--nice=0`.")
        options.append(f"{name}={value}" if value and name.startswith("--") else f"{name}{value}")
    return options


SlurmName = Annotated[Text, matching(r"[^\s:|]+", "give the name as Slurm shows it")]
ClusterPath = Annotated[
    Text,
    matching(r"(/|~/|\$[A-Za-z_{])[^\\]*", "give a path that starts with /, ~/ or a variable, and has no backslash"),
]


class SlurmPool(Model):
    login: HostText | None = None
    """The login node: [user@]name[:port], or an alias in your SSH config. Leave it out on the cluster itself."""
    share: ClusterPath
    """The folder that holds the runs, mounted on the login and compute nodes. It may use variables, like `$USER`."""
    partition: SlurmName | None = None
    """One partition, or several with commas between them. Default: the cluster's."""
    account: SlurmName | None = None
    """The account to charge."""
    qos: SlurmName | None = None
    """The quality of service to ask for."""
    gpu_type: SlurmName | None = None
    """The type of GPU, as `sinfo -o %G` names it. Default: any."""
    options: Annotated[list[Text], ONE_OR_MANY, AfterValidator(_sbatch_options)] = Field(default_factory=list)
    """More options for `sbatch`, like `--constraint=ib`."""
    prelude: ShellLines = ""
    """Lines for bash, like `module load python`. They run before anything else, on the login node and in each job."""
    runtime: Annotated[Literal["host", "apptainer"], choice("host", "apptainer")] = "host"
    """Where workers run. On a `host` pool a job's image is not used."""
    scratch: ClusterPath | None = None
    """A folder on each compute node, for working folders and caches. Default: $SLURM_TMPDIR, $TMPDIR or /tmp."""
    interface: InterfaceName | None = None
    """The network interface on which workers reach each other. Default: the one that Slurm itself uses."""
    python: PythonName | None = None
    """The Python that runs gpuyard's own part, by name or path. Default: `python3`, or else the newest `python3.N`."""


class SlurmStack(BaseStack):
    provider: Literal["slurm"] = "slurm"
    ssh: SshAccess = Field(default_factory=SshAccess)
    """How to sign in to the login node."""
    pools: Annotated[dict[Label, SlurmPool], Field(min_length=1)]
    """The pools, by name."""

    knows_its_nodes: ClassVar[bool] = False
