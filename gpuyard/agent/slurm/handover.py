"""Give runs to Slurm, and remember on the share which job each one has.

Each call of `sbatch` for a run has a turn, which is claimed like a step, and a name that no other job has. A job acts
only while its turn is the run's last. So when an answer is lost, a job that turns up late finds nothing to do.
"""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, replace

from gpuyard.agent.slurm import commands
from gpuyard.agent.slurm.scripts import batch_script
from gpuyard.agent.slurm.waits import JobWait
from gpuyard.errors import HostError, Refused
from gpuyard.frozen import frozen
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare
from gpuyard.share.protocol import Span, read_one
from gpuyard.share.records import seal, unseal

_TRIES = 3
_PAUSE_S = 2.0  # for a controller that has the request, and has yet to get to it
_LOG_BYTES = 256 * 1024
# An error after which the job may be queued all the same.
_UNANSWERED = re.compile(
    r"timed out|Unable to contact|Zero Bytes|Communication connection|temporarily un|Connection re|Unexpected m", re.I
)
# A job gets only these of the submitter's variables. Its login shell and the prelude make the rest anew.
_PASSED_ON = re.compile(
    r"HOME|USER|LOGNAME|SHELL|PATH|LD_LIBRARY_PATH|LANG|LC_\w+|TZ|KRB5CCNAME|(?i:(https?|no)_proxy)"
    r"|SLURM_(CONF|CONF_SERVER|JWT)|SBATCH_(?!WAIT$|SIGNAL|ARRAY_INX|CLUSTERS|GPUS|GRES$)\w+"
)


@frozen
class PoolBatch:
    """All that it takes to submit a run to one pool."""

    pool: str
    options: list[str] = field(default_factory=list)
    prelude: str = ""
    scratch: str = ""
    interface: str = ""
    python: str = "python3"
    code: str = ""  # the folder on the share from which compute nodes run gpuyard
    cluster: str = ""  # several may mount one share, and each knows only its own jobs
    alarm_options: list[str] = field(default_factory=list)  # of a small job in the next pool, if the run needs one

    def is_here(self) -> bool:
        return self.cluster in ("", commands.cluster())


@frozen
class Batch(PoolBatch):
    """All that it takes to submit a run, and to submit it again, also to the pools that it may move to."""

    later: list[PoolBatch] = field(default_factory=list)
    waits: int = 0  # how many of the run's jobs have started while it still waited for another run

    def on(self, pool: str) -> "Batch | None":
        """For the run once it has moved to that one of its later pools."""
        for index, one in enumerate(self.later):
            if one.pool == pool:
                return replace(self, **vars(one), later=self.later[index + 1 :])
        return None


@frozen
class Handover:
    batch: Batch
    name: str  # of its job
    index: int = 0  # in its array
    user: int = 0

    @property
    def log(self) -> str:
        return layout.PoolPaths(self.batch.pool).slurm_log(self.name, str(self.index))


@frozen
class Turn:
    """A run's last one. Its records are absent while they are being written, and its job until Slurm has answered."""

    number: int = 0
    handover: Handover | None = None
    job: str = ""

    @property
    def pool(self) -> str:
        return self.handover.batch.pool if self.handover else ""

    @property
    def array(self) -> str:
        """The id of its job's whole array, or of the job if that is in none."""
        return self.job.partition("_")[0]

    def is_elsewhere(self) -> bool:
        return self.handover is not None and not self.handover.batch.is_here()


def last_turn(share: DiskShare, run: str) -> Turn:
    paths = layout.RunPaths(run)
    names = share.names(paths.slurm)
    if not (number := max((int(name) for name in names if name.isdecimal()), default=0)):
        return Turn()
    handover, job = share.read([Span(paths.handover(number)), Span(paths.slurm_job(number))])
    return Turn(number, unseal(Handover, handover), unseal(str, job) or "")


def by_submission(runs: Iterable[str]) -> dict[str, list[str]]:
    """By the id of their sweep, or else by their own."""
    groups: dict[str, list[str]] = {}
    for run in runs:
        groups.setdefault(layout.submission_of(run), []).append(run)
    return groups


def submit(share: DiskShare, batch: Batch, turns: Mapping[str, int], wait: JobWait, parallel: int) -> dict[str, str]:
    """One job, or one array, for the runs whose last turns these are. Returns each run's job id.

    A run whose next turn another process has claimed is left out.
    Raises Refused if Slurm will not have it, and HostError if Slurm does not answer.
    """
    complaints: list[str] = []
    for _ in range(_TRIES):
        turns = {run: last + 1 for run, last in turns.items() if share.claim(layout.RunPaths(run).turn(last + 1))}
        if not (runs := list(turns)):
            return {}
        name = f"{layout.sweep_of(runs[0]) if len(runs) > 1 else runs[0]}.{os.urandom(3).hex()}"
        first = Handover(batch, name, 0, os.getuid())
        share.write(
            {layout.RunPaths(run).handover(turns[run]): seal(replace(first, index=i)) for i, run in enumerate(runs)}
        )
        job, complaints = _sbatch(share, replace(batch, options=wait.added_to(batch.options)), name, runs, parallel)
        if job := job or _look_up(name):
            ids = {run: f"{job}_{index}" if len(runs) > 1 else job for index, run in enumerate(runs)}
            share.write({layout.RunPaths(run).slurm_job(turns[run]): seal(ids[run]) for run in runs})
            return ids
    raise HostError("Slurm did not answer the submission.", evidence=complaints)


def read_log(share: DiskShare, handover: Handover) -> str | None:
    """The end of what Slurm and the job's head have said. None if the job has never started."""
    try:
        size = max((entry.size for entry in share.walk(handover.log)), default=0)
        raw = share.read([Span(handover.log, max(0, size - _LOG_BYTES))])[0]
    except PermissionError:  # another user's
        return None
    return None if raw is None else raw.decode(errors="replace")


def file_log(share: DiskShare, run: str, turn: Turn) -> None:
    """Move a job's log among its run's records. Slurm could not write it there, since an array's has one folder."""
    if turn.handover:
        with contextlib.suppress(OSError):
            if text := read_one(share, turn.handover.log):
                share.write({layout.RunPaths(run).record(f"slurm-{turn.number}.log"): text})
            share.remove([turn.handover.log])


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}


def rehearse(options: Sequence[str]) -> "subprocess.CompletedProcess[str]":
    """Ask whether Slurm would take such a job."""
    return commands.call(["sbatch", "--test-only", *options, "--wrap=true"], env=environment())


def _sbatch(share: DiskShare, batch: Batch, name: str, runs: Sequence[str], parallel: int) -> tuple[str, list[str]]:
    """The job's id, or else the complaints of an `sbatch` that got no answer."""
    paths = layout.PoolPaths(batch.pool)
    share.make_folder(paths.slurm)
    root = str(share.root).replace("%", "%%")  # in a log's name, Slurm would replace the likes of `%j`
    log = f"{root}/{paths.slurm_log(name, '%a' if len(runs) > 1 else '0')}"
    own = [f"--job-name={name}", f"--chdir={share.root}", f"--output={log}", f"--error={log}", "--open-mode=append"]
    throttle = f"%{parallel}" if 0 < parallel < len(runs) else ""
    own += ["--export=ALL", *([f"--array=0-{len(runs) - 1}{throttle}"] if len(runs) > 1 else [])]
    arguments = [str(share.root / batch.code), "slurm", str(share.root), "head", name, *runs]
    script = batch_script(batch.prelude, batch.python, arguments)
    done = commands.call(["sbatch", "--parsable", *batch.options, *own], script, environment())
    if ids := re.findall(r"^(\d+)(?:;\S+)?$", done.stdout, re.MULTILINE):
        return ids[-1], []
    complaints = [re.sub(r"^sbatch: (error: )?", "", line) for line in done.stderr.splitlines() if line.strip()][-10:]
    if done.returncode > 0 and complaints and not _UNANSWERED.search(done.stderr):
        raise Refused("Slurm refuses the job.", evidence=[*complaints, f"It was asked for: {' '.join(batch.options)}"])
    return "", complaints


def _look_up(name: str) -> str:
    time.sleep(_PAUSE_S)
    return next((job.id.partition("_")[0] for job in commands.jobs_of([os.getuid()]) if job.name == name), "")
