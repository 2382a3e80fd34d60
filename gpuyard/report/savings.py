"""An estimate of the time that `stop_early` has saved."""

import statistics
from collections.abc import Sequence

from gpuyard import wording
from gpuyard.frozen import frozen
from gpuyard.runs.state import RunState


@frozen
class Savings:
    pruned: int
    ran_s: float
    gpu_s: float | None  # None if they had no GPUs

    @property
    def amount(self) -> str:
        return wording.duration(self.ran_s if self.gpu_s is None else self.gpu_s)

    @property
    def kind(self) -> str:
        return "running time" if self.gpu_s is None else "GPU time"

    def __str__(self) -> str:
        return f"Pruning {wording.count(self.pruned, 'trial')} saved an estimated {self.amount} of {self.kind}."


def savings_of(states: Sequence[RunState]) -> Savings | None:
    """Each pruned trial would have run for the median time of those in its sweep that succeeded. None without both."""
    times: dict[str | None, list[float]] = {}
    for state in states:
        if state.state == "succeeded":
            times.setdefault(state.sweep, []).append(state.ran_s)
    whole_s = {sweep: statistics.median(seconds) for sweep, seconds in times.items()}
    pruned = [state for state in states if state.is_pruned and state.sweep in whole_s]
    if not pruned:
        return None
    saved = [(max(0.0, whole_s[state.sweep] - state.ran_s), state.gpus) for state in pruned]
    gpu_s = sum(seconds * gpus for seconds, gpus in saved) if any(state.gpus for state in pruned) else None
    return Savings(len(pruned), sum(seconds for seconds, _ in saved), gpu_s)
