"""A fixed pool is what the last submitter's stack file says. An older file can shrink it under others' runs."""

from gpuyard import wording
from gpuyard.plan import fit
from gpuyard.providers.base import PoolClient, Warn
from gpuyard.runs.reader import RunReader
from gpuyard.share import layout
from gpuyard.share.parallel import in_parallel


def warn_of_stranded(pool: PoolClient, warn: Warn) -> None:
    """Of the queued runs that the pool cannot hold, as this client's stack file describes it."""
    tickets = layout.queued_tickets(pool.share.names(layout.PoolPaths(pool.name).active))
    last_of_each = {layout.submission_of(one.run): one.run for one in tickets}
    runs = in_parallel(lambda run: RunReader(pool.share, run).read(), last_of_each.values())
    per_node = [machine.hardware.resources(machine.name, usable_only=False) for machine in pool.machines()]
    stranded = [
        f"{plan.sweep or plan.id} of {plan.origin.submitted_by}"
        for plan in (run.plan for run in runs if run and run.step.phase == "queued")
        if fit.capacity(plan.shape, per_node) < plan.shape.workers
    ]
    if stranded:
        warn(
            f"Your stack file changes the pool {pool.name}, and makes it too small for "
            f"{wording.count(len(stranded), 'queued job')}: {', '.join(stranded)}. If the file is out of date, update "
            "it. The next submission then restores the pool."
        )
