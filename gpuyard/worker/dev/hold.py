"""Hold a worker for a person, until they end it or it is idle. The node decides that, so it needs no client."""

import time
from collections.abc import Callable

from gpuyard import wording
from gpuyard.runs.journal import Exit
from gpuyard.share import layout, packs
from gpuyard.worker.dev import activity
from gpuyard.worker.dev.edits import Editor
from gpuyard.worker.folder import Assignment, WorkerFolder
from gpuyard.worker.recording.recorder import Recorder
from gpuyard.worker.runtimes.base import Runtime
from gpuyard.worker.share_watch import share_of
from gpuyard.worker.visits.door import Door
from gpuyard.worker.visits.wire import FrameKind, Wire
from gpuyard.worker.watchers import gpus_in_use

_LOOK_S = 10.0
_WARNING_S = 300.0
_MAX_WARNINGS = 20
# A setup's output is a sign of life for this many idle limits. After that, it may come from a loop that waits.
_SETUP_IDLE_TIMES = 4


class DevHold:
    def __init__(
        self, folder: WorkerFolder, assignment: Assignment, recorder: Recorder, door: Door, end: Callable[[Exit], None]
    ) -> None:
        self._folder = folder
        self._assignment = assignment
        self._recorder = recorder
        self._door = door
        self._end = end
        self.warnings: list[str] = []
        listed = (packs.members_of(share_of(assignment).root / layout.pack(one)) for one in assignment.plan.code.packs)
        shipped = [member.path for members in listed for member in members if member.kind in ("file", "link")]
        self._editor = Editor(folder, shipped, self._warn)
        self.services = {"edit": self._editor.serve, "end": self._end_on_request}

    def watch(self, runtime: Runtime) -> None:
        """From the job's start."""
        limit_s, cpu = self._assignment.plan.dev_idle_s or 0, activity.CpuMeter()
        warning_s, active_at, is_warned, is_set_up = min(_WARNING_S, limit_s / 3), time.monotonic(), False, False
        heard_until = active_at + _SETUP_IDLE_TIMES * limit_s
        while True:
            time.sleep(min(_LOOK_S, limit_s / 10))
            if cpu.was_busy(runtime.pids()) or activity.is_any_gpu_busy(gpus_in_use(self._assignment)):
                active_at = time.monotonic()
            if not is_set_up:
                is_set_up = self._folder.started.exists()
                printed_at = min(self._recorder.active_at, heard_until)
                active_at = time.monotonic() if is_set_up else max(active_at, printed_at)
            now, active_at = time.monotonic(), max(active_at, self._door.used_at, self._editor.edited_at)
            if now - active_at >= limit_s - warning_s:  # only now, since it lists the whole folder
                active_at = max(active_at, now - activity.seconds_since_an_edit(self._folder.code, self._editor.given))
            left_s = limit_s - (now - active_at)
            if left_s <= 0 and is_warned:
                break
            if left_s <= warning_s and not is_warned:
                text = f"This worker is idle, and ends in {wording.duration(left_s)}. Any key or edit keeps it."
                self._door.tell(text)
                if is_set_up:  # until then, a line in the log is a sign of life
                    self._recorder.say(text)
            is_warned = left_s <= warning_s
        if is_set_up:
            self.warnings.insert(0, f"It ended, since it was idle for {wording.duration(limit_s)}.")
            self._end(Exit("succeeded", f"was idle for {wording.duration(limit_s)}.", 0))
        else:
            self._end(Exit("setup", f"made no progress for {wording.duration(limit_s)} in its setup."))

    def _end_on_request(self, wire: Wire) -> None:
        self._end(Exit("succeeded", "was given back.", 0))
        wire.send(FrameKind.ANSWER)

    def _warn(self, text: str) -> None:
        self._recorder.say(text)
        if len(self.warnings) < _MAX_WARNINGS:
            self.warnings.append(text)
