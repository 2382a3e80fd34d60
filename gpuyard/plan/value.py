"""The plan: all that is decided about a run at submission. `--dry-run` prints it and the share stores it."""

import hashlib
from dataclasses import field, replace
from typing import Any, Literal

from gpuyard.frozen import frozen

# What this release's agents can do beyond the first release's. A field that an agent must act on adds a name here.
FEATURES = frozenset(
    {"allowed_gpus", "apptainer", "checkpoints", "dev", "keep", "metrics", "mpi", "packages", "pins", "strict"}
    | {"after", "fallback", "priority", "search"}
)

PACKAGES_PREFIX = "packages-"  # tells saved packages from the saved images beside them


@frozen
class Snapshot:
    """A folder's content at one moment, as the digests of its packs on the share."""

    packs: list[str] = field(default_factory=list)
    files: int = 0
    size_bytes: int = 0


@frozen
class Input:
    """`path` is a single file's name in an upload, `NAME/PATH` on a share, `RUN/PATH`, or absolute on the node."""

    kind: Literal["upload", "share", "node", "run"]
    path: str = ""
    snapshot: Snapshot = field(default_factory=Snapshot)


@frozen
class Build:
    dockerfile: str
    context: Snapshot

    @property
    def digest(self) -> str:
        return hashlib.sha256("\0".join([self.dockerfile, *self.context.packs]).encode()).hexdigest()[:32]

    @property
    def tag(self) -> str:
        return f"gpuyard-build:{self.digest}"


@frozen
class Packages:
    """What to install. Paths are relative to the code."""

    digest: str  # of all that decides what is installed, but for the image or interpreter
    source: str = ""  # the file that the job names, if it names one
    lines: list[str] = field(default_factory=list)  # of a requirements file that pip could install it from
    names: list[str] = field(default_factory=list)  # the packages that it asks for by name
    project: str = ""  # the folder of a pyproject.toml, from which uv reads more than `lines` can say
    lock: str = ""  # its uv.lock, which for a member of a workspace lies above
    has_hashes: bool = False
    needs_pip: bool = False  # uv refuses one of its lines
    variables: list[str] = field(default_factory=list)  # those that its lines mention

    @property
    def saved_as(self) -> str:
        return PACKAGES_PREFIX + self.digest


@frozen
class Pins:
    """The image and the packages' versions of the run that this one repeats."""

    image: str = ""
    image_source: str = ""
    packages: dict[str, str] = field(default_factory=dict)


@frozen
class Invocation:
    """What the command line laid over the job file, for `--resume` to carry over."""

    settings: list[str] = field(default_factory=list)  # as for `--set`, with absolute paths
    arguments: list[str] = field(default_factory=list)
    command: str | list[str] | None = None  # that of `run`, which has no job file
    job_file: str | None = None  # if one was named, as seen from the current folder


@frozen
class Login:
    server: str
    username: str
    password_secret: str


@frozen
class Shape:
    """What a run needs: `workers` times the rest. 0 stands for no claim."""

    workers: int = 1
    gpus: int = 0
    cpus: float = 0
    memory_bytes: int = 0


@frozen
class KeepRule:
    """One pattern of `keep`. Nodes have no library for git's syntax, so it comes with its regular expression."""

    pattern: str
    regex: str

    @property
    def keeps(self) -> bool:
        return not self.pattern.startswith("!")


@frozen
class Keep:
    """Without rules, what the command made or changed is kept."""

    enabled: bool = True
    rules: list[KeepRule] = field(default_factory=list)


@frozen
class Origin:
    submitted_at: float = 0  # the submitter's clock: for showing, never for deciding
    submitted_by: str = ""
    commit: str | None = None
    dirty: bool | None = None
    project: str | None = None  # None: the release that submitted it recorded none


@frozen
class Search:
    """What each trial of a sweep must know of its `search`."""

    parallel: int = 0  # 0 is no limit
    metric: str = ""
    lowest: bool | None = None  # whether a low value is best, if that is known
    stop_early: bool = False
    min_step: float = 0


@frozen
class Fallback:
    """A later pool of the job's list, with those fields of the plan that depend on the pool."""

    pool: str
    shape: Shape = field(default_factory=Shape)
    usd_per_hour: float = 0
    simulated: bool = False
    simulated_gpus: bool = False
    allowed_gpus: list[str] | None = None
    image: str | None = None
    runtime: str = "docker"
    image_digest: str = ""
    build: Build | None = None
    login: Login | None = None
    root: bool = False
    host_path: str = ""
    extra: dict[str, Any] = field(default_factory=dict)


@frozen
class Plan:
    id: str
    name: str
    command: str | list[str]
    stack: str = "local"
    pool: str = "default"
    fallbacks: list[Fallback] = field(default_factory=list)
    priority: str = "normal"
    after: list[str] = field(default_factory=list)  # whole ids of runs and sweeps, also those that its inputs name
    shape: Shape = field(default_factory=Shape)
    simulated: bool = False  # its nodes or its GPUs are
    simulated_gpus: bool = False
    allowed_gpus: list[str] | None = None  # UUIDs, if the submitter's CUDA_VISIBLE_DEVICES limits it to those
    setup: str = ""
    strict: bool = False
    engine: str = "none"
    image: str | None = None  # None: on the host
    runtime: str = "docker"  # what runs `image`: that, or apptainer
    image_digest: str = ""  # what `image` meant at submission, where it is pulled then
    build: Build | None = None
    login: Login | None = None
    root: bool = False
    packages: Packages | None = None
    pins: Pins | None = None
    code: Snapshot = field(default_factory=Snapshot)
    ignored: list[str] = field(default_factory=list)  # what ignore files left out of `code`; folders end in `/`
    inputs_in_code: dict[str, str] = field(default_factory=dict)  # left out too: each one's path there, by name
    inputs: dict[str, Input] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    host_path: str = ""  # the PATH of a job on the submitter's own host
    secrets: list[str] = field(default_factory=list)
    keep: Keep = field(default_factory=Keep)
    checkpoints: list[str] = field(default_factory=list)
    metrics: dict[str, str] = field(default_factory=dict)
    retries: int = 0
    timeout_s: float = 0  # this and the other limits: 0 is off
    queue_timeout_s: float = 0
    stall_timeout_s: float = 0
    grace_s: float = 10
    budget_usd: float = 0
    usd_per_hour: float = 0
    require: dict[str, str] = field(default_factory=dict)
    sweep: str | None = None
    sweep_values: dict[str, str] = field(default_factory=dict)
    search: Search | None = None
    key: str | None = None
    resumes: str | None = None
    reruns: str | None = None
    dev_idle_s: float | None = None  # set if the worker is held for a person: it ends when idle for this long
    invocation: Invocation | None = None  # None: the release that submitted it recorded none
    origin: Origin = field(default_factory=Origin)
    notes: list[str] = field(default_factory=list)  # said once, at submission
    warnings: list[str] = field(default_factory=list)  # these stay with the run
    features: list[str] = field(default_factory=list)  # what an agent must know to run it
    extra: dict[str, Any] = field(default_factory=dict)  # its engine's fields, and a later release's

    @property
    def is_understood(self) -> bool:
        """If not, a later release made it, and this one leaves the run alone."""
        return FEATURES.issuperset(self.features)

    @property
    def pools(self) -> list[str]:
        """This one, and those that it may go on to."""
        return [self.pool, *(fallback.pool for fallback in self.fallbacks)]

    def on(self, pool: str) -> "Plan":
        """The plan of the run once it has moved to that one of its later pools. For any other name, this plan."""
        for index, fallback in enumerate(self.fallbacks):
            if fallback.pool == pool:
                return replace(self, **vars(fallback), fallbacks=self.fallbacks[index + 1 :])
        return self

    @property
    def any_build(self) -> Build | None:
        """Also if only a later one of its pools runs containers."""
        return next(filter(None, [self.build, *(fallback.build for fallback in self.fallbacks)]), None)

    @property
    def parallel(self) -> int:
        """How many trials of its sweep may run at once. 0 is no limit."""
        return self.search.parallel if self.search else 0

    @property
    def stops_early(self) -> bool:
        return bool(self.sweep and self.search and self.search.stop_early)

    @property
    def input_runs(self) -> set[str]:
        """The runs whose output it reads."""
        return {item.path.partition("/")[0] for item in self.inputs.values() if item.kind == "run"}

    @property
    def runs_in_docker(self) -> bool:
        return bool(self.image) and self.runtime != "apptainer"

    @property
    def pulled_as(self) -> str:
        """The name under which Apptainer's image is saved on the share, if it has one."""
        return (
            hashlib.sha256(self.image.encode()).hexdigest()[:32] if self.image and self.runtime == "apptainer" else ""
        )

    def may_use(self, gpu_uuid: str) -> bool:
        return self.allowed_gpus is None or gpu_uuid in self.allowed_gpus

    @property
    def checkpoint_places(self) -> dict[str, str]:
        """Where each of `checkpoints` lies in the run's checkpoint folder. A single one is that folder itself."""
        return {folder: folder if len(self.checkpoints) > 1 else "" for folder in self.checkpoints}

    @property
    def packs(self) -> set[str]:
        snapshots = [self.code, *(item.snapshot for item in self.inputs.values())]
        if self.any_build:
            snapshots.append(self.any_build.context)
        return {pack for snapshot in snapshots for pack in snapshot.packs}

    @property
    def builds(self) -> set[str]:
        """The names under which its image and its packages are saved on the share."""
        names = [self.packages.saved_as if self.packages else ""]
        for plan in map(self.on, self.pools):
            names += [plan.build.digest if plan.build else "", plan.pulled_as]
        return {name for name in names if name}

    @property
    def secret_names(self) -> list[str]:
        """The job's own secrets, and the registry's password, also if only a later pool needs that."""
        login = self.login or next((fallback.login for fallback in self.fallbacks if fallback.login), None)
        return [*self.secrets, *([login.password_secret] if login else [])]
