"""Compare the backtraces of a stalled run's workers, to say which rank the others are waiting for."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuyard.engines import signs
from gpuyard.frozen import frozen
from gpuyard.runs.journal import Backtraces, Outcome

PROCESS_MARK = "Process "  # starts each process in a dump, as it does in py-spy's

_FAULTHANDLER_FRAME = re.compile(r'^\s+File "(?P<file>.+)", line (?P<line>\d+) in (?P<function>.+)$')
_PY_SPY_FRAME = re.compile(r"^\s+(?P<function>\S+) \((?P<file>.+):(?P<line>\d+)\)$")
_LIBRARY = re.compile(r"/(?:site|dist)-packages/|/lib/python3|^<")


@frozen
class Frame:
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


@frozen
class Position:
    own: Frame  # the innermost frame of the user's own code
    waits: bool  # it is inside a framework, where a worker waits for its peers


def explain_stall(stall: Outcome, nodes: Sequence[str], backtraces: Mapping[int, Backtraces]) -> Outcome:
    positions = {rank: position for rank, record in backtraces.items() if (position := _position(record.dump))}
    evidence = []
    for rank, record in sorted(backtraces.items()):
        where = f"at {positions[rank].own}" if rank in positions else "no Python stack"
        facts = [where, record.gpu_use, f"last line: {record.tail[-1]}" if record.tail else "no output"]
        evidence.append(f"rank {rank} on {nodes[rank]}: {'; '.join(filter(None, facts))}")
    odd = _odd_one(positions, len(nodes))
    if odd is not None:
        others = ", unlike the rest" if len(nodes) > 1 else ""
        finding = f" Rank {odd} on {nodes[odd]} is at {positions[odd].own}{others}."
    elif len(positions) > 1 and len({position.own for position in positions.values()}) == 1:
        finding = f" All ranks are at {next(iter(positions.values())).own}."
    else:
        finding = ""
    hint = "`gpuyard debug` gathers the whole stacks. If the job is only slow, raise `stall_timeout`."
    return replace(stall, message=stall.message + finding, rank=odd, evidence=evidence, hint=hint)


def _odd_one(positions: Mapping[int, Position], workers: int) -> int | None:
    outside = [rank for rank, position in positions.items() if not position.waits]
    if len(positions) == workers == 1:
        return 0
    if len(outside) == 1 and len(positions) > 1:
        return outside[0]
    tally = Counter(position.own for position in positions.values())
    if len(tally) < 2 or min(tally.values()) == max(tally.values()):
        return None
    return min(positions, key=lambda rank: (tally[positions[rank].own], rank))


def _position(dump: str) -> Position | None:
    """Where the worker's main process stands: the first one that runs the user's code, past any launcher."""
    for process in re.split(rf"^{PROCESS_MARK}", dump, flags=re.MULTILINE):
        frames = _main_thread(process)
        own = next((frame for frame in frames if not _LIBRARY.search(frame.file) and frame.file.endswith(".py")), None)
        if own := own or next((frame for frame in frames if frame.file == "<string>"), None):
            return Position(own, any(signs.WAITS_FOR_PEERS.search(frame.file) for frame in frames[: frames.index(own)]))
    return None


def _main_thread(process: str) -> list[Frame]:
    """Innermost first. py-spy names the main thread; faulthandler prints it last."""
    threads = re.split(r"^(?:Current thread|Thread|Stack) ", process, flags=re.MULTILINE)
    thread = next((text for text in threads if '"MainThread"' in text.partition("\n")[0]), threads[-1])
    found = (_FAULTHANDLER_FRAME.match(line) or _PY_SPY_FRAME.match(line) for line in thread.splitlines())
    return [Frame(parts["file"], int(parts["line"]), parts["function"]) for parts in found if parts]
