"""One archive with all that is needed to find out what went wrong in a run."""

import json
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from gpuyard import __version__
from gpuyard.client.nodes import node_states
from gpuyard.client.stack import Selection, StackClient
from gpuyard.client.states import states_of
from gpuyard.client.transfer.download import Download, items_below
from gpuyard.errors import HostError, Refused
from gpuyard.runs.journal import Backtraces
from gpuyard.runs.reader import RunReader
from gpuyard.share.layout import PoolPaths, RunPaths
from gpuyard.share.records import to_data


def write_bundle(client: StackClient, selection: Selection, path: Path) -> None:
    """Secrets were masked on the nodes before anything was stored, so there are none here to take out."""
    if not path.absolute().parent.is_dir() or path.is_dir():
        raise Refused(f"Cannot write the bundle to {path}.", next_step="Give --out a file in a folder that exists.")
    share = selection.pool.share
    with tempfile.TemporaryDirectory(dir=path.absolute().parent, prefix=".gpuyard-debug-") as scratch:
        top = Path(scratch)
        items = [
            item for pool in selection.pools for item in items_below(share, PoolPaths(pool.name).nodes, "heartbeats")
        ]
        for plan, state in zip(selection.plans, states_of([selection]), strict=True):
            paths, folder = RunPaths(plan.id), top / plan.id
            items += items_below(share, paths.records, f"{plan.id}/records")
            for attempt in range(1, state.attempts + 1):
                items += items_below(share, paths.logs(attempt), f"{plan.id}/attempt-{attempt}")
                items += items_below(share, paths.all_metrics(attempt), f"{plan.id}/attempt-{attempt}")
            _write(folder / "plan.json", plan)
            _write(folder / "run.json", state)
            _write_backtraces(RunReader(share, plan.id), folder)
        Download(share, top, client.listener).get([item for item in items if item.entry.kind == "file"])
        _write(top / "nodes.json", _node_facts(client))
        _write(top / "client.json", {"version": __version__, "provider": client.target.stack.provider})
        with tarfile.open(path, "w:gz", compresslevel=6) as archive:
            archive.add(top, arcname=f"{selection.id}-debug")


def _write_backtraces(reader: RunReader, folder: Path) -> None:
    run = reader.read()
    for number, attempt in enumerate(run.step.attempts if run else [], 1):
        for rank, backtraces in reader.workers(Backtraces, attempt.placement).items():
            _write(
                folder / f"attempt-{number}" / f"rank-{rank}.stacks.txt",
                f"{backtraces.gpu_use}\n{backtraces.dump}".lstrip(),
            )


def _node_facts(client: StackClient) -> Any:
    try:
        return node_states(client)
    except HostError as error:  # the bundle is needed most when hosts are in trouble
        return {"error": str(error)}


def _write(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(value if isinstance(value, str) else json.dumps(to_data(value), indent=2) + "\n", errors="replace")
