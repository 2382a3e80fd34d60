"""Take a worker for a person, as a job describes it, and give it back."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuyard import wording
from gpuyard.client.attach.sync import syncing
from gpuyard.client.attach.workers import LiveWorker, check_choice, find_worker
from gpuyard.client.caller import caller_name
from gpuyard.client.follow.follower import Follower
from gpuyard.client.follow.logs import LogTail
from gpuyard.client.handle import RunHandle
from gpuyard.client.listener import Listener, LogLine
from gpuyard.client.stack import StackClient
from gpuyard.client.submit.prepare import Prepared, prepare_job
from gpuyard.errors import Refused
from gpuyard.plan.search import values_of
from gpuyard.pools.heartbeats import Node
from gpuyard.providers.data_folder import data_folder
from gpuyard.runs.state import RunState
from gpuyard.spec.job import JobFile, job_here, load_job
from gpuyard.spec.project import job_file
from gpuyard.worker.visits.visitor import Visit, WorkerEnded
from gpuyard.worker.visits.wire import VisitRequest

DEFAULT_IDLE_S = 30 * 60.0

_HOLD = 'while sleep 3600 || [ "$?" -gt 128 ]; do :; done; exit 1'  # it outlives a `pkill sleep`
_CODE = "dev_code"  # a plan's field: the submitter's folder


def prepare_dev(
    client: StackClient, path: Path | None = None, settings: Sequence[str] = (), idle_s: float = DEFAULT_IDLE_S
) -> Prepared:
    """Without a path: job.yaml here, or else the current folder with no job."""
    if not 1 <= idle_s <= 7 * 86400:
        raise Refused("The idle time must be between 1s and 7d.")
    if path is None and not job_file(Path()).exists():
        file = job_here({"command": _HOLD}, settings)
    else:
        file = load_job(job_file(path or Path()), settings)
    file, notes = _for_one_person(file, settings)
    prepared = prepare_job(client, file)
    (plan,) = prepared.selection.plans
    plan = replace(
        plan,
        command=_HOLD,
        dev_idle_s=idle_s,
        features=[*plan.features, "dev"],
        notes=[*plan.notes, *notes],
        extra=plan.extra | {_CODE: file.job.code},
    )
    return replace(prepared, selection=replace(prepared.selection, plans=[plan]))


def _for_one_person(file: JobFile, settings: Sequence[str]) -> tuple[JobFile, list[str]]:
    """One worker, with no sweep, retries or checks. `keep` goes too: it names the command's files, not a person's."""
    job, notes = file.job, []
    first = values_of(job)[0]
    changes: dict[str, Any] = {"workers": 1, "sweep": {}, "env": job.env | first, "require": {}, "metrics": {}}
    changes |= {"retries": 0, "stall_timeout": 0, "search": None}
    if not any(setting.startswith("keep=") for setting in settings):
        changes["keep"] = None
    if job.workers > 1:
        notes.append(f"The job has {job.workers} workers, and `dev` takes one.")
    if first:
        notes.append(f"Of its sweep, `dev` takes {' '.join(f'{name}={value}' for name, value in first.items())}.")
    if job.timeout:
        notes.append(f"The job's timeout ends the worker after {wording.duration(job.timeout)}, even while in use.")
    return replace(file, job=job.model_copy(update=changes)), notes


def check_is_dev(handle: RunHandle) -> None:
    check_choice(handle, 0)
    if handle.plans[0].dev_idle_s is None:
        raise Refused(f"{handle.id} was not started by `dev`.", next_step="`gpuyard shell` enters any run.")


def await_setup(handle: RunHandle) -> bool:
    """The listener gets the states and the setup's log meanwhile. False if the run has ended."""
    relay = _UntilSetUp(handle.client.listener, has_setup=bool(handle.plans[0].setup.strip()))
    try:
        Follower(handle.selection, relay, lambda: LogTail(handle.selection.pool.share, relay)).follow()
    except _SetUp:
        return True
    return False


def sending_edits(
    handle: RunHandle, worker: LiveWorker, warn: Callable[[str], None]
) -> contextlib.AbstractContextManager[None]:
    """From the folder that the run was made of. Any other would look as if all its files had been deleted."""
    plan = handle.plans[0]
    root = Path(plan.extra.get(_CODE, ""))
    if not (root.is_absolute() and root.is_dir() and plan.origin.submitted_by == caller_name()):
        warn(f"No edits are sent: its code is the folder {root} of {plan.origin.submitted_by}.")
        return contextlib.nullcontext()
    leave_out = {str(data_folder().resolve()), *(str(root / path) for path in plan.inputs_in_code.values())}
    return syncing(worker, root, leave_out, warn)


def give_back(handle: RunHandle, worker: LiveWorker | None = None) -> None:
    """The worker then saves its files, and its run succeeds."""
    with contextlib.ExitStack() as opened, contextlib.suppress(WorkerEnded):
        worker = worker or opened.enter_context(contextlib.closing(find_worker(handle)))
        Visit(opened.enter_context(worker.wire()), VisitRequest("end"), handle.client.listener.warn).answer()


class _SetUp(Exception):
    pass


class _UntilSetUp(Listener):
    def __init__(self, listener: Listener, has_setup: bool) -> None:
        self._listener = listener
        self._has_setup = has_setup

    def warn(self, text: str) -> None:
        self._listener.warn(text)

    def log(self, lines: Sequence[LogLine]) -> None:
        self._listener.log(lines)

    def unfinished_line(self, line: LogLine, is_redrawn: bool) -> None:
        self._listener.unfinished_line(line, is_redrawn)

    def states(self, states: Sequence[RunState], nodes: dict[str, Node]) -> None:
        self._listener.states(states, nodes)
        if states[0].state == "running" and (not self._has_setup or states[0].workers[0].phase == "running"):
            raise _SetUp
