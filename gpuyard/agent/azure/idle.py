"""When a node is no longer worth its bill, and which runs it then gives up on."""

from collections.abc import Sequence
from typing import Literal

from gpuyard import wording
from gpuyard.plan import fit
from gpuyard.plan.placement import Resources
from gpuyard.pools.settings import Settings
from gpuyard.runs.journal import Step, StoredRun
from gpuyard.runs.transitions import without_nodes

Reason = Literal["idle", "hold", "dismissed", "unusable", "evicted"]

UNUSABLE_S = 300.0  # long enough for a passing fault to pass, and for a client to see a lasting one
EVICTED_S = 120.0  # a notice is no promise, and a node that has had one takes no work


class Waits:
    """How long the queue has been waiting, by the clock of a node that looks at it."""

    def __init__(self) -> None:
        self.queue_s: float | None = None  # None while no run waits
        self.alone_s: dict[str, float] = {}  # by run: how long it has waited with no run at work in the pool
        self._at: float | None = None
        self._knew_only_of_others = False

    def advance(self, runs: Sequence[StoredRun], now: float, others_wait: bool = False, idle_s: float = 0) -> None:
        """`others_wait`: the scheduler's heartbeat says that runs wait. Only the scheduler has them in `runs`.

        A node that takes over as the scheduler counts for those runs the `idle_s` that it has spent waiting with them.
        """
        passed_s, self._at = 0.0 if self._at is None else now - self._at, now
        unseen_s = min(self.queue_s or 0, idle_s) if self._knew_only_of_others else 0
        self._knew_only_of_others = others_wait and not runs
        if not (others_wait or any(run.may_need_nodes for run in runs)):
            self.queue_s = None
        else:
            self.queue_s = 0.0 if self.queue_s is None else self.queue_s + passed_s
        alone = [] if any(run.is_placed for run in runs) else [run.id for run in runs if run.needs_nodes]
        self.alone_s = {run: self.alone_s.get(run, unseen_s - passed_s) + passed_s for run in alone}


def reason_to_leave(
    node: str,
    settings: Settings,
    idle_s: float,
    queue_s: float | None,
    fault: str = "",
    evicted: bool = False,
    is_blocked: bool = False,
) -> Reason | None:
    """For a node that has had no work for `idle_s`. A pool's `min` overrules `idle` and `hold`, and no other.

    `is_blocked`: other processes have all its GPUs. Someone may be at work by hand, so a run must be waiting too.
    """
    if node in settings.dismissed:
        return "dismissed"
    if evicted:
        return "evicted" if idle_s >= EVICTED_S else None
    unusable_s = min(UNUSABLE_S, settings.idle_s)
    if fault:
        return "unusable" if idle_s >= unusable_s else None
    if is_blocked and queue_s is not None and min(idle_s, queue_s) >= unusable_s:
        return "unusable"
    if queue_s is not None:
        return "hold" if min(idle_s, queue_s) >= settings.hold_s else None
    return "idle" if idle_s >= settings.idle_s else None


def stranded(
    runs: Sequence[StoredRun], waits: Waits, per_node: Sequence[Resources], hold_s: float
) -> list[tuple[StoredRun, Step]]:
    """The last steps of runs whose other nodes never came. Left in the queue, they would have the pool grown again.

    A run that has work to lose stays, and so does one that may only be waiting for another to end.
    """
    steps = []
    for run in (run for run in runs if waits.alone_s.get(run.id, -1) >= hold_s):
        shape = run.plan.shape
        step = without_nodes(
            run,
            f"It did not get all its nodes within the pool's hold of {wording.duration(hold_s)}.",
            evidence=[fit.arithmetic(shape, per_node)],
            hint="Submit it again and stay attached, to see what Azure says. Or raise `hold`.",
            may_pass=True,
        )
        if step and fit.capacity(shape, per_node) < shape.workers:
            steps.append((run, step))
    return steps
