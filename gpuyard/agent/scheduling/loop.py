"""The scheduler's own thread. However slow the pool is to read, neither the heartbeat nor a worker waits for it."""

import threading
import time
from collections.abc import Callable

from gpuyard.agent.pacing import pause_after
from gpuyard.agent.scheduling.scheduler import PoolPicture, Scheduler
from gpuyard.pools.heartbeats import Beat

_STUCK_S = 20.0  # a scheduler that has finished no look for this long leaves the duty to another node
_PARTING_S = 3.0


class SchedulerLoop:
    def __init__(self, scheduler: Scheduler, tell: Callable[[], object], complain: Callable[[Exception], None]) -> None:
        """`tell` is called when the node may have something new to do."""
        self._scheduler = scheduler
        self._tell = tell
        self._complain = complain
        self._own: tuple[Beat, bool] | None = None
        self._poked = threading.Event()
        self._is_stopping = False
        self._changed_at = self._looked_at = time.monotonic()
        self._has_looked = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._crash: BaseException | None = None

    @property
    def picture(self) -> PoolPicture | None:
        """None while there is no recent one."""
        if self._crash:
            raise self._crash  # the agent ends with it, and is started again
        picture = self._scheduler.picture
        is_recent = time.monotonic() - self._looked_at < _STUCK_S
        return picture if is_recent and (self._has_looked or picture.is_scheduler) else None

    def update(self, beat: Beat, has_peers: bool) -> None:
        """The first call starts the loop."""
        before, self._own = self._own, (beat, has_peers)
        if before is None:
            self._thread.start()
        elif before[0].outline != beat.outline and self._scheduler.picture.is_scheduler:
            self.poke()

    def poke(self) -> None:
        self._changed_at = time.monotonic()
        self._poked.set()

    def stop(self) -> None:
        """Lets it write a step that it has claimed, since that run would otherwise stand still for some time."""
        self._is_stopping = True
        self._poked.set()
        if self._thread.is_alive():
            self._thread.join(_PARTING_S)

    def _run(self) -> None:
        try:
            while not self._is_stopping:
                self._poked.clear()
                try:
                    pause_s = self._tick()
                except OSError as error:
                    self._complain(error)
                    pause_s = 0.5
                self._poked.wait(pause_s)
        except BaseException as error:
            self._crash = error
            self._tell()

    def _tick(self) -> float:
        assert self._own
        before = self._scheduler.picture if self._has_looked else None
        moves = self._scheduler.look(*self._own)
        picture, self._looked_at, self._has_looked = self._scheduler.picture, time.monotonic(), True
        has_moved = not self._is_stopping and self._scheduler.carry_out(moves)
        if picture != before:
            self._changed_at = time.monotonic()
            self._tell()
        if has_moved:
            return 0
        longest_s = 1.0 if picture.is_scheduler and picture.queue == "waiting" else 2.0
        return pause_after(self._changed_at, longest_s)
