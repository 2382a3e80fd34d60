"""Read a run's logs and metrics as they grow, each byte once."""

import codecs
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuyard.client.batches import batches
from gpuyard.client.follow.log_ends import LogStart
from gpuyard.client.listener import Listener, LogLine
from gpuyard.frozen import frozen
from gpuyard.providers.base import Billed
from gpuyard.runs.journal import Metrics, StoredRun
from gpuyard.runs.metrics import MetricsParser, without
from gpuyard.share.layout import RunPaths
from gpuyard.share.parallel import in_parallel
from gpuyard.share.protocol import CHUNK_BYTES, Share, Span

MAX_LINE = 64 * 1024  # characters; a longer line is shown in pieces
_FEW_LOGS = 3  # so few are read in no more calls than it takes to find out which have grown
_RUNS_AT_ONCE = 32


class LineSplitter:
    """Bytes to lines. Of a line that `\\r` rewrites, as progress bars do, only the last version is kept."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._rest = ""
        self.is_redrawn = False  # whether `\r` has rewritten the unfinished line

    def feed(self, data: bytes, final: bool = False) -> list[str]:
        *lines, rest = (self._rest + self._decoder.decode(data, final)).split("\n")
        self._rest = _last_version(rest) + ("\r" if rest.endswith("\r") else "")
        self.is_redrawn = "\r" in rest or (self.is_redrawn and not lines)
        if self.unfinished and (final or len(self._rest) > MAX_LINE):
            lines.append(self._rest)
            self._rest = ""
        return [_last_version(line) for line in lines]

    @property
    def unfinished(self) -> str:
        return self._rest.rstrip("\r")


def _last_version(line: str) -> str:
    return line.rstrip("\r").rpartition("\r")[2]


@dataclass
class _Log:
    offset: int = 0
    lines: LineSplitter = field(default_factory=LineSplitter)


@dataclass
class _Metrics:
    offset: int = 0
    parser: MetricsParser = field(default_factory=MetricsParser)

    def feed(self, data: bytes | None) -> list[Metrics]:
        self.offset += len(data or b"")
        return self.parser.feed(data or b"")


@frozen
class _Pieces:
    """What one read has found."""

    logs: dict[int, bytes | None]  # by rank
    metrics: list[bytes | None]  # the job's own and the scalars, if they are wanted
    is_partial: bool


class LogTail:
    def __init__(
        self,
        share: Share,
        listener: Listener,
        rank: int | None = None,
        with_metrics: bool = False,
        starts: Mapping[str, LogStart] | None = None,
    ) -> None:
        """`starts` says, by run, where to begin. A run that it lacks is read from its first line."""
        self._starts = starts
        self._share = share
        self._listener = listener
        self._rank = rank
        self._with_metrics = with_metrics
        self._ahead: _Pieces | None = None
        self._reads = 0
        self._is_billed = isinstance(share, Billed)
        self.is_behind = False  # the last read stopped before the end of a file
        self._start(1)

    def read_ahead(self, run: StoredRun, final: bool = False) -> None:
        """The first read of the next `advance`. It tells the listener nothing, so any thread may call it."""
        self._skip_to_start(run)
        self._ahead = self._read(run, final) if self._attempt <= run.attempts else None

    def advance(self, run: StoredRun, final: bool = False) -> bool:
        """Pass on what is new, in bounded pieces. True if there was any. `final` reads to the end."""
        self._skip_to_start(run)
        found = False
        while self._attempt <= run.attempts:
            pieces, self._ahead = self._ahead or self._read(run, final), None
            found |= self._pass_on(run, pieces)
            self.is_behind = pieces.is_partial
            if not self._is_last(run, final):
                break
            if not pieces.is_partial:
                for rank, log in self._logs.items():
                    self._emit(run, rank, log.lines.feed(b"", final=True))
                self._start(self._attempt + 1)
        return found

    def _skip_to_start(self, run: StoredRun) -> None:
        if self._starts and (start := self._starts.get(run.id)):
            self._start(start.attempt)
            self._logs.update({rank: _Log(offset) for rank, offset in start.offsets.items()})
        self._starts = None

    def _start(self, attempt: int) -> None:
        self._attempt, self._logs = attempt, defaultdict[int, _Log](_Log)
        self._own, self._scalars = _Metrics(), _Metrics()

    def _is_last(self, run: StoredRun, final: bool) -> bool:
        """Once an attempt is closed its logs are whole, so they are read to their end before the next one's."""
        return final or self._attempt <= len(run.step.attempts)

    def _read(self, run: StoredRun, final: bool) -> _Pieces:
        paths = RunPaths(run.id)
        ranks = list(range(run.plan.shape.workers)) if self._rank is None else [self._rank]
        if self._is_billed and len(ranks) > _FEW_LOGS and not self._is_last(run, final):
            ranks = self._worth_reading(paths, ranks)
        limit = max(64 * 1024, CHUNK_BYTES // len(ranks))
        spans = [Span(paths.log(self._attempt, rank), self._logs[rank].offset, limit) for rank in ranks]
        if self._with_metrics:
            spans.append(Span(paths.metrics(self._attempt, 0), self._own.offset, CHUNK_BYTES))
            spans.append(Span(paths.scalars(self._attempt, 0), self._scalars.offset, CHUNK_BYTES))
        found = self._share.read(spans)
        is_partial = any(len(data or b"") == span.limit for span, data in zip(spans, found, strict=True))
        return _Pieces(dict(zip(ranks, found, strict=False)), found[len(ranks) :], is_partial)

    def _worth_reading(self, paths: RunPaths, ranks: list[int]) -> list[int]:
        """One listing shows which logs have grown.

        Azure may list an old size while a node has the file open. So rank 0 is always read, and the others in turn.
        """
        folder = paths.logs(self._attempt)
        sizes = {f"{folder}/{entry.path}": entry.size for entry in self._share.walk(folder)}
        self._reads += 1
        anyway = (0, 1 + self._reads % (len(ranks) - 1))
        return [
            rank
            for rank in ranks
            if rank in anyway or sizes.get(paths.log(self._attempt, rank), 0) > self._logs[rank].offset
        ]

    def _pass_on(self, run: StoredRun, pieces: _Pieces) -> bool:
        for rank, data in pieces.logs.items():
            if data:
                log = self._logs[rank]
                log.offset += len(data)
                self._emit(run, rank, log.lines.feed(data))
                line = LogLine(run.id, self._attempt, rank, log.lines.unfinished)
                self._listener.unfinished_line(line, log.lines.is_redrawn)
        if any(pieces.metrics):
            own, scalars = self._own.feed(pieces.metrics[0]), self._scalars.feed(pieces.metrics[1])
            self._listener.metrics([*own, *(without(row, self._own.parser.last) for row in scalars)])
        return any([*pieces.logs.values(), *pieces.metrics])

    def _emit(self, run: StoredRun, rank: int, lines: list[str]) -> None:
        if lines:
            self._listener.log([LogLine(run.id, self._attempt, rank, line) for line in lines])


def advance_all(tails: Sequence[tuple[LogTail, StoredRun]], final: bool = False) -> list[str]:
    """The runs that had news. Several are read side by side, and passed on in order."""
    news = []
    for batch in batches(tails, _RUNS_AT_ONCE):
        in_parallel(lambda one: one[0].read_ahead(one[1], final), batch)
        news += [run.id for tail, run in batch if tail.advance(run, final)]
    return news
