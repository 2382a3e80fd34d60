"""Slurm's reasons for keeping a job waiting, in plain words."""

import re

from gpuyard.agent.slurm.commands import SlurmJob

_NEVER = "so it cannot start unless that is changed"

# The first match wins. `{job}` is the job's id.
_REASONS = [
    (r"Priority", "jobs with a higher priority come first"),
    (r"Resources|Licenses", "it is next, once other jobs have freed what it needs"),
    (r"BeginTime", "its time to begin has not come; Slurm also makes a requeued job pause"),
    (r"JobHeldUser|job.requeued.in.held.state", "it is held, until `scontrol release {job}`"),
    (r"JobHeldAdmin|JobHoldMaxRequeue", "it is held, until an administrator releases it"),
    (r".*requeued.held", "its launch failed, and it is held until `scontrol release {job}`"),
    (r"DependencyNeverSatisfied", f"it depends on a job that has failed, {_NEVER}"),
    (r"Dependency", "it follows another job, for its `after`, its sweep's `parallel` or the pool's `options`"),
    (r"JobArrayTaskLimit", "as many runs of its sweep are running as may"),
    (
        r"ReqNodeNotAvail.*[Mm]aint.*",
        "it could not end before the next maintenance; a short `timeout` may fit",
    ),
    (r"ReqNodeNotAvail.*|Nodes.required.*|NodeDown", "nodes that it needs are down, drained or reserved"),
    (r"Reservation|ReservationDeleted", "its reservation is not open"),
    (r"PartitionTimeLimit", f"it asks for more time than the partition allows, {_NEVER}"),
    (
        r"PartitionNodeLimit|PartitionConfig|BadConstraints",
        f"the partition has no such nodes for it, {_NEVER}",
    ),
    (r"Partition(Down|Inactive)", "the partition is closed for now"),
    (r"Invalid(Account|QOS)|(Account|QOS)NotAllowed", f"its account or QOS may not be used here, {_NEVER}"),
    (r"(QOS|Assoc)?MaxWall\w*", "it asks for more time than you may; set `timeout`, or `--time` in the pool's options"),
    (r"(QOS|Assoc)?(Max\w*Per(Job|Node)\w*|Min\w+)", f"its size is outside your limits for one job, {_NEVER}"),
    (r"(QOS|Assoc)Grp\w*(?<!Run)(Minutes|Wall)\w*", "your account has used up its allowance"),
    (r"(QOS|Assoc|Max)\w+", "you or your account have as much running as you may"),
    (r"Prolog|Cleaning", "its nodes are being prepared"),
]


def waiting_for(job: SlurmJob) -> str:
    """To follow "Waiting for"."""
    if job.state == "CONFIGURING":
        return f"the nodes of Slurm's job {job.id} to boot"
    if job.state == "COMPLETING":
        return f"Slurm to clear up after job {job.id}"
    if job.state == "RUNNING":
        return f"Slurm's job {job.id} to start its workers"
    start = f"Slurm to start job {job.id}"
    if job.reason in ("", "None"):
        return start if job.state == "PENDING" else f"{start} ({job.state})"
    words = next((words for pattern, words in _REASONS if re.fullmatch(pattern, job.reason)), None)
    return f"{start}: {words.format(job=job.id)} ({job.reason})" if words else f"{start} ({job.reason})"
