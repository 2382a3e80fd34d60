"""A small job that starts when a run's `queue_timeout` is over, and moves the run to its next pool.

Nothing else could with no client attached, since the run's own job is the one that does not start.
"""

import contextlib
import math
import os
from collections.abc import Iterable

from gpuyard.agent.slurm import chains, commands, handover
from gpuyard.agent.slurm.chains import QueuedRuns
from gpuyard.agent.slurm.handover import Batch, Turn
from gpuyard.agent.slurm.scripts import batch_script
from gpuyard.agent.slurm.waits import JobWait
from gpuyard.errors import HostError
from gpuyard.runs.reader import RunReader
from gpuyard.runs.transitions import Watched
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare

_OVERDUE_S = 60  # until the next look at a run that could not be moved


def set_alarm(share: DiskShare, batch: Batch, name: str, watched: Watched, earlier: int | None = None) -> str:
    """For a run or a sweep that waits in the batch's pool. Returns Slurm's complaint, if it has one.

    `earlier` counts the alarms that have found it waiting for another run.
    """
    if not batch.alarm_options or not batch.later or batch.later[0].cluster != batch.cluster:
        return ""
    if watched.run.awaited:
        wait = chains.wait_of(share, watched.run, earlier)
    else:
        left_s = watched.run.plan.queue_timeout_s - watched.waited_s
        wait = JobWait(pause_s=math.ceil(left_s) + 1 if left_s > 0 else _OVERDUE_S)
    count = str(0 if earlier is None else earlier + 1)
    there = batch.later[0]  # it runs on that pool's nodes
    arguments = [str(share.root / there.code), "slurm", str(share.root), "alarm", batch.pool, name, count]
    script = batch_script(there.prelude, there.python, arguments)
    own = [f"--job-name={_job_name(name)}", f"--chdir={share.root}", f"--output={os.devnull}", "--export=ALL"]
    for options in (batch.alarm_options, there.options):  # some partitions take no job without GPUs
        done = commands.call(["sbatch", "--parsable", *wait.added_to(options), *own], script, handover.environment())
        if not done.returncode:
            return ""
    return " ".join(done.stderr.split())


def set_again(share: DiskShare, pool: str, name: str, earlier: int) -> None:
    """Once it has rung, if one of its runs still waits in that pool."""
    queued = QueuedRuns(share)
    for ticket in layout.queued_tickets(share.names(layout.PoolPaths(pool).active)):
        run = RunReader(share, ticket.run).read() if name in (ticket.run, layout.sweep_of(ticket.run)) else None
        if run and run.step.phase == "queued" and (given := handover.last_turn(share, run.id).handover):
            set_alarm(share, given.batch, name, queued.watched(run), earlier)
            return


def cancel_alarms(turn: Turn, names: Iterable[str]) -> None:
    """One that is missed here starts, finds nothing to do, and exits."""
    for name in names if turn.handover and turn.handover.batch.alarm_options else ():
        with contextlib.suppress(HostError):
            commands.ask("scancel", "--quiet", f"--user={os.getuid()}", "--state=PENDING", f"--name={_job_name(name)}")


def _job_name(name: str) -> str:
    return f"{name}.alarm"
