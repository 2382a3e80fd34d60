"""Record what a worker says: first on the node's disk, then on the share, so that a slow share never holds it up."""

import contextlib
import functools
import json
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO

from gpuyard.pools.heartbeats import Gpu
from gpuyard.runs.journal import Metrics
from gpuyard.runs.metrics import MetricsParser, combined, lowest_is_best, without
from gpuyard.runs.tracebacks import without_launchers_report
from gpuyard.share.disk import NO_ROOM
from gpuyard.share.layout import RunPaths
from gpuyard.share.protocol import CHUNK_BYTES
from gpuyard.wording import printable
from gpuyard.worker.folder import Assignment, WorkerFolder
from gpuyard.worker.job_files import open_job_file
from gpuyard.worker.recording.masking import Masker
from gpuyard.worker.share_watch import share_of

_TAIL_LINES = 30
_TAIL_BYTES = 256 * 1024
# After each copy, so that a chatty job makes few, large writes. Azure bills each.
_PAUSE_S, _BILLED_PAUSE_S = 0.05, 3.0


class Recorder:
    def __init__(self, folder: WorkerFolder, assignment: Assignment, secrets: Iterable[str] = ()) -> None:
        self._folder = folder
        self._share = share_of(assignment)
        self._pause_s = _BILLED_PAUSE_S if assignment.config.azure else _PAUSE_S
        paths, which = RunPaths(assignment.plan.id), (assignment.attempt, folder.key.rank)
        self._copies = {
            folder.spool("log"): paths.log(*which),
            folder.spool("metrics"): paths.metrics(*which),
            folder.spool("scalars"): paths.scalars(*which),
            folder.spool("usage"): paths.usage(*which),
        }
        self._copied = dict.fromkeys(self._copies, 0)
        self._more = threading.Event()
        self._copying = threading.Lock()
        self._secrets = list(secrets)
        self._metrics_masker = Masker(self._secrets)
        self._metrics_read = 0
        self._unsaved = b""  # the end of the log that a full disk had no room for
        self._taking = threading.RLock()
        plan, goals = assignment.plan, functools.partial(lowest_is_best, assignment.plan)
        judged = [*plan.require, *([plan.search.metric] if plan.search else [])]
        self._own = MetricsParser(judged, goals)
        self._scalars = MetricsParser([*judged, *plan.metrics], goals)
        self.on_rows: Callable[[str, list[Metrics]], None] = lambda source, rows: None
        self.active_at = time.monotonic()
        self.full_disk = ""

    @property
    def log_bytes(self) -> int:
        """How much of the log is on the share."""
        return self._copied[self._folder.spool("log")]

    @property
    def metrics(self) -> Metrics:
        """The last value of each."""
        return combined(dict(self._own.last), dict(self._scalars.last))

    @property
    def best(self) -> Metrics:
        """The best value of each whose goal is known."""
        return dict(self._own.best) | without(dict(self._scalars.best), self._own.last)

    def mask(self, text: str) -> str:
        return Masker(self._secrets).text(text)

    def say(self, text: str) -> None:
        """Put a line of gpuyard's own into the log."""
        self._spool(self._folder.spool("log"), f"[gpuyard] {self.mask(text)}\n".encode())
        self.active_at = time.monotonic()

    def pump(self, pipe: IO[bytes], also: Callable[[bytes], None] = lambda _: None) -> None:
        """Copy a process's output into the log until it ends. `also` sees it too, unmasked."""
        masker = Masker(self._secrets)
        while True:
            data = os.read(pipe.fileno(), CHUNK_BYTES)
            also(data)
            self._spool(self._folder.spool("log"), masker.feed(data, final=not data))
            self.active_at = time.monotonic()
            if not data:
                return

    def take_scalars(self, rows: Iterable[Mapping[str, float]]) -> None:
        """Rows from event files or the log. A name that the job reports itself is left out, but for the step."""
        with self._taking:
            self.read_metrics()  # a job that reports both ways has most likely written its own line by now
            lines = []
            for row in rows:
                rest = {self.mask(name): value for name, value in row.items() if name not in self._own.last}
                if rest:
                    step = {"step": row["step"]} if "step" in row else {}
                    lines.append(json.dumps(step | rest) + "\n")
            data, last_step = "".join(lines).encode(), self._scalars.last.get("step")
            self.on_rows("scalars", parsed := self._scalars.feed(data))
            for taken in parsed:
                last_step = taken.get("step") or last_step
            if last_step:  # a value that has no step of its own, such as a final score, is written at step 0
                self._scalars.last["step"] = last_step
            self._spool(self._folder.spool("scalars"), data)
        self.active_at = time.monotonic()

    def read_metrics(self, final: bool = False) -> None:
        with self._taking:
            self._read_metrics(final)

    def _read_metrics(self, final: bool) -> None:
        with contextlib.suppress(OSError), open_job_file(self._folder.control / "metrics.jsonl") as file:
            if os.fstat(file.fileno()).st_size < self._metrics_read:  # the job has started the file anew
                self._metrics_read = 0
            file.seek(self._metrics_read)
            while data := file.read(CHUNK_BYTES):
                self._metrics_read += len(data)
                self._take_metrics(self._metrics_masker.feed(data))
                self.active_at = time.monotonic()
                if not final:
                    break
        if final:
            self._take_metrics(self._metrics_masker.feed(b"", final=True), final=True)

    def note_usage(self, ran_s: float, gpus: list[Gpu]) -> None:
        rows = [
            {"ran_s": round(ran_s, 1), "gpu": gpu.index, "busy_percent": gpu.busy_percent, "used_bytes": gpu.used_bytes}
            for gpu in gpus
        ]
        self._spool(self._folder.spool("usage"), "".join(json.dumps(row) + "\n" for row in rows).encode())

    def tail(self) -> list[str]:
        saved = b""
        with contextlib.suppress(FileNotFoundError), self._folder.spool("log").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            saved = file.read()
        lines = (saved + self._unsaved).decode(errors="replace").split("\n")
        # Without colours, which can stand in the middle of the words that a diagnosis looks for.
        shown = [printable(line.rstrip("\r").rpartition("\r")[2])[:400] for line in lines]
        return list(without_launchers_report([line for line in shown if line.strip()])[-_TAIL_LINES:])

    def keep_copying(self) -> None:
        while True:
            self._more.wait()
            self._more.clear()
            if not self._copy():
                self._more.set()
            time.sleep(self._pause_s)

    def flush(self) -> None:
        """Returns when all is on the share, or the share is full. Results are worth waiting out an outage for."""
        while not self._copy() and not self.full_disk and self._folder.root.exists():
            if self._share.is_landmark_removed():  # the run has been removed
                return
            time.sleep(0.25)

    def _take_metrics(self, data: bytes, final: bool = False) -> None:
        self.on_rows("own", self._own.feed(data, final))
        self._spool(self._folder.spool("metrics"), data)

    def _spool(self, spool: Path, data: bytes) -> None:
        if not data:
            return
        try:
            with spool.open("ab") as file:
                file.write(data)
        except OSError as error:
            self.full_disk = f"its log cannot be written to {spool.parent}: {error.strerror}"
            if spool == self._folder.spool("log"):
                self._unsaved = (self._unsaved + data)[-_TAIL_BYTES:]
        self._more.set()

    def _copy(self) -> bool:
        with self._copying:
            try:
                for spool, path in self._copies.items():
                    if not spool.exists():
                        continue
                    with spool.open("rb") as file:
                        file.seek(self._copied[spool])
                        while data := file.read(4 * CHUNK_BYTES):
                            self._share.write_at(path, self._copied[spool], data)
                            self._copied[spool] += len(data)
            except OSError as error:
                if error.errno in NO_ROOM:
                    self.full_disk = f"its log cannot be written to the share: {error.strerror}"
                return False
        return True
