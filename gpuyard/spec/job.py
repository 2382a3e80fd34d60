"""A job file, with the overrides of `--set`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gpuyard.errors import Refused
from gpuyard.frozen import frozen
from gpuyard.spec.document import Document, load_document
from gpuyard.spec.job_results import CheckpointFolders, KeepPatterns, MetricPattern
from gpuyard.spec.job_search import MAX_SWEEP, SearchFields, SweepValues
from gpuyard.spec.job_sources import existing_file, existing_folder, input_source, packages_source
from gpuyard.spec.other_tools import advise
from gpuyard.spec.overrides import apply_overrides
from gpuyard.spec.problems import Place, SpecError, suggest
from gpuyard.spec.requirement import Requirement
from gpuyard.spec.schema import (
    FILE_VERSION,
    ONE_OR_MANY,
    TEXT_OR_LIST,
    Count,
    Duration,
    FieldError,
    Model,
    Positive,
    ShellLines,
    Size,
    Text,
    TimeLimit,
    Version,
    choice,
    matching,
    no_nul,
    validate,
)

# The shell that starts a job keeps these for itself, so no typed value could reach the job.
_SHELLS_OWN = {"_", "FUNCNAME", "LINENO", "OLDPWD", "PIPESTATUS", "PPID", "PWD", "SHELLOPTS"}
_SHELLS_OWN |= {"BASH", "BASHOPTS", "BASHPID", "BASH_ARGC", "BASH_ARGV", "BASH_COMMAND", "BASH_LINENO"}
_SHELLS_OWN |= {"BASH_SOURCE", "BASH_SUBSHELL", "BASH_VERSINFO", "BASH_VERSION"}


def _command(value: Any) -> str | list[str]:
    words = value if isinstance(value, list) else [value]
    if not all(isinstance(word, str) for word in words):
        raise ValueError("expected a shell line or a list of arguments. Put quotes around text that contains `: `.")
    if not words or not words[0].strip():
        raise ValueError("must not be empty.")
    return [no_nul(str(word)) for word in value] if isinstance(value, list) else no_nul(str(value))


def _not_reserved(name: str) -> str:
    if name.startswith("GPUYARD_"):
        raise ValueError("names that start with GPUYARD_ are set by gpuyard itself.")
    if name == "CUDA_VISIBLE_DEVICES":
        raise ValueError("is set by gpuyard, so that no GPU is shared. Ask for GPUs with `gpus`.")
    if name in _SHELLS_OWN:
        raise ValueError(f"the shell sets `{name}` itself, so the job would not see your value. Use another name.")
    return name


def _requirement(text: str) -> str:
    return str(Requirement.parse(text))


def _run_name(text: str) -> str:
    if not text.strip():
        raise ValueError("needs a run's id.")
    return text.strip()


_Identifier = matching(r"[A-Za-z_][A-Za-z0-9_]*", "use letters, digits and `_`, and start with no digit")
Variable = Annotated[str, _Identifier, AfterValidator(_not_reserved)]
EngineName = Literal["none", "tensorflow", "pytorch", "spark", "mpi"]
Priority = Literal["low", "normal", "high"]


class Registry(Model):
    username: Text
    """The user to sign in as, at the registry of `image`, or of `server`."""
    password_secret: Variable
    """The variable in the submitter's environment that holds the password. The job does not see it."""
    server: Annotated[str, matching(r"[\w.:-]+", "give a host name, with a port if it needs one")] | None = None
    """The registry's host. Needed only with `build`, for a private base image."""


class Job(Model):
    version: Version = FILE_VERSION
    """The version of this file's format."""
    name: Annotated[Text, Field(max_length=100)] | None = None
    """Shown in lists, and the start of a run's id. Default: the file's name, or its folder's for job.yaml."""
    command: Annotated[str | list[str], PlainValidator(_command), TEXT_OR_LIST]
    """A shell line, or a list of arguments that is run as it stands."""
    setup: ShellLines = ""
    """Shell lines that run first, in the same container. They stop at an error, and their exports reach the command."""
    packages: Annotated[str | list[str] | None, PlainValidator(packages_source), TEXT_OR_LIST] = None
    """A requirements file, a pyproject.toml with its uv.lock, or a list of requirements. Installed once, and kept."""
    strict: bool = False
    """Fail the run when a line of `command`, or a member of a pipeline, fails unnoticed. Otherwise it is a warning."""
    code: Annotated[Text, AfterValidator(existing_folder), Field(validate_default=True)] = "."
    """The folder that is snapshotted at submission. .gitignore and .gpuyardignore apply, by git's rules."""
    image: Annotated[str, matching(r"\w[\w.:/@-]*", "give an image name like `python:3.12`, or `host`")] | None = None
    """A container image, or `host` for none. Default: the engine's image, else `host`."""
    build: Annotated[Text, AfterValidator(existing_file)] | None = None
    """A Dockerfile to build on the pool, in place of `image`. Its folder is the build's context."""
    registry: Registry | None = None
    """How to sign in to a private registry."""
    root: bool = False
    """Run as root in the container, as `apt-get` needs. The results still belong to you."""
    engine: Annotated[EngineName, choice(*get_args(EngineName))] = "none"
    """The framework whose workers must find each other. With `spark`, the command runs once, on a Spark cluster."""
    pool: Annotated[list[Text], ONE_OR_MANY] = Field(default_factory=list)
    """A pool, or a list of pools in the order of fallback. Default: the stack's first pool that fits."""
    priority: Annotated[Priority, choice(*get_args(Priority))] = "normal"
    """A run of higher priority starts first. No run is ever stopped for another."""
    after: Annotated[list[Annotated[Text, AfterValidator(_run_name)]], ONE_OR_MANY] = Field(default_factory=list)
    """Runs or sweeps that must succeed before this one starts: ids, unique prefixes, or `last`."""
    workers: Annotated[int, Field(ge=1, le=4096)] = 1
    """How many copies of the command run. They start all together or not at all."""
    gpus: Count | None = None
    """GPUs a worker. Default: 1 on a pool with GPUs, else 0."""
    cpus: Positive | None = None
    """CPUs to set aside for a worker. In a container it is also a limit."""
    memory: Size | None = None
    """Memory to set aside for a worker. In a container it is also a limit."""
    inputs: dict[Annotated[str, _Identifier], Annotated[Text, AfterValidator(input_source)]] = Field(
        default_factory=dict
    )
    """Read-only data, by name: a path here, `share:NAME/PATH`, `node:/PATH`, or `run:RUN/PATH` in a run's output."""
    env: dict[Variable, Text] = Field(default_factory=dict)
    """Variables. Each value reaches the job as the text that was typed."""
    secrets: Annotated[list[Variable], ONE_OR_MANY] = Field(default_factory=list)
    """Variables read from the submitter's environment. They are kept out of records, and masked in logs."""
    keep: KeepPatterns = None
    """What to keep of the working folder, in git's pattern syntax, or `off`. Default: all that the command wrote."""
    checkpoints: CheckpointFolders = Field(default_factory=list)
    """Folders in the working folder that all workers and attempts share, and that `--resume` starts from."""
    metrics: dict[Text, MetricPattern] = Field(default_factory=dict)
    """Metrics to read from the log, each by a regular expression whose first group is the value."""
    retries: Count = 0
    """Further attempts after a failure or stall. Lost nodes are retried apart from this, up to 10 times."""
    timeout: TimeLimit = 0
    """The longest that the job may run, over all its attempts. Default: off."""
    queue_timeout: TimeLimit = 24 * 3600
    """The longest that it may wait for an attempt to start. Default: 24h, but off for a sweep and on Slurm."""
    stall_timeout: TimeLimit | None = None
    """Stop when no worker logs, reports a metric or checkpoints for this long. Default: 30m with several workers."""
    grace: Duration = 10
    """The time between TERM and KILL when a worker is stopped. Default: 10s."""
    budget: Positive | None = None
    """Stop the run when its running time, at the dry run's price, reaches this many USD."""
    require: dict[Text, Annotated[str, AfterValidator(_requirement)]] = Field(default_factory=dict)
    """Bounds on rank 0's last value of a metric, like `"<= 0.009"`. A miss or an absent metric fails the run."""
    sweep: dict[Variable, SweepValues] = Field(default_factory=dict)
    """Variables, each with a list of values or a range, like `{log_uniform: [1e-5, 1e-2]}`. Each trial is a run."""
    search: SearchFields | None = None
    """How a sweep's trials are drawn, how many run at once, and whether poor ones are stopped."""

    @field_validator("build")
    @classmethod
    def _one_source_of_image(cls, build: str | None, info: ValidationInfo) -> str | None:
        if build and info.data.get("image"):
            raise ValueError("cannot stand beside `image`. Keep one.")
        return build

    @field_validator("inputs")
    @classmethod
    def _inputs_differ_in_upper_case(cls, inputs: dict[str, str]) -> dict[str, str]:
        seen: dict[str, str] = {}
        for name in inputs:
            if (other := seen.setdefault(name.upper(), name)) != name:
                raise FieldError((name,), f"and `{other}` would both be GPUYARD_INPUT_{name.upper()}.")
        return inputs

    @field_validator("secrets")
    @classmethod
    def _secrets_are_not_in_env(cls, secrets: list[str], info: ValidationInfo) -> list[str]:
        for index, name in enumerate(secrets):
            if name in info.data.get("env", {}):
                raise FieldError((index,), f"`{name}` is in `env` too. Keep one.")
        return secrets

    @field_validator("sweep")
    @classmethod
    def _sweep_has_no_secret(cls, sweep: dict[str, SweepValues], info: ValidationInfo) -> dict[str, SweepValues]:
        for name in sweep:
            if name in info.data.get("secrets", []):
                raise FieldError((name,), "is in `secrets` too. Keep one.")
        return sweep

    @field_validator("pool")
    @classmethod
    def _pools_differ(cls, pools: list[str]) -> list[str]:
        for index, name in enumerate(pools):
            if name in pools[:index]:
                raise FieldError((index,), f"`{name}` is in the list twice.")
        return pools

    @model_validator(mode="after")
    def _sweep_is_bounded(self) -> "Job":
        if self.search and self.search.trials:
            return self
        runs = 1
        for name, values in self.sweep.items():
            if not isinstance(values, list):
                raise FieldError(("sweep", name), "a range needs a number of trials, as in `search: {trials: 20}`.")
            runs *= len(values)
        if runs > MAX_SWEEP:
            advice = "`search: {trials: 100}` draws some of them."
            raise FieldError(("sweep",), f"makes {runs:,} runs; the limit is {MAX_SWEEP:,}. {advice}")
        return self


@frozen
class JobFile:
    """A job whose paths are absolute, with the document that can place a later problem on its line."""

    job: Job
    name: str
    document: Document


def load_job(path: Path, settings: Sequence[str] = ()) -> JobFile:
    if interpreter := {".py": "python3", ".sh": "bash"}.get(path.suffix):
        raise Refused(
            f"{path} is a script, not a job file.",
            next_step=f"Run it with `gpuyard run -- {shlex.join([interpreter, str(path)])}`, or write a job.yaml "
            f"beside it, with the line `command: {shlex.join([interpreter, path.name])}`.",
        )
    folder = path.absolute().parent
    return _checked(load_document(path), settings, folder, folder.resolve().name if path.stem == "job" else path.stem)


def job_here(fields: dict[str, Any], settings: Sequence[str] = ()) -> JobFile:
    """A job that has no file. Its code is the current folder."""
    return _checked(Document("--set", dict(fields), {(): Place("--set")}), settings, Path.cwd(), Path.cwd().name)


def _checked(document: Document, settings: Sequence[str], folder: Path, default_name: str) -> JobFile:
    apply_overrides(document, settings)
    if isinstance(document.value, dict):  # `x-` keys are a home for anchors
        document.value = {key: value for key, value in document.value.items() if not key.startswith("x-")}
    job = validate(Job, document, {"folder": folder}, advise)
    return JobFile(job, job.name or default_name, document)


def check_pool(file: JobFile, pools: Sequence[str]) -> None:
    for name in file.job.pool:
        if name not in pools:
            message = f"the stack has no pool `{name}`. {suggest(name, pools)}"
            raise SpecError([file.document.problem(("pool",), message)])
