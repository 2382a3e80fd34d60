"""Record what has become of a run's job. Its head does that where it can, and otherwise the next client."""

import contextlib
import os
import signal
from collections.abc import Mapping
from dataclasses import replace

from gpuyard.agent.slurm.handover import Turn, file_log
from gpuyard.pools.worker_beats import beat_name
from gpuyard.runs.journal import Exit, Outcome, Step, StoredRun
from gpuyard.runs.liveness import Progress
from gpuyard.runs.transitions import taken_away, without_nodes
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare


def step_after(share: DiskShare, run: StoredRun, cause: Outcome | None, lost: Mapping[int, Progress]) -> Step:
    may_move = cause and cause.reason == "capacity" and run.plan.fallbacks and not run.cancel
    if cause and may_move and (moved := without_nodes(run, cause.message, [], "", may_pass=False)):
        return moved
    if cause and cause.reason == "node_lost":
        lost_exits = {rank: replace(one, reason="node_lost") for rank, one in run.exits.items() if died_of_term(one)}
        run = replace(run, exits=run.exits | lost_exits)
    return taken_away(run, cause, lost, has_checkpointed=run.is_placed and _has_checkpointed(share, run))


def died_of_term(record: Exit) -> bool:
    """Slurm signals a job's processes one by one, so a command may die of it before its supervisor has heard."""
    return record.reason in ("exit", "setup") and record.code == 128 + signal.SIGTERM


def retire(share: DiskShare, run: StoredRun, turn: Turn) -> None:
    """Take an ended run off the queue. Its secrets go first, so that they cannot be forgotten."""
    file_log(share, run.id, turn)
    markers = []
    for paths in map(layout.PoolPaths, [*(move.left for move in run.step.moves), run.plan.pool]):
        markers += [paths.marker(one) for one in layout.tickets(share.names(paths.active)) if one.run == run.id]
    share.remove([layout.secrets(run.id), *heartbeats(run), *markers])


def pool_of_workers(run: StoredRun) -> str:
    """That of its last placement. The run may have moved since."""
    return next((one.pool for one in run.step.attempts if one.placement == run.step.placement), run.plan.pool)


def heartbeats(run: StoredRun) -> list[str]:
    """Where the workers of its last placement have theirs."""
    paths = layout.PoolPaths(pool_of_workers(run))
    return [paths.beat(beat_name(run.id, run.step.placement, rank)) for rank in range(run.plan.shape.workers)]


def age_s(share: DiskShare, pool: str, path: str, *others: str) -> float:
    """Of the youngest that is there. By the share's clock, since a client may not live long enough to time it."""
    probe = f"{layout.PoolPaths(pool).slurm}/clock-{os.urandom(4).hex()}"
    paths = [path, *set(others).difference(share.missing(others))]
    try:
        share.write({probe: b""})
        return (share.root / probe).stat().st_mtime - max((share.root / one).stat().st_mtime for one in paths)
    finally:
        share.remove([probe])


def _has_checkpointed(share: DiskShare, run: StoredRun) -> bool:
    """Since it was placed."""
    paths = layout.RunPaths(run.id)
    with contextlib.suppress(OSError):
        placed = (share.root / paths.record(layout.step_claim(run.step.placement))).stat().st_mtime_ns
        return any(entry.modified_ns > placed for entry in share.walk(paths.checkpoints))
    return False
