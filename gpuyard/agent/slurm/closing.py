"""Record what has become of a run's job. Its head does that where it can, and otherwise the next client."""

import contextlib
import os
from collections.abc import Mapping

from gpuyard.agent.slurm.handover import Turn, file_log
from gpuyard.pools.worker_beats import beat_name
from gpuyard.runs.journal import Outcome, Step, StoredRun
from gpuyard.runs.liveness import Progress
from gpuyard.runs.transitions import taken_away
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare


def step_after(share: DiskShare, run: StoredRun, cause: Outcome | None, lost: Mapping[int, Progress]) -> Step:
    return taken_away(run, cause, lost, has_checkpointed=run.is_placed and _has_checkpointed(share, run))


def retire(share: DiskShare, run: StoredRun, turn: Turn) -> None:
    """Take an ended run off the queue. Its secrets go first, so that they cannot be forgotten."""
    paths = layout.PoolPaths(run.plan.pool)
    file_log(share, run.id, turn)
    markers = [paths.marker(ticket) for ticket in layout.tickets(share.names(paths.active)) if ticket.run == run.id]
    share.remove([layout.secrets(run.id), *heartbeats(run), *markers])


def heartbeats(run: StoredRun) -> list[str]:
    """Where the workers of its last placement have theirs."""
    paths = layout.PoolPaths(run.plan.pool)
    return [paths.beat(beat_name(run.id, run.step.placement, rank)) for rank in range(run.plan.shape.workers)]


def age_s(share: DiskShare, pool: str, path: str) -> float:
    """By the share's clock, since a client may not live long enough to time it on its own."""
    probe = f"{layout.PoolPaths(pool).slurm}/clock-{os.urandom(4).hex()}"
    try:
        share.write({probe: b""})
        return (share.root / probe).stat().st_mtime - (share.root / path).stat().st_mtime
    finally:
        share.remove([probe])


def waited_s(share: DiskShare, run: StoredRun) -> float:
    """How long a queued run has been so, if that matters."""
    paths = layout.RunPaths(run.id)
    since = paths.record(layout.step_claim(run.step.number)) if run.step.number else paths.plan
    return age_s(share, run.plan.pool, since) if run.plan.queue_timeout_s else 0


def _has_checkpointed(share: DiskShare, run: StoredRun) -> bool:
    """Since it was placed."""
    paths = layout.RunPaths(run.id)
    with contextlib.suppress(OSError):
        placed = (share.root / paths.record(layout.step_claim(run.step.placement))).stat().st_mtime_ns
        return any(entry.modified_ns > placed for entry in share.walk(paths.checkpoints))
    return False
