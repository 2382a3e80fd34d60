"""Read one run from the share, and add to its records."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from gpuyard.plan.value import Plan
from gpuyard.runs.journal import Backtraces, Cancel, Exit, Held, Ready, Step, StoredRun
from gpuyard.share import layout
from gpuyard.share.protocol import Share, Span, read_one
from gpuyard.share.records import seal, unseal

T = TypeVar("T")

_KINDS: dict[type, str] = {Held: "held", Ready: "ready", Backtraces: "stacks", Exit: "exit"}


class RunReader:
    """Records never change, so each is read once, and a stale listing cannot take back what was seen."""

    def __init__(self, share: Share, run_id: str, plan: Plan | None = None) -> None:
        """Whoever has the plan already can spare its reading."""
        self.share = share
        self.paths = layout.RunPaths(run_id)
        self._plan = plan
        self._names: set[str] = set()
        self._records: dict[str, Any] = {}
        self.lacks_records = False  # the last listing lacked some that are known: it was stale, or the run is removed

    def read(self) -> StoredRun | None:
        """None while the run has no whole plan."""
        if self._plan is None:
            self._plan = unseal(Plan, read_one(self.share, self.paths.plan))
        if self._plan is None:
            return None
        listed = set(self.share.names(self.paths.records))
        self.lacks_records = not self._names <= listed
        self._names |= listed
        return self.known()

    @property
    def plan(self) -> Plan | None:
        """As it was submitted."""
        return self._plan

    def is_removed(self) -> bool:
        """Its plan is gone, or is a later run's: a key that is used again after `rm` gives the same id."""
        raw = read_one(self.share, self.paths.plan)
        return raw is None or unseal(Plan, raw) not in (None, self._plan)

    def known(self) -> StoredRun:
        """As of the last `read`, with what this reader has added since."""
        assert self._plan, "it has not been read"
        numbers = sorted({number for name in self._names if (number := layout.step_number(name))}, reverse=True)
        step = next(filter(None, (self._one(layout.step_record(number), Step) for number in numbers)), Step())
        cancels = sorted(name for name in self._names if name.startswith(layout.CANCEL_PREFIX))
        run = StoredRun(self._plan.on(step.moves[-1].to) if step.moves else self._plan, step, max(numbers, default=0))
        if run.has_ended:
            return run
        run = replace(run, cancel=next(filter(None, map(self._cancel, cancels)), None))
        if not run.is_placed:
            return run
        return replace(
            run,
            held=self.workers(Held, step.placement),
            ready=self.workers(Ready, step.placement),
            backtraces=self.workers(Backtraces, step.placement),
            exits=self.workers(Exit, step.placement),
        )

    def workers(self, kind: type[T], placement: int) -> dict[int, T]:
        """The workers' records of one kind, by rank, as of the last `read`."""
        ranks = range(self._plan.shape.workers if self._plan else 0)
        names = {rank: layout.worker_record(placement, rank, _KINDS[kind]) for rank in ranks}
        self._load(list(names.values()), kind)
        return {rank: self._records[name] for rank, name in names.items() if name in self._records}

    def append(self, run: StoredRun, step: Step, mend: Callable[[OSError], None] | None = None) -> bool:
        """Make `step` follow what `run` shows. False if someone else took that turn.

        A step that is claimed and not written holds its run up. So `mend` may deal with an error, before a second try.
        """
        number, now = run.claimed + 1, time.time()
        step = replace(step, number=number, voids=run.claimed > run.step.number, at=now)
        if step.phase == "placed" and run.step.phase == "queued":
            step = replace(step, placement=number, placed_at=now)
        if len(step.attempts) > len(run.step.attempts):
            step = replace(step, attempts=[*step.attempts[:-1], replace(step.attempts[-1], ended_at=now)])
        won = self.share.claim(self.paths.record(layout.step_claim(number)))
        self._names.add(layout.step_claim(number))
        if won:
            try:
                self._write(layout.step_record(number), step)
            except OSError as error:
                if mend is None:
                    raise
                mend(error)
                self._write(layout.step_record(number), step)
        return won

    def report(self, placement: int, rank: int, record: Held | Ready | Backtraces | Exit) -> None:
        self._write(layout.worker_record(placement, rank, _KINDS[type(record)]), record)

    def request_cancel(self, token: str, by: str) -> None:
        self._write(layout.cancel_record(token, by), Cancel(by))

    def _cancel(self, name: str) -> Cancel | None:
        by = layout.canceller(name)
        return self._one(name, Cancel) if by is None else Cancel(by)

    def _write(self, name: str, record: Any) -> None:
        self.share.write({self.paths.record(name): seal(record)})
        self._names.add(name)
        self._records[name] = record

    def _one(self, name: str, kind: type[T]) -> T | None:
        self._load([name], kind)
        return self._records.get(name)

    def _load(self, names: list[str], kind: type) -> None:
        if new := [name for name in names if name in self._names and name not in self._records]:
            for name, raw in zip(new, self.share.read([Span(self.paths.record(name)) for name in new]), strict=True):
                if (record := unseal(kind, raw)) is not None:
                    self._records[name] = record
