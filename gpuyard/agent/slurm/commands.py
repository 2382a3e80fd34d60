"""Slurm's commands. They are asked for text in explicit formats, since their JSON changes with each release."""

import contextlib
import functools
import os
import re
import subprocess
from collections.abc import Collection, Mapping, Sequence

from gpuyard.errors import HostError
from gpuyard.frozen import frozen

DEADLINE_S = 60.0  # a busy controller takes this long, and Slurm's own commands give up at about that time

_OVER = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"}
_OVER |= {"REVOKED", "TIMEOUT"}
_JOB_FIELDS = ("JobArrayID", "ArrayTaskID", "State", "RestartCnt", "PreemptTime", "TimeLeft", "Reason", "Name")
# Users set these to change what the commands show, or to be asked before each `scancel`.
_PERSONAL = ("SQUEUE_", "SINFO_", "SCANCEL_", "SACCT_", "SLURM_TIME_FORMAT")


@frozen
class SlurmJob:
    """One job, or one member of an array."""

    id: str
    state: str
    name: str = ""
    index: int = 0  # in its array
    reason: str = ""
    restarts: int = 0
    is_preempted: bool = False
    left_s: float | None = None

    @property
    def is_over(self) -> bool:
        return self.state in _OVER


def call(
    words: Sequence[str], script: str = "", env: Mapping[str, str] | None = None
) -> "subprocess.CompletedProcess[str]":
    env = env or {name: value for name, value in os.environ.items() if not name.startswith(_PERSONAL)}
    try:
        return subprocess.run(
            words, input=script, env=env, capture_output=True, errors="surrogateescape", timeout=DEADLINE_S
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(words, 1, "", f"{words[0]} timed out after {DEADLINE_S:g}s.")
    except (FileNotFoundError, PermissionError):
        raise HostError(
            f"Slurm's `{words[0]}` is not on the PATH.",
            next_step="Set the pool's `login` to the cluster's login node, or load Slurm in its `prelude`.",
        ) from None


def ask(*words: str) -> str:
    done = call(words)
    if done.returncode:
        raise HostError(f"Slurm's `{words[0]}` failed.", evidence=done.stderr.splitlines()[-5:])
    return done.stdout


def columns(fields: Sequence[str]) -> str:
    """Without a width none is cut short, and without the bar they would run together."""
    return "--Format=" + ",".join(f"{field}:|" for field in fields)


def jobs_of(users: Collection[int]) -> list[SlurmJob]:
    """With those that have ended and are not yet forgotten."""
    return _squeue(f"--user={','.join(map(str, sorted(users)))}")


def job_with(job_id: str) -> SlurmJob | None:
    """None if Slurm does not say."""
    try:
        return next((job for job in _squeue(f"--jobs={job_id}") if job.id == job_id), None)
    except HostError:
        return None


def accounted(job_ids: Collection[str]) -> dict[str, SlurmJob]:
    """How forgotten jobs ended. Empty on a cluster without accounting."""
    try:
        text = ask("sacct", "-nPX", "--format=JobID,State", f"--jobs={','.join(job_ids)}")
    except HostError:
        return {}
    jobs = [SlurmJob(*found) for found in re.findall(r"^([\d_]+)\|([A-Z_]+)", text, re.MULTILINE)]
    return {job.id: job for job in jobs if job.is_over}


def cancel_jobs(job_ids: Sequence[str]) -> None:
    """Members of one array go in one request. A job that is missed here starts, finds its run ended, and exits."""
    arrays: dict[str, list[str]] = {}
    for job_id in job_ids:
        array, _, index = job_id.partition("_")
        arrays.setdefault(array, []).append(index)
    if arrays:
        with contextlib.suppress(HostError):
            names = [f"{job}_[{','.join(members)}]" if members[0] else job for job, members in arrays.items()]
            ask("scancel", "--quiet", *names)


@functools.cache
def _config() -> str:
    return ask("scontrol", "show", "config")


def cluster() -> str:
    return "".join(re.findall(r"^ClusterName\s*= (\S+)", _config(), re.M))


def array_limit() -> int:
    """How many members an array may have. 0 where arrays are turned off."""
    found = re.findall(r"(?:^MaxArraySize\s*= |\bmax_array_tasks=)(\d+)", _config(), re.M)
    return min(map(int, found), default=0)


def seconds(text: str) -> float | None:
    """A time as `sbatch --time` takes it and `squeue` shows it. None for no limit, and for words like `n/a`."""
    parts = re.fullmatch(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", text.strip())
    if not parts:
        return None
    days, first, second, third = (int(part or 0) for part in parts.groups())
    if parts[1] or parts[4]:
        return days * 86400 + first * 3600 + second * 60 + third
    return first * 60 + second


def parse_jobs(text: str) -> list[SlurmJob]:
    jobs = []
    for row in (line.split("|") for line in text.splitlines()):
        if len(row) > len(_JOB_FIELDS) and row[3].isdecimal():
            job_id, index, state, restarts, preempted_at, left, reason, name = (one.strip() for one in row[:8])
            place, is_preempted = int(index) if index.isdecimal() else 0, preempted_at[:1].isdecimal()
            jobs.append(SlurmJob(job_id, state, name, place, reason, int(restarts), is_preempted, seconds(left)))
    return jobs


def _squeue(which: str) -> list[SlurmJob]:
    return parse_jobs(ask("squeue", "--noheader", "--all", "--array", "--states=all", which, columns(_JOB_FIELDS)))
