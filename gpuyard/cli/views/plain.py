"""Progress as plain lines, for a pipe or a CI log."""

import time
from collections.abc import Sequence

from gpuyard import wording
from gpuyard.cli.output import Output
from gpuyard.client.listener import Listener, LogLine
from gpuyard.pools.heartbeats import Node
from gpuyard.runs.state import RunState, shown_state

_TRANSFER_S = 10.0
_REPEAT_S = 2.0  # a message that changes faster than this, like a count of bytes, is thinned out
_ALIVE_S = 300.0
_BAR_S = (5.0, 30.0)  # a progress bar is shown after the first pause, which doubles up to the second


def label(line: LogLine, with_run: bool) -> str:
    run = f"run {line.run.rpartition('-')[2]} " if with_run else ""
    return f"[{run}{f'attempt {line.attempt} ' if line.attempt > 1 else ''}rank {line.rank}]"


def stack_and_pool(stack: str, pool: str) -> str:
    return pool if pool == stack else f"{stack}/{pool}"


def placement(state: RunState) -> str:
    def seat(node: str, gpus: list[int]) -> str:
        return f"{node} (GPU{'s' if len(gpus) > 1 else ''} {','.join(map(str, gpus))})" if gpus else node

    seats = [seat(worker.node, worker.gpus) for worker in state.workers]
    return wording.some(seats, 8) + (", simulated" if state.simulated else "")


class Quiet(Listener):
    """Only warnings."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self._warned: set[str] = set()

    def warn(self, text: str) -> None:
        self._warned.add(text)
        self.output.warn(text)

    def states(self, states: Sequence[RunState], nodes: dict[str, Node]) -> None:
        for state in states:
            setbacks = state.history[:-1] if state.has_ended else state.history
            retries = [f"Attempt {one.attempt} failed, and the run goes on. {one.message}" for one in setbacks]
            # An ended run's warnings are in its summary, and the plan's were printed at submission.
            warnings = [] if state.has_ended else [text for text in state.warnings if text not in self._warned]
            for warning in [*retries, *warnings]:
                if (text := f"{state.id}: {warning}") not in self._warned:
                    self.warn(text)


class PlainView(Quiet):
    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._said: dict[str, tuple[str, str, float]] = {}  # by run: its state, the line, and when
        self._transfers: dict[str, float] = {}  # when each began, or was last spoken of
        self._spoke_at = time.monotonic()
        self._is_sweep = False
        self._bars: dict[tuple[str, int], tuple[float, float]] = {}  # by run and rank: when it is due, and the pause

    def transfer(self, label: str, done_bytes: int, total_bytes: int) -> None:
        now = time.monotonic()
        if now - self._transfers.setdefault(label, now) >= _TRANSFER_S:
            self._transfers[label] = now
            self._say(f"{label}: {wording.size(done_bytes)} of {wording.size(total_bytes)}")

    def states(self, states: Sequence[RunState], nodes: dict[str, Node]) -> None:
        super().states(states, nodes)
        self._is_sweep, now = len(states) > 1, time.monotonic()
        first_queued = next((state for state in states if state.state == "queued"), None)
        for state in states:
            if (state.has_ended and not self._is_sweep) or (state.state == "queued" and state is not first_queued):
                continue
            where = f" on {placement(state)}" if state.state == "running" else ""
            line = f"{state.id}: {shown_state(state)}{where}. {state.message}".strip()
            said_state, said_line, at = self._said.setdefault(state.id, ("queued", "", now))
            is_news = line != said_line and (now - at >= _REPEAT_S or state.state not in (said_state, "starting"))
            if is_news or (not state.has_ended and now - self._spoke_at >= _ALIVE_S):
                self._said[state.id] = state.state, line, now
                self._say(line)

    def log(self, lines: Sequence[LogLine]) -> None:
        prefix = label(lines[0], self._is_sweep)
        self._say("\n".join(f"{prefix} {line.text}" for line in lines))

    def unfinished_line(self, line: LogLine, is_redrawn: bool) -> None:
        now, worker = time.monotonic(), (line.run, line.rank)
        if not is_redrawn:
            self._bars.pop(worker, None)
            return
        due, pause_s = self._bars.setdefault(worker, (now + _BAR_S[0], _BAR_S[0]))
        if now >= due and line.text.strip():
            pause_s = min(2 * pause_s, _BAR_S[1])
            self._bars[worker] = now + pause_s, pause_s
            self._show_bar(line)

    def _show_bar(self, line: LogLine) -> None:
        self.log([line])

    def _say(self, text: str) -> None:
        self._spoke_at = time.monotonic()
        self.output.line(text)
