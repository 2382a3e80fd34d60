"""Book a node's time to the runs that it serves."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuyard.node.local_files import load, save
from gpuyard.pools.ledger import NO_RUN, Page, Spent, day_of
from gpuyard.pools.node_records import Boot
from gpuyard.runs.journal import StoredRun
from gpuyard.share import layout
from gpuyard.share.protocol import Share, read_one
from gpuyard.share.records import seal, unseal

WRITE_S = 60.0


@dataclass
class _Tally:
    """On the node's disk, so that a new agent goes on where the last one was."""

    page: Page
    day: str
    at: float  # on the monotonic clock, as is the next
    worked_at: float
    last_run: str = NO_RUN
    weights: dict[str, float] = field(default_factory=dict)  # of the runs that are on the node
    has_boot: bool = False


class Meter:
    """Runs that share the node share its time by their GPUs. The first run pays for the boot and the wait for its
    peers, and each pays for up to `idle_s` after its end. Further idle time is booked to `NO_RUN`."""

    def __init__(
        self, share: Share, blank: Page, file: Path, idle_s: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._share = share
        self._file = file
        self.billed_idle_s = idle_s
        self._clock = clock
        now, kept = clock(), load(_Tally, file)
        self._tally = kept or _Tally(blank, day_of(time.time()), now, now)
        if self._tally.at > now:  # the node has restarted
            self._tally.at = self._tally.worked_at = now
        self._written_at = float("-inf")

    @property
    def idle_s(self) -> float:
        return self._clock() - self._tally.worked_at

    def advance(self, runs: Sequence[StoredRun], has_workers: bool) -> None:
        """`runs` are those that are placed on this node."""
        tally, now = self._tally, self._clock()
        passed_s, node = now - tally.at, tally.page.node
        for run_id, weight in tally.weights.items():
            self._book(run_id, work_s=passed_s * weight / sum(tally.weights.values()))
        if not tally.weights:
            owed_s = min(passed_s, max(0.0, tally.worked_at + self.billed_idle_s - tally.at))
            self._book(tally.last_run, idle_s=owed_s)
            self._book(NO_RUN, idle_s=passed_s - owed_s)
        if runs and tally.last_run == NO_RUN:
            self._hand_over(runs[0])
        if runs or has_workers or tally.weights:
            tally.worked_at = now
        for run in runs:
            tally.page.runs.setdefault(run.id, Spent(run.plan.origin.submitted_by))
            tally.last_run = run.id
        weights = {run.id: float(run.step.nodes.count(node) * (run.plan.shape.gpus or 1)) for run in runs}
        changed, tally.weights, tally.at = weights != tally.weights, weights, now
        if changed or now - self._written_at >= WRITE_S:
            self.write()

    def write(self) -> None:
        """The accounts must never keep a node from working or leaving, so a failure only delays them."""
        tally, self._written_at = self._tally, self._clock()
        with contextlib.suppress(OSError):
            if not tally.has_boot:
                self._book_boot()
            self._share.write({layout.ledger_page(tally.day, tally.page.node): seal(tally.page)})
            if (today := day_of(time.time())) != tally.day:
                kept = {run: Spent(tally.page.runs[run].person) for run in {*tally.weights, tally.last_run} if run}
                tally.day, tally.page = today, replace(tally.page, runs=kept)
        with contextlib.suppress(OSError):
            save(self._file, tally)

    def _book_boot(self) -> None:
        """The boot script writes its record just after it has started the agent."""
        page = self._tally.page
        if boot := unseal(Boot, read_one(self._share, layout.PoolPaths(page.pool).boot(page.node))):
            self._book(self._tally.last_run, boot_s=boot.uptime_s)
            self._tally.has_boot = True

    def _hand_over(self, first: StoredRun) -> None:
        """Unless the node had been up for long, it was started for this run."""
        runs = self._tally.page.runs
        if NO_RUN in runs and self.idle_s <= self.billed_idle_s:
            runs[first.id] = replace(runs.pop(NO_RUN), person=first.plan.origin.submitted_by)

    def _book(self, run: str, boot_s: float = 0, work_s: float = 0, idle_s: float = 0) -> None:
        if boot_s or work_s or idle_s:
            had = self._tally.page.runs.get(run, Spent())
            self._tally.page.runs[run] = Spent(
                had.person, had.boot_s + boot_s, had.work_s + work_s, had.idle_s + idle_s
            )
