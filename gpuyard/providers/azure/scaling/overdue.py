"""What agents would see to, for a pool that may have none: runs past their queue_timeout, and what runs left behind.

A process that lives for seconds cannot time a wait on its own clock, so ages are those that the share reports.
"""

import time
from dataclasses import replace

from gpuyard.pools.active import ActiveRuns
from gpuyard.pools.gates import ABANDONED_S, clear_gate
from gpuyard.providers.azure.files.rest import FilesShare
from gpuyard.runs.transitions import next_step
from gpuyard.share import layout
from gpuyard.share.secrets import SecretStore


def clear_overdue(share: FilesShare, pool: str, secrets: SecretStore) -> list[str]:
    """Returns the runs that it ended."""
    paths, active, ended = layout.PoolPaths(pool), ActiveRuns(share, pool, time.monotonic), []
    names = share.names(paths.active)
    for gate in layout.gates(names):
        is_old = share.age_s(paths.gate(gate)) > ABANDONED_S
        if is_old and share.claim(paths.gate_claim(gate)):
            clear_gate(share, pool, gate, secrets)
    tickets = layout.queued_tickets(names)
    survey = active.survey(also={ticket.run for ticket in tickets})
    read = {watched.run.id: watched for watched in survey.runs}
    for ticket in (ticket for ticket in tickets if ticket.run not in survey.unreadable):
        watched = read.get(ticket.run)
        if watched is None:
            has_left = ticket.run in survey.moved or share.age_s(paths.marker(ticket)) > ABANDONED_S
        elif (run := watched.run).step.phase == "queued":
            # No record says since when `parallel` has left room for a trial.
            waited_s = 0 if run.plan.parallel else min(map(share.age_s, active.dependencies.marks_of_waiting(run)))
            step = next_step(replace(watched, waited_s=waited_s), {})
            has_left = bool(step and active.reader(run.id).append(run, step))
            ended += [run.id] if step and has_left and step.phase == "ended" else []
        else:
            has_left = run.has_ended
        if has_left:
            active.retire(ticket.run, secrets)
    return ended
