"""Why Slurm has ended a job: from what it says while it remembers the job, and from the job's log."""

import re

from gpuyard.agent.slurm.commands import SlurmJob
from gpuyard.runs.journal import Outcome

# What a job's head writes into that log, which a requeued job goes on with.
START_MARK = "gpuyard: the job has started"
ATTEMPT_MARK = "gpuyard: starting the tasks"  # what the log has before its last one of these is dealt with
LEAVING_MARK = "gpuyard: the run must go on in another job"
REQUEUE_MARK = "gpuyard: back in the queue"

_MEMORY_HINT = "Raise the job's `memory`. Without it, a job gets the cluster's default, which may be very little."
_OUT_OF_MEMORY = re.compile(r"oom[-_]kill event|exceeded (job |step )?memory limit|Out Of Memory", re.IGNORECASE)
_JOB_ENDED = re.compile(r"\*\*\* JOB \S+ ON \S+ CANCELLED AT \S+(.*?) ?\*\*\*")
_EVIDENCE_LINES = 12


def preempted(job_id: str) -> Outcome:
    return Outcome("node_lost", f"Slurm preempted job {job_id}.", is_eviction=True, interruption="preemption")


def time_limit(job_id: str) -> Outcome:
    message = f"Slurm's job {job_id} reached its time limit."
    return Outcome("node_lost", message, is_eviction=True, interruption="time_limit")


def requeued(job_id: str) -> Outcome:
    message = f"Slurm put job {job_id} back into its queue, as it does when a node fails."
    return Outcome("node_lost", message, is_eviction=True, interruption="requeue")


def interruption(job_id: str, job: SlurmJob | None, log: str, restarts: int) -> Outcome | None:
    """What Slurm has done to a job that began with this many `restarts`. None if nothing shows."""
    log, state = log.rpartition(ATTEMPT_MARK)[2], job.state if job else ""
    notices = [found.upper() for found in _JOB_ENDED.findall(log)]
    said = " ".join(notices)
    if state == "CANCELLED" and not _OUT_OF_MEMORY.search(log):
        return _cancelled(job_id)
    if "PREEMPTION" in said or state == "PREEMPTED":
        return preempted(job_id)
    if "TIME LIMIT" in said or state == "TIMEOUT":
        return time_limit(job_id)
    if "NODE FAILURE" in said or state in ("NODE_FAIL", "BOOT_FAIL"):
        return Outcome("node_lost", f"A node of Slurm's job {job_id} failed.", is_eviction=True, interruption="node")
    if _OUT_OF_MEMORY.search(log) or state == "OUT_OF_MEMORY":
        message = f"Slurm killed job {job_id}, since it ran out of memory."
        return Outcome("exit", message, evidence=_last_lines(log), hint=_MEMORY_HINT, interruption="memory")
    if "REQUEUE" in said or (job and job.restarts > restarts):
        return preempted(job_id) if job and job.is_preempted else requeued(job_id)
    if notices:
        return _cancelled(job_id)
    if job and job.is_preempted:  # within its grace time, when only its tasks have been told
        return preempted(job_id)
    return time_limit(job_id) if job and job.reason == "TimeLimit" else None


def bad_launch(job_id: str, log: str) -> Outcome:
    return Outcome(
        "setup",
        f"Slurm's job {job_id} could not start its workers.",
        evidence=_last_lines(log.rpartition(ATTEMPT_MARK)[2]),
        hint="Compute nodes need the share at the same path, and Python 3.10 or later after the pool's `prelude`.",
        interruption="launch",
    )


def end_of(job_id: str, job: SlurmJob | None, log: str | None) -> Outcome:
    """For a job that is over, or forgotten, and has left its run without an end. `log` is None if it has none."""
    since_start = (log or "").rpartition(START_MARK)[2]
    if not job and ("DUE TO JOB REQUEUE" in since_start or REQUEUE_MARK in since_start):
        return _cancelled(job_id)  # nothing else takes a job out of the queue without a word in its log
    if found := interruption(job_id, job, log or "", job.restarts if job else 0):
        return found
    if LEAVING_MARK in since_start and REQUEUE_MARK not in since_start:
        return requeued(job_id)
    if job and job.state == "DEADLINE":
        return Outcome("capacity", f"Slurm's job {job_id} could not meet its deadline.", interruption="deadline")
    if log is None:
        if job:
            message = f"Slurm could not launch job {job_id} ({job.state}, {job.reason or 'no reason given'})."
        else:
            message = f"Slurm has forgotten job {job_id}, which was cancelled while it waited, or failed to launch."
        hint = "A launch fails without a log if the compute node cannot write to the share."
        return Outcome("setup", message, hint=hint, interruption="launch")
    if ATTEMPT_MARK not in log:
        return bad_launch(job_id, log)
    state = f"ended as {job.state}" if job else "has ended, and Slurm has forgotten why"
    return Outcome(
        "exit",
        f"Slurm's job {job_id} {state}. It left no record of the run's end.",
        evidence=_last_lines(log.rpartition(ATTEMPT_MARK)[2]),
        hint="Its processes were killed, or lost the share. `train --resume` goes on from the run's checkpoints.",
        interruption="unknown",
    )


def _cancelled(job_id: str) -> Outcome:
    return Outcome("cancelled", f"Job {job_id} was cancelled in Slurm, as by `scancel`.", interruption="cancel")


def _last_lines(log: str) -> list[str]:
    return list(dict.fromkeys(line for line in log.splitlines() if line.strip()))[-_EVIDENCE_LINES:]
