"""Read from the share what a report shows."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import field, replace

from gpuyard.client.follow.logs import LineSplitter
from gpuyard.client.handle import RunHandle
from gpuyard.client.stack import StackClient
from gpuyard.client.states import existing
from gpuyard.client.transfer.download import items_below
from gpuyard.client.transfer.workdirs import workdirs_of
from gpuyard.frozen import frozen
from gpuyard.plan.value import Plan
from gpuyard.report.curves import MetricCurve, curves_in
from gpuyard.report.series import Series
from gpuyard.report.timeline import Phase, Start, phases_of, starts_of
from gpuyard.runs.journal import Metrics, Ready
from gpuyard.runs.metrics import MetricsParser
from gpuyard.runs.reader import RunReader
from gpuyard.runs.state import RunState
from gpuyard.share.chunks import read_chunks
from gpuyard.share.layout import RunPaths
from gpuyard.share.protocol import Entry, Share, Span

MAX_GPU_RANKS = 16
LOG_LINES = 40
_LOG_BYTES = 16 * 1024


@frozen
class NamedRuns:
    plans: list[Plan]
    states: list[RunState]
    shares: dict[str, Share]
    id: str | None  # of the run or the sweep, if only one was named


@frozen
class Details:
    curves: dict[str, MetricCurve]
    gpu_busy: dict[str, Series]  # by GPU, over the seconds that the run has run
    gpu_memory: dict[str, Series]
    phases: list[Phase]
    artifacts: list[Entry]
    log_rank: int
    log: list[str]
    starts: list[Start] = field(default_factory=list)


def find_named_runs(client: StackClient, names: Sequence[str]) -> NamedRuns:
    """Each run once, however many of the names stand for it."""
    named = {selection.id: selection for selection in map(client.find, names)}
    return NamedRuns(
        list({plan.id: plan for one in named.values() for plan in one.plans}.values()),
        list({state.id: state for one in named.values() for state in RunHandle(client, one).states()}.values()),
        {plan.id: one.pool.share for one in named.values() for plan in one.plans},
        next(iter(named)) if len(named) == 1 else None,
    )


def details_of(share: Share, state: RunState) -> Details:
    reader = RunReader(share, state.id)
    run = existing(reader.read(), state.id)
    placements = [attempt.placement for attempt in run.step.attempts]
    if run.is_placed:
        placements.append(run.step.placement)
    ready = {placement: reader.workers(Ready, placement) for placement in placements}
    log_rank = state.failed_rank or 0
    return Details(
        _curves(share, state),
        *_gpu_use(share, run.plan, state),
        phases_of(run, {placement: list(ranks.values()) for placement, ranks in ready.items()}, time.time()),
        _artifacts(share, run.plan, state),
        log_rank,
        _end_of_log(share, reader.paths.log(state.attempts, log_rank)),
        starts_of(run, ready),
    )


def _artifacts(share: Share, plan: Plan, state: RunState) -> list[Entry]:
    """Each by the path that `fetch` gives it."""
    output = items_below(share, RunPaths(plan.id).output(state.attempts), "output")
    kept = workdirs_of(share, plan, state.attempts, or_earlier=state.has_ended).items
    return [replace(item.entry, path=item.name) for item in [*output, *kept] if item.entry.kind == "file"]


def _rows(share: Share, path: str) -> Iterator[Metrics]:
    parser = MetricsParser()
    for piece in read_chunks(share, path):
        yield from parser.feed(piece)
    yield from parser.feed(b"", final=True)


def _curves(share: Share, state: RunState) -> dict[str, MetricCurve]:
    """What the job reported itself wins over what was read from its event files and its log."""
    paths, attempts = RunPaths(state.id), range(1, state.attempts + 1)
    own = curves_in({attempt: read_chunks(share, paths.metrics(attempt, 0)) for attempt in attempts})
    scalars = curves_in({attempt: read_chunks(share, paths.scalars(attempt, 0)) for attempt in attempts})
    return own | {name: curve for name, curve in scalars.items() if name not in own}


def _gpu_use(share: Share, plan: Plan, state: RunState) -> tuple[dict[str, Series], dict[str, Series]]:
    busy, memory = defaultdict[str, Series](Series), defaultdict[str, Series](Series)
    for attempt in range(1, state.attempts + 1) if plan.shape.gpus else ():
        before_s = sum(one.ran_s for one in state.history[: attempt - 1])
        for rank in range(min(plan.shape.workers, MAX_GPU_RANKS)):
            for row in _rows(share, RunPaths(plan.id).usage(attempt, rank)):
                gpu, at_s = f"rank {rank}, GPU {row.get('gpu')}", before_s + (row.get("ran_s") or 0)
                if (percent := row.get("busy_percent")) is not None:
                    busy[gpu].add(at_s, percent)
                if (used := row.get("used_bytes")) is not None:
                    memory[gpu].add(at_s, used / 2**30)
    return busy, memory


def _end_of_log(share: Share, path: str) -> list[str]:
    offset = max(0, sum(entry.size for entry in share.walk(path)) - _LOG_BYTES)
    lines = LineSplitter().feed(share.read([Span(path, offset, _LOG_BYTES)])[0] or b"", final=True)
    return lines[bool(offset) and len(lines) > 1 :][-LOG_LINES:]
