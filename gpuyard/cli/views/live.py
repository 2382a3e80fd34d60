"""The live view of a run or a sweep, on a terminal."""

import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.progress_bar import ProgressBar
from rich.rule import Rule
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from gpuyard import wording
from gpuyard.cli.output import Output
from gpuyard.cli.views.curve import Curve
from gpuyard.cli.views.plain import Quiet, label, stack_and_pool
from gpuyard.cli.views.runs import metrics_line, sweep_rows
from gpuyard.cli.views.table import STATE_STYLES, styled_table
from gpuyard.client.listener import LogLine
from gpuyard.pools.heartbeats import Node
from gpuyard.report.savings import savings_of
from gpuyard.runs.journal import Metrics
from gpuyard.runs.state import RunState, WorkerState, shown_state
from gpuyard.wording import printable

_MAX_ROWS = 8
_ORDER = {"running": 0, "starting": 0, "failed": 1, "succeeded": 2, "pruned": 3}  # of a sweep's rows
_TAIL_LINES = 12
_RATE_S = 60.0  # time left is estimated from the steps of this last stretch


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text).replace("\n", " ").expandtabs(), style, no_wrap=True, overflow="ellipsis")


class LiveView(Quiet):
    """Rich draws it from a thread of its own, so that the clock goes on while the client waits for a host."""

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._lock = threading.Lock()
        self._spinner = Spinner("dots", style="cyan")
        self._phase = ""
        self._transfer: tuple[str, int, int] | None = None
        self._transfer_since = self._opened_at = time.monotonic()
        self._states: Sequence[RunState] = ()
        self._nodes: dict[str, Node] = {}
        self._tail: deque[LogLine] = deque(maxlen=_TAIL_LINES)
        self._unfinished: LogLine | None = None
        self._metrics: Metrics = {}
        self._steps: deque[tuple[float, float]] = deque()  # when, and which step
        self._curve = Curve()
        self._loss_name = ""

    def phase(self, text: str) -> None:
        self._phase, self._transfer = text, None

    def transfer(self, label: str, done_bytes: int, total_bytes: int) -> None:
        if not self._transfer or self._transfer[0] != label:
            self._transfer_since = time.monotonic()
        self._transfer = label, done_bytes, total_bytes

    def states(self, states: Sequence[RunState], nodes: dict[str, Node]) -> None:
        super().states(states, nodes)
        self._states, self._nodes, self._phase, self._transfer = states, nodes, "", None

    def log(self, lines: Sequence[LogLine]) -> None:
        with self._lock:
            self._tail.extend(lines[-_TAIL_LINES:])

    def unfinished_line(self, line: LogLine, is_redrawn: bool) -> None:
        self._unfinished = line if line.text else None

    def metrics(self, rows: Sequence[Metrics]) -> None:
        with self._lock:
            for row in rows:
                self._metrics.update(row)
                self._choose_loss(row)
                if (loss := row.get(self._loss_name)) is not None:
                    self._curve.add(loss)
            if (step := self._metrics.get("step")) is not None:
                now = time.monotonic()
                self._steps.append((now, step))
                while step < self._steps[0][1] or (len(self._steps) > 2 and now - self._steps[1][0] > _RATE_S):
                    self._steps.popleft()

    def _choose_loss(self, row: Metrics) -> None:
        """`loss`, or until that is reported the first name like it, such as `train/loss`."""
        if "loss" in row and self._loss_name != "loss":
            self._loss_name, self._curve = "loss", Curve()
        elif not self._loss_name:
            self._loss_name = next((name for name in row if "loss" in name.lower()), "")

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        with self._lock:
            parts = list(self._top(options.max_width, console.height))
            used = sum(len(console.render_lines(part, options)) for part in parts)
            return [*parts, *self._log_tail(min(_TAIL_LINES, console.height - used - 2))]

    def _top(self, width: int, height: int) -> Iterator[RenderableType]:
        self._spinner.update(text=self._headline())
        yield self._spinner
        if self._transfer:
            what, done, total = self._transfer
            rate = wording.size(done / max(0.1, time.monotonic() - self._transfer_since))
            yield _bar(what, done, total, f"{wording.size(done)} of {wording.size(total)}, {rate}/s")
        if len(self._states) > 1:
            shown = sorted(self._states, key=lambda one: _ORDER.get(shown_state(one), len(_ORDER)))[:_MAX_ROWS]
            yield styled_table(*sweep_rows(shown))
            if savings := savings_of(self._states):
                yield _line(str(savings), "dim")
        elif self._states:
            yield from self._one_run(self._states[0], width, height)

    def _headline(self) -> Text:
        if not self._states:
            return _line(self._phase or "Starting")
        first, tally = self._states[0], Counter(map(shown_state, self._states))
        headline = _line(first.sweep if first.sweep and len(self._states) > 1 else first.id, "bold")
        for state, number in tally.items():
            style = STATE_STYLES.get(state, "not bold")
            headline.append(f"  {number} {state}" if len(self._states) > 1 else f"  {state}", style)
        facts = [
            wording.duration(max(first.ran_s, time.monotonic() - self._opened_at)),
            stack_and_pool(first.stack, first.pool),
            f"attempt {first.attempts}" if first.attempts > 1 and len(self._states) == 1 else "",
            "simulated" if first.simulated else "",
        ]
        return headline.append("  " + " · ".join(filter(None, facts)), "not bold dim")

    def _one_run(self, state: RunState, width: int, height: int) -> Iterator[RenderableType]:
        if note := self._phase or state.message:
            yield Text(printable(note), "yellow")
        if state.workers:
            rows = [self._worker_row(worker) for worker in state.workers[:_MAX_ROWS]]
            yield Text()
            yield styled_table(["rank", "node", "phase", "GPUs"], rows)
            if len(state.workers) > _MAX_ROWS:
                yield _line(f"and {len(state.workers) - _MAX_ROWS} more", "dim")
        step, total = self._metrics.get("step"), self._metrics.get("total_steps")
        if self._metrics:
            yield Text()
            if step is not None and total:
                figures = f"{wording.metric(step)} of {wording.metric(total)}{self._time_left(total)}"
                yield _bar("step", step, total, figures)
            yield _line(metrics_line(self._metrics, leave_out=("step", "total_steps") if total else ()))
        if len(self._curve.values) > 1 and width > 30:
            curve, high, low = self._curve.draw(min(width, 132) - 12, 4 if height < 36 else 8)
            marks = [wording.metric(high), "loss", *[""] * (len(curve) - 3), wording.metric(low)]
            for mark, row in zip(marks, curve, strict=True):
                yield Text.assemble((f"{mark[:9]:>9} │", "dim"), (row, "cyan"), no_wrap=True)

    def _worker_row(self, worker: WorkerState) -> list[str]:
        known = self._nodes[worker.node].beat.hardware.gpus if worker.node in self._nodes else []
        real = [gpu for gpu in known if gpu.index in worker.gpus and gpu.uuid]
        use = [
            f"{gpu.index}: {gpu.busy_percent}% {gpu.used_bytes / 2**30:.0f}/{gpu.memory_bytes / 2**30:.0f} GiB"
            for gpu in real
        ]
        gpus = "  ".join(use) or ",".join(map(str, worker.gpus)) or "none"
        return [str(worker.rank), worker.node, worker.phase, gpus]

    def _time_left(self, total: float) -> str:
        (then, first), (now, last) = self._steps[0], self._steps[-1]
        if not first < last < total:
            return ""
        return f", {wording.duration((total - last) * (now - then) / (last - first))} left"

    def _log_tail(self, room: int) -> Iterator[RenderableType]:
        lines = [*self._tail, *filter(None, [self._unfinished])][-room:] if room > 0 else []
        many = len(self._states) > 1 or any(len(state.workers) > 1 for state in self._states)
        if lines:
            yield Rule(Text("log", "dim"), align="left", style="dim")
        for line in lines:
            prefix = f"{label(line, len(self._states) > 1)} " if many else ""
            yield _line(prefix, "dim") + _line(line.text[:1000], "not dim")


def _bar(what: str, done: float, total: float, figures: str) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_row(_line(what), ProgressBar(total or 1, done, width=30), _line(figures))
    return grid
