"""Fetch a run's results: `output/`, `workdir/`, `logs/`, `metrics.jsonl` and `run.json`."""

import contextlib
import json
import os
import re
from dataclasses import replace
from pathlib import Path

from gpuyard import wording
from gpuyard.client.listener import Listener
from gpuyard.client.stack import Selection
from gpuyard.client.transfer.code import CODE, fetch_code
from gpuyard.client.transfer.destination import check_destination, default_parent
from gpuyard.client.transfer.download import Download, Item, items_below
from gpuyard.client.transfer.include import Include
from gpuyard.client.transfer.previous import move_aside
from gpuyard.client.transfer.workdirs import WORKDIR, results_below, workdirs_of
from gpuyard.errors import Refused
from gpuyard.frozen import frozen
from gpuyard.plan.value import Plan
from gpuyard.runs.state import RunState
from gpuyard.share.layout import RunPaths
from gpuyard.share.protocol import Share
from gpuyard.share.records import FORMAT, to_data

_PARTS = ("output", "logs", "checkpoints", "metrics.jsonl", "run.json")


@frozen
class Wanted:
    checkpoints: bool = False
    attempt: int | None = None  # None: the last
    code: bool = False
    include: Include | None = None  # None: all results


def fetch(
    selection: Selection, states: list[RunState], out: Path | None, listener: Listener, wanted: Wanted
) -> dict[str, Path]:
    """Returns each run's folder. The runs of a sweep get a folder each, inside the sweep's, and share one `code/`."""
    check_destination(out)
    for state in states:
        if wanted.attempt is not None and not 1 <= wanted.attempt <= state.attempts:
            raise Refused(
                f"{state.id} has no attempt {wanted.attempt}: it has had {wording.count(state.attempts, 'attempt')}."
            )
    share, top = selection.pool.share, out or default_parent() / selection.id
    folders = {plan.id: top / plan.id if selection.sweep else top for plan in selection.plans}
    unused = [pattern for pattern in wanted.include.rules if pattern[0] != "!"] if wanted.include else []
    for plan, state in zip(selection.plans, states, strict=True):
        listener.phase(f"Fetching {plan.id}")
        own = replace(wanted, code=False) if selection.sweep else wanted
        offered = _fetch_one(share, plan, state, folders[plan.id], listener, own)
        if wanted.include and unused:
            used = wanted.include.used_by(offered)
            unused = [pattern for pattern in unused if pattern not in used]
    for pattern in unused:
        hint = "" if wanted.checkpoints else " Checkpoints are searched only with --checkpoints."
        listener.warn(f"No file of {selection.id} matches `{pattern}`.{hint}")
    if wanted.code:
        listener.phase("Fetching the code")
        fetch_code(share, selection.plans[0], top, listener)
    return folders


def _fetch_one(
    share: Share, plan: Plan, state: RunState, folder: Path, listener: Listener, wanted: Wanted
) -> list[Item]:
    """Returns all that there was to choose from."""
    last = wanted.attempt or state.attempts
    workdirs = workdirs_of(share, plan, last, or_earlier=state.has_ended and not wanted.attempt)
    folder.mkdir(parents=True, exist_ok=True)
    has_code = _set_aside(folder, plan, last, {item.name.partition("/")[0] for item in workdirs.items}, listener)
    download = Download(share, folder, listener)
    if not wanted.include:
        download.make_folder("output")
        download.make_folder("logs")
    # First, so that a fetch that is cut short is known as this run's, and is continued.
    fetched = {"fetched_attempt": last, "fetched_code": has_code or wanted.code}
    record = {"format": FORMAT, **to_data(state), **fetched, "plan": to_data(plan)}
    _write(folder / "run.json", json.dumps(record, indent=2) + "\n")
    items = [*_items(share, RunPaths(plan.id), last, wanted.checkpoints), *workdirs.items]
    download.get(wanted.include.choose(items) if wanted.include else items)
    if not (wanted.include or (folder / "metrics.jsonl").exists()):
        _write(folder / "metrics.jsonl", "")
    for warning in workdirs.warnings:
        listener.warn(f"{plan.id}: {warning}")
    return items


def _items(share: Share, paths: RunPaths, last: int, checkpoints: bool) -> list[Item]:
    """One attempt's output, and the logs and metrics of every attempt up to it."""
    items = results_below(share, paths.output(last), "output", "output")
    for attempt in range(1, last + 1):
        home = "logs" if attempt == last else f"logs/attempt-{attempt}"
        items += items_below(share, paths.logs(attempt), home) + items_below(share, paths.all_metrics(attempt), home)
    sources = {item.source for item in items}
    metrics = paths.metrics(last, 0) if paths.metrics(last, 0) in sources else paths.scalars(last, 0)
    items = [replace(item, name="metrics.jsonl") if item.source == metrics else item for item in items]
    return items + (results_below(share, paths.checkpoints, "checkpoints", "checkpoints") if checkpoints else [])


def _set_aside(folder: Path, plan: Plan, attempt: int, workdirs: set[str], listener: Listener) -> bool:
    """Results of another run or attempt are neither mixed with these nor lost. True if a fetched `code/` stays."""
    if (folder / "run.json").exists():  # without one, a `workdir` is the user's own, and moves only if it is in the way
        workdirs = set(filter(WORKDIR.fullmatch, os.listdir(folder)))
    present = [name for name in (*_PARTS, *sorted(workdirs)) if os.path.lexists(folder / name)]
    name = "files"
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        earlier = json.loads((folder / "run.json").read_bytes())
        # A key that is used again after `rm` gives the same id.
        is_same_run = (earlier["id"], earlier["plan"]["origin"]["submitted_at"]) == (plan.id, plan.origin.submitted_at)
        if is_same_run and earlier.get("fetched_attempt", earlier["attempts"]) in (0, attempt):
            return bool(earlier.get("fetched_code"))
        name = re.sub(r"[^a-z0-9-]", "", earlier["id"]) or name
        if earlier.get("fetched_code") and os.path.lexists(folder / CODE):  # any other is the user's own
            present.append(CODE)
    if present:
        listener.warn(f"{folder} held other results. They are now in {move_aside(folder, present, name)}.")
    return False


def _write(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)  # it could be a link
    path.write_text(text)
