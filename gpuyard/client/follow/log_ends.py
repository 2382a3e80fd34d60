"""Find where the last lines of a run's logs begin, without reading the logs whole."""

from collections.abc import Iterable

from gpuyard import wording
from gpuyard.client.listener import Listener
from gpuyard.frozen import frozen
from gpuyard.runs.journal import StoredRun
from gpuyard.share.chunks import read_chunks
from gpuyard.share.layout import RunPaths
from gpuyard.share.parallel import in_parallel
from gpuyard.share.protocol import CHUNK_BYTES, Share, Span

_FIRST_BYTES = 16 * 1024
# A progress bar that is redrawn for days is one line of any length. So the search ends after this, plus 1 KiB a line.
_SEARCH_BYTES = 16 * CHUNK_BYTES


@frozen
class LogStart:
    attempt: int
    offsets: dict[int, int]  # by rank


def log_ends(
    share: Share, runs: Iterable[StoredRun], rank: int | None, lines: int, listener: Listener
) -> dict[str, LogStart]:
    """By run: where each worker's last `lines` lines begin, in the latest attempt."""
    begun, most = [run for run in runs if run.attempts], _SEARCH_BYTES + 1024 * lines
    logs = [(run, one) for run in begun for one in range(run.plan.shape.workers) if rank in (None, one)]
    paths = [RunPaths(run.id).log(run.attempts, one) for run, one in logs]
    found = in_parallel(lambda path: _start_of_last_lines(share, path, lines, most), paths)
    starts = {run.id: LogStart(run.attempts, {}) for run in begun}
    for (run, one), (offset, is_enough) in zip(logs, found, strict=True):
        starts[run.id].offsets[one] = offset
        if not is_enough:
            listener.warn(f"{run.id}: rank {one} has very long lines, so these are only its last {wording.size(most)}.")
    return starts


def _start_of_last_lines(share: Share, path: str, lines: int, most_bytes: int) -> tuple[int, bool]:
    """Also whether they were all found within `most_bytes`."""
    end = sum(entry.size for entry in share.walk(path))
    end += sum(map(len, read_chunks(share, path, end)))  # Azure may list an old size while a node has the file open
    if not lines:
        return end, True
    position, size = end - 1, _FIRST_BYTES  # a line break at the very end begins no line
    while position > 0:
        if end - position >= most_bytes:
            return position, False
        start = max(0, position - size)
        data = share.read([Span(path, start, position - start)])[0] or b""
        if (breaks := data.count(b"\n")) >= lines:
            return start + len(data.rsplit(b"\n", lines)[0]) + 1, True
        position, size, lines = start, min(size * 4, CHUNK_BYTES), lines - breaks
    return 0, True
