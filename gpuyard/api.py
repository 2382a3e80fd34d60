"""The Python API. These names are stable; every other module of gpuyard may change.

Nothing here prints: warnings go to the logger `gpuyard`. Each call opens its own connection and closes it.
"""

import contextlib
import json
import logging
import os
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from gpuyard.client.attach.dev import DEFAULT_IDLE_S, await_setup, check_is_dev, give_back, prepare_dev
from gpuyard.client.attach.forward import Forwarded, forwarding
from gpuyard.client.attach.shell import run_in_worker
from gpuyard.client.follow.stream import stream_lines
from gpuyard.client.handle import RunHandle
from gpuyard.client.listener import Listener, LogLine
from gpuyard.client.listing import RunFilter, find_runs
from gpuyard.client.old_runs import find_old_runs
from gpuyard.client.remove import remove
from gpuyard.client.stack import StackClient, refuse_if_in_doubt
from gpuyard.client.submit.interrupts import InterruptedLate
from gpuyard.client.submit.prepare import Prepared, prepare
from gpuyard.client.submit.rerun import prepare_rerun
from gpuyard.errors import GpuyardError, HostError, Refused
from gpuyard.runs.state import AttemptState, Cost, RunState, WorkerState
from gpuyard.spec.project import Target, select_target

__all__ = [
    "AttemptState",
    "Cost",
    "Forwarded",
    "GpuyardError",
    "HostError",
    "LogLine",
    "Refused",
    "Run",
    "RunState",
    "WorkerState",
    "dev",
    "find",
    "find_sweep",
    "remove_older_than",
    "rerun",
    "run",
    "runs",
    "submit",
    "submit_sweep",
]

_Path = str | os.PathLike[str]


class _Warnings(Listener):
    def warn(self, text: str) -> None:
        logging.getLogger("gpuyard").warning("%s", text)


_LISTENER = _Warnings()


class Run:
    """A run on a stack. It goes on whether or not this object, or this process, does."""

    def __init__(self, id: str, target: Target, doubt: str = "") -> None:
        self.id = id
        self.stack = target.name
        self._target = target
        self._doubt = doubt  # set if it was found as `last`, and may not be the caller's own

    def __repr__(self) -> str:
        return f"<Run {self.id} on {self.stack}>"

    def status(self) -> RunState:
        """Its state now."""
        with self._open() as handle:
            return handle.status()[0]

    def wait(self, timeout_s: float | None = None) -> RunState:
        """Its state once it has ended, in success or not. Raises TimeoutError if that takes longer; the run goes on."""
        with self._open() as handle:
            (state,) = handle.wait(timeout_s)
        if not state.has_ended:
            raise TimeoutError(f"{self.id} is still {state.state} after {timeout_s:g} s.")
        return state

    def logs(self, *, follow: bool = False, rank: int | None = None, tail: int | None = None) -> Iterator[LogLine]:
        """Its lines so far, or only each worker's last `tail`. With `follow` they go on until it ends."""

        def read(listener: Listener) -> None:
            with self._open() as handle:
                handle.logs(listener, follow, rank, tail)

        return stream_lines(read, _LISTENER.warn)

    def fetch(
        self,
        out: _Path | None = None,
        *,
        checkpoints: bool = False,
        attempt: int | None = None,
        code: bool = False,
        include: str | Iterable[str] = (),
    ) -> Path:
        """The folder that now holds its output, kept files, logs and metrics. Default: artifacts/ID."""
        with self._open() as handle:
            folders = handle.fetch(
                handle.states(), None if out is None else Path(out), checkpoints, attempt, code=code, include=include
            )
        return folders[self.id].absolute()

    def cancel(self) -> RunState:
        """Stop it, and wait until its workers are gone."""
        refuse_if_in_doubt(self.id, self._doubt)
        with self._open() as handle:
            return handle.cancel()[0]

    def remove(self) -> None:
        """Remove it from the share for good. It must have ended."""
        refuse_if_in_doubt(self.id, self._doubt)
        with self._open() as handle:
            remove([handle.selection])

    def exec(
        self, command: Sequence[str], *, rank: int = 0, stdin: bytes = b""
    ) -> "subprocess.CompletedProcess[bytes]":
        """Run a list of words in a live worker, as `gpuyard shell RUN -- ...` does."""
        with self._open() as handle:
            return run_in_worker(handle, command, rank, stdin)

    @contextlib.contextmanager
    def forward(
        self, port: int, local: int | None = None, *, rank: int = 0, timeout_s: float | None = None
    ) -> Iterator[Forwarded]:
        """A tunnel to a worker's port, for as long as the block lasts. It is entered once the port answers."""
        with self._open() as handle, forwarding(handle, port, local, rank, timeout_s) as found:
            yield found

    def give_back(self) -> RunState:
        """End a worker that `dev` took. Returns once its files are saved."""
        refuse_if_in_doubt(self.id, self._doubt)
        with self._open() as handle:
            check_is_dev(handle)
            if not handle.states()[0].has_ended:
                give_back(handle)
            return handle.wait()[0]

    @contextlib.contextmanager
    def _open(self) -> Iterator[RunHandle]:
        with StackClient(self._target, _LISTENER) as client:
            yield RunHandle.find(client, self.id)


def submit(
    job: _Path = "job.yaml",
    *,
    stack: str | None = None,
    settings: Mapping[str, object] | None = None,
    key: str | None = None,
    resume: str | None = None,
    arguments: Sequence[str] = (),
) -> Run:
    """Start a run, as `gpuyard train --detach` does. `settings` override the file's fields, as `--set` does."""
    return _submit(stack, _planner(Path(job), settings, key, resume, arguments), only_one=True)[0]


def submit_sweep(
    job: _Path = "job.yaml",
    *,
    stack: str | None = None,
    settings: Mapping[str, object] | None = None,
    key: str | None = None,
    resume: str | None = None,
    arguments: Sequence[str] = (),
) -> list[Run]:
    """The same for a job with `sweep`: one run a combination."""
    return _submit(stack, _planner(Path(job), settings, key, resume, arguments), only_one=False)


def run(
    command: str | Sequence[str],
    *,
    stack: str | None = None,
    settings: Mapping[str, object] | None = None,
    key: str | None = None,
    resume: str | None = None,
) -> Run:
    """Start a shell line or a list of words, with the current folder as its code, as `gpuyard run --detach` does."""
    words = command if isinstance(command, str) else _words(command)
    return _submit(stack, _planner(None, settings, key, resume, (), words), only_one=True)[0]


def rerun(
    name: str,
    *,
    stack: str | None = None,
    settings: Mapping[str, object] | None = None,
    failed: bool = False,
    key: str | None = None,
) -> list[Run]:
    """Start a run or a sweep again, as `gpuyard rerun --detach` does. A single run gives a list of one."""
    return _submit(stack, lambda client: prepare_rerun(client, name, _overrides(settings), failed, key), only_one=False)


def dev(
    job: _Path | None = None,
    *,
    stack: str | None = None,
    settings: Mapping[str, object] | None = None,
    idle_s: float = DEFAULT_IDLE_S,
) -> Run:
    """Take a worker as `gpuyard dev --detach` does. Returns when it is set up, or its run has ended."""
    path = None if job is None else Path(job)
    (taken,) = _submit(stack, lambda client: prepare_dev(client, path, _overrides(settings), idle_s), only_one=True)
    with taken._open() as handle:
        await_setup(handle)
    return taken


def find(name: str, *, stack: str | None = None) -> Run:
    """A run by its id, a unique prefix, or `last`."""
    first, *others = find_sweep(name, stack=stack)
    if others:
        raise Refused(f"`{name}` is a sweep of {1 + len(others)} runs.", next_step="Call find_sweep.")
    return first


def find_sweep(name: str, *, stack: str | None = None) -> list[Run]:
    """All runs of a sweep."""
    with StackClient(select_target(stack), _LISTENER) as client:
        found = client.find(name)
        return [Run(plan.id, client.target, found.doubt) for plan in found.plans]


def runs(
    *,
    stack: str | None = None,
    mine: bool = False,
    user: str | None = None,
    state: str | Iterable[str] | None = None,
    name: str | None = None,
    limit: int | None = 20,
) -> list[RunState]:
    """The latest runs that meet the filters, newest first, as `gpuyard runs --json` lists them. `limit=None` is all."""
    wanted = RunFilter.of(mine, user, state, name)
    with StackClient(select_target(stack), _LISTENER) as client:
        return find_runs(client, wanted, limit)


def remove_older_than(
    age: str, *, stack: str | None = None, user: str | None = None, everyone: bool = False
) -> list[str]:
    """As `gpuyard rm --older-than AGE --yes` does, with an age like `30d`. Returns the ids."""
    with StackClient(select_target(stack), _LISTENER) as client:
        return remove(find_old_runs(client, age, user, everyone).selections)


def _planner(
    job: Path | None,
    settings: Mapping[str, object] | None,
    key: str | None,
    resume: str | None,
    arguments: Sequence[str],
    command: str | list[str] | None = None,
) -> Callable[[StackClient], Prepared]:
    return lambda client: prepare(client, job, _overrides(settings), key, resume, _words(arguments), command)


def _submit(stack: str | None, plan_runs: Callable[[StackClient], Prepared], only_one: bool) -> list[Run]:
    with StackClient(select_target(stack), _LISTENER) as client:
        prepared = plan_runs(client)
        plans = prepared.selection.plans
        if only_one and len(plans) > 1:
            raise Refused(f"This job is a sweep of {len(plans)} runs.", next_step="Call submit_sweep.")
        try:
            handle, _ = RunHandle.submit(client, prepared)
        except InterruptedLate as late:
            _LISTENER.warn(f"Interrupted too late: {late}")
            if late.is_certain:
                RunHandle(client, late.selection).start()
            raise
        if only_one and len(handle.plans) > 1:
            raise Refused(f"This key was used before, for the sweep {handle.id}.", next_step="Call submit_sweep.")
        if error := handle.start().error:  # the runs are queued, and a caller without them could not cancel them
            _LISTENER.warn(f"{handle.id} is queued, and `wait` tries again to start it. {error}")
        return [Run(plan.id, client.target) for plan in handle.plans]


def _words(words: Sequence[object]) -> list[str]:
    if isinstance(words, str):
        raise Refused("`arguments` is a list of words, not one text.")
    return [str(word) for word in words]


def _overrides(settings: Mapping[str, object] | None) -> list[str]:
    return [f"{field}={_as_typed(value)}" for field, value in (settings or {}).items()]


def _as_typed(value: object) -> str:
    plain = _plain(value)
    return plain if isinstance(plain, str) else json.dumps(plain, default=_plain, ensure_ascii=False)


def _plain(value: object) -> object:
    """A dict, a list or text. A range or an array stands for its values, which its own text would not."""
    if isinstance(value, Run):
        return value.id
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, (str, bytes)) and getattr(value, "ndim", 1) > 0:
        return list(value)
    return "" if value is None else str(value)
