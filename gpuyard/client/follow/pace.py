"""How often a follower looks. Where calls are free, as often as a user could notice; where they are billed, less."""

import contextlib
import math
import time
from collections.abc import Iterator

from gpuyard.providers.base import Billed
from gpuyard.share.protocol import Share

_FREE_PAUSE_S = 0.25  # the longest
_CHORE_CALLS_A_S = 3.0
_BUSY_CALLS_A_S = 16.0
_QUIET_RUNS_A_S = 1.0
_BUSY_RUNS_A_S = 8.0
FEW_RUNS = 4  # so few are all read at each look


def _calls(share: Billed | None) -> int:
    return share.calls if share else 0


class Chore:
    """Something that is done again and again. On a billed share, the more calls it took, the longer it rests."""

    def __init__(self, share: Share, every_s: float, at_most_s: float) -> None:
        self._billed = share if isinstance(share, Billed) else None
        self._every_s = max(every_s, 8 * self._billed.poll_s) if self._billed else every_s
        self._at_most_s = at_most_s
        self._done_at = self._due_at = -math.inf

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    @contextlib.contextmanager
    def doing(self) -> Iterator[None]:
        before = _calls(self._billed)
        yield
        calls = _calls(self._billed) - before
        self._done_at = time.monotonic()
        self._due_at = self._done_at + max(self._every_s, min(self._at_most_s, calls / _CHORE_CALLS_A_S))

    def hurry(self) -> None:
        """Make it due after the shortest rest, however many calls it took."""
        self._due_at = self._done_at + self._every_s

    def put_off(self) -> None:
        """Make it due one second from now."""
        self._done_at = time.monotonic() + 1 - self._every_s
        self.hurry()


class Pace:
    """The pause after each look, and which runs of a sweep the next one reads."""

    def __init__(self, share: Share) -> None:
        self._billed = share if isinstance(share, Billed) else None
        self.is_billed = self._billed is not None
        self._started = self._news_at = time.monotonic()
        self._calls = 0
        self._runs: dict[str, tuple[float, float]] = {}  # when each was last read, and when it last had news

    def begin_look(self) -> None:
        self._calls = _calls(self._billed)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Around chores, whose calls do not lengthen the pause."""
        before = _calls(self._billed)
        yield
        self._calls += _calls(self._billed) - before

    def note_news(self, run: str | None = None) -> None:
        self._news_at = now = time.monotonic()
        if run:
            self._runs[run] = now, now

    def note_read(self, run: str) -> None:
        self._runs[run] = time.monotonic(), self._runs.get(run, (0, -math.inf))[1]

    def is_due(self, run: str, among: int) -> bool:
        """The longer a run has been quiet, and the more runs there are, the less often it is read."""
        if not self._billed or among <= FEW_RUNS or run not in self._runs:
            return True
        read_at, news_at = self._runs[run]
        rest_s = min(among / _QUIET_RUNS_A_S, max(among / _BUSY_RUNS_A_S, (read_at - news_at) / 2))
        return time.monotonic() - read_at >= rest_s

    def pause_s(self) -> float:
        now = time.monotonic()
        quiet_s = max(0.01, (now - self._news_at) / 10)
        if not self._billed:
            return min(_FREE_PAUSE_S, quiet_s)
        poll_s = self._billed.poll_s
        least_s = min(2 * poll_s, (now - self._started) / 20)  # a short run is seen to end at once
        for_calls_s = min((self._billed.calls - self._calls) / _BUSY_CALLS_A_S, 5 * least_s)
        return max(least_s, for_calls_s, min(4 * poll_s, quiet_s))
