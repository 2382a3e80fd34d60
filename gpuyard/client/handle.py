"""Submit, watch, fetch and cancel a run or a sweep. The verbs and the Python API both go through this.

Its methods import what they need, so that `status` does not pay for `fetch`.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpuyard.client.cost import with_costs
from gpuyard.client.follow.tending import Tending
from gpuyard.client.listener import Listener
from gpuyard.client.nodes import with_shortage
from gpuyard.client.stack import Selection, StackClient
from gpuyard.client.states import read_runs, states_of
from gpuyard.errors import HostError, Refused
from gpuyard.frozen import frozen
from gpuyard.providers.base import Growable
from gpuyard.runs.state import RunState

if TYPE_CHECKING:
    from gpuyard.client.submit.prepare import Prepared


@frozen
class StartResult:
    """What came of asking a pool to take up new runs. They are queued in any case."""

    note: str = ""  # what the pool is doing about them
    error: HostError | None = None


class RunHandle:
    """Every state that it gives has its cost, where there is one."""

    def __init__(self, client: StackClient, selection: Selection) -> None:
        self.client = client
        self.selection = selection
        self.id, self.sweep, self.plans = selection.id, selection.sweep, selection.plans
        self._listener = client.listener

    @classmethod
    def find(cls, client: StackClient, name: str) -> "RunHandle":
        return cls(client, client.find(name))

    @classmethod
    def find_to_cancel(cls, client: StackClient, name: str) -> "RunHandle":
        """A sweep's runs are told at once, without waiting until their plans are read."""
        from gpuyard.client.cancel import find_and_tell

        return cls(client, find_and_tell(client, client.name_to_change(name)))

    @classmethod
    def submit(cls, client: StackClient, prepared: "Prepared") -> tuple["RunHandle", bool]:
        """Also whether the runs are new, and not those of an earlier submission with the same key.

        After Ctrl-C nothing is queued, unless it raises `InterruptedLate`.
        """
        from gpuyard.client.submit.enqueue import submit

        plan = prepared.selection.plans[0]
        for note in [*plan.notes, *plan.warnings]:
            client.listener.warn(note)
        selection, is_new = submit(client, prepared)
        return cls(client, selection), is_new

    def start(self) -> StartResult:
        """For a caller that does not wait. If no pool can get them a node, this ends the runs."""
        pools = Tending(self.selection, self._listener)
        try:
            pools.tend(must_answer=[self.selection.pool.name])
        except HostError as error:
            return StartResult(error=error)
        notes, later = list(pools.notes.values()), self.selection.pools[0 if self.plans[0].after else 1 :]
        if names := [pool.name for pool in later if isinstance(pool, Growable) and not pool.grows_itself]:
            notes.append(
                f"If it needs new nodes of {' or '.join(names)} later, only `gpuyard wait` or `gpuyard reconcile` adds "
                "them. A pool with `grows_itself` needs neither."
            )
        return StartResult(note="\n".join(filter(None, notes)))

    def states(self) -> list[RunState]:
        """As the share has them. This reaches no node."""
        return with_costs(self.selection, states_of([self.selection]))

    def status(self) -> list[RunState]:
        """It also wakes the agents, since after a reboot only they can tell what became of a run."""
        states = states_of([self.selection])
        if not all(state.has_ended for state in states):
            Tending(self.selection, self._listener, grows=False).tend()
        return with_costs(self.selection, with_shortage(self.selection, states))

    def wait(self, timeout_s: float | None = None, *, logs: bool = False, metrics: bool = False) -> list[RunState]:
        """The states when all have ended, or when the time is up. The listener gets what is asked for meanwhile."""
        from gpuyard.client.follow.follower import Follower
        from gpuyard.client.follow.logs import LogTail

        def tail() -> LogTail:
            return LogTail(self.selection.pool.share, self._listener, with_metrics=metrics and not self.sweep)

        states = Follower(self.selection, self._listener, tail if logs else None).follow(timeout_s)
        return with_costs(self.selection, states)

    def check_rank(self, rank: int) -> None:
        if not 0 <= rank < (workers := self.plans[0].shape.workers):
            raise Refused(f"{self.id} has no rank {rank}: its highest is {workers - 1}.")

    def logs(self, listener: Listener, follow: bool = False, rank: int | None = None, tail: int | None = None) -> None:
        """Pass on the lines so far, or only each worker's last `tail`. With `follow`, go on until the end."""
        from gpuyard.client.follow.follower import Follower
        from gpuyard.client.follow.log_ends import log_ends
        from gpuyard.client.follow.logs import LogTail, advance_all

        share = self.selection.pool.share
        if rank is not None:
            self.check_rank(rank)
        if tail is not None and tail < 0:
            raise Refused(f"`tail` is a number of lines, so it cannot be {tail}.")
        runs = [] if follow and tail is None else [run for _, run in read_runs([self.selection])]
        starts = None if tail is None else log_ends(share, runs, rank, tail, listener)

        def reader() -> LogTail:
            return LogTail(share, listener, rank, starts=starts)

        if follow:
            Follower(self.selection, listener, reader).follow()
        else:
            advance_all([(reader(), run) for run in runs], final=True)

    def fetch(
        self,
        states: Sequence[RunState],
        out: Path | None,
        checkpoints: bool = False,
        attempt: int | None = None,
        *,
        code: bool = False,
        include: str | Iterable[str] = (),
    ) -> dict[str, Path]:
        """Each run's folder, whose run.json has its state from `states`."""
        from gpuyard.client.transfer.fetch import Wanted, fetch
        from gpuyard.client.transfer.include import Include

        wanted = Wanted(checkpoints, attempt, code, Include.of(include))
        return fetch(self.selection, list(states), out, self._listener, wanted)

    def cancel(self) -> list[RunState]:
        """Returns when the workers are gone."""
        from gpuyard.client.cancel import cancel

        return with_costs(self.selection, cancel(self.selection, self._listener))

    def write_debug_bundle(self, path: Path) -> None:
        from gpuyard.client.transfer.debug import write_bundle

        write_bundle(self.client, self.selection, path)
