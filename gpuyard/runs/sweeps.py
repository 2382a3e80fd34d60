"""A sweep's record: which runs belong to it, and what their values were drawn from."""

from dataclasses import field
from typing import Any

from gpuyard.frozen import frozen
from gpuyard.share import layout
from gpuyard.share.protocol import Share, read_one
from gpuyard.share.records import unseal


@frozen
class Sweep:
    id: str
    trials: list[str]
    space: dict[str, Any] = field(default_factory=dict)  # the job's `sweep`, as a file has it
    draws: int | None = None  # its `search.trials`
    seed: int = 0


def read_sweep(share: Share, sweep: str) -> Sweep | None:
    """None also for a sweep of a release before 0.3.0, which only its trials' ids hold together."""
    return unseal(Sweep, read_one(share, layout.SweepPaths(sweep).record))


def trials_of(share: Share, sweep: str) -> list[str]:
    """Some of them may have been removed."""
    if record := read_sweep(share, sweep):
        return record.trials
    return sorted(run for run in share.names(layout.RUNS) if layout.is_trial(run) and layout.sweep_of(run) == sweep)
