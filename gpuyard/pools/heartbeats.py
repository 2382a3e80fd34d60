"""Heartbeats: what each node says of itself, and how long it has been silent."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from typing import Literal

from gpuyard.frozen import frozen
from gpuyard.plan.placement import Resources
from gpuyard.runs.liveness import DOUBT_S, Progress
from gpuyard.share.layout import PoolPaths
from gpuyard.share.protocol import Answer, Share, Span
from gpuyard.share.records import unseal

BUSY_BEAT_S = 2.0
IDLE_BEAT_S = 5.0

QueueState = Literal["", "waiting", "placed"]  # no run is active; some run needs nodes or stops; none does


@frozen
class Gpu:
    index: int
    model: str
    uuid: str = ""  # empty if simulated
    memory_bytes: int = 0
    used_bytes: int = 0
    busy_percent: int = 0
    problem: str = ""  # why it is left out
    condition: Literal["", "unhealthy", "divided", "in_use", "leased", "shared"] = ""  # `shared` is no problem
    mig_of: str = ""  # for a MIG device, the UUID of its card

    def __post_init__(self) -> None:
        if not self.condition and self.problem.startswith("unhealthy"):  # release 0.1.0 has only the words
            object.__setattr__(self, "condition", "unhealthy")


@frozen
class Hardware:
    gpus: list[Gpu] = field(default_factory=list)
    cpus: float = 0
    memory_bytes: int = 0
    problem: str = ""  # why the whole node is left out

    def resources(self, node: str, usable_only: bool = True) -> Resources:
        gpus = [gpu for gpu in self.gpus if not (usable_only and gpu.problem)]
        return Resources.of(node, len(gpus), self.cpus, self.memory_bytes)

    def sharing(self, share_gpus: bool) -> "Hardware":
        """As a pool sees it. One that shares GPUs does not leave out those on which others have processes."""
        if not share_gpus:
            return self
        gpus = [replace(gpu, problem="", condition="shared") if gpu.condition == "in_use" else gpu for gpu in self.gpus]
        return replace(self, gpus=gpus)


@frozen
class Beat:
    """`evicted`: the cloud is about to take the node. `leaving`: it takes no new work. `left`: its agent has exited."""

    node: str
    state: Literal["ready", "evicted", "leaving", "left"] = "ready"
    hardware: Hardware = field(default_factory=Hardware)
    workers: list[Progress] = field(default_factory=list)
    agent: str = ""
    home: str = ""  # the agent's folder on the node
    at: float = 0  # makes each beat differ from the last
    queue: QueueState = ""  # set only by the scheduler, which is how the others know it
    slurm_job: str = ""  # in a worker's own heartbeat: its job's plain number, which an array's members have too

    @property
    def outline(self) -> object:
        """The part that others act on. A change in it is published at once."""
        gpus = [(gpu.index, gpu.problem) for gpu in self.hardware.gpus]
        workers = [(one.run, one.placement, one.rank, one.phase) for one in self.workers]
        return self.state, self.queue, self.hardware.problem, gpus, workers


@frozen
class Node:
    """A node as one observer knows it."""

    beat: Beat
    silent_s: float = 0
    heard: bool = True  # its beat was seen to change, so it is no leftover
    unread_s: float = 0  # since its heartbeat could last be read. `silent_s` counts only until then

    @property
    def is_doubted(self) -> bool:
        return self.silent_s + self.unread_s >= DOUBT_S

    @property
    def is_offered(self) -> bool:
        usable = self.beat.state == "ready" and not self.beat.hardware.problem
        return usable and self.heard and not self.is_doubted

    @property
    def is_evicted(self) -> bool:
        return self.beat.state == "evicted"

    def progress(self, run: str, placement: int, rank: int) -> Progress | None:
        return next(
            (one for one in self.beat.workers if (one.run, one.placement, one.rank) == (run, placement, rank)), None
        )


@frozen
class _Seen:
    beat: Beat
    since: float  # when this beat was first seen
    read_at: float  # when the last read that showed it was begun
    heard: bool


class NodeWatch:
    """Times each node's silence on the observer's own clock, since no two hosts' clocks may be compared.

    Silence proves nothing across an outage of the whole share. `in_touch_since` says when the observer's last one
    ended. Without it, any gap of `DOUBT_S` between two reads is taken for one.
    """

    def __init__(
        self,
        share: Share,
        pool: str,
        clock: Callable[[], float],
        read: Callable[[Sequence[str]], Mapping[str, Answer]] | None = None,
        in_touch_since: Callable[[], float] | None = None,
    ) -> None:
        self._share = share
        self._paths = PoolPaths(pool)
        self._clock = clock
        self._read = read or self._read_together
        self._in_touch_since = in_touch_since
        self._seen: dict[str, _Seen] = {}
        self.looked_at = self.all_read_at = float("-inf")

    def look(self, expected: frozenset[str] = frozenset(), only: Sequence[str] | None = None) -> None:
        """`expected` are nodes that should be there. One that has no heartbeat at all is silent like any other."""
        started = self._clock()
        if (names := only) is None:
            files = self._share.names(self._paths.nodes)
            names = sorted({name.removesuffix(".json") for name in files if name.endswith(".json")} | expected)
            self._seen = {name: self._seen[name] for name in names if name in self._seen}
        answers = self._read([self._paths.beat(name) for name in names])
        for name in names:
            if answer := answers.get(self._paths.beat(name)):
                self._seen[name] = self._after(name, answer)
        self.looked_at = started
        if only is None:
            self.all_read_at = started

    @property
    def nodes(self) -> dict[str, Node]:
        back_at = self._in_touch_since() if self._in_touch_since else float("-inf")
        return {
            name: Node(
                seen.beat,
                silent_s=max(0.0, seen.read_at - max(seen.since, back_at)),
                heard=seen.heard and seen.since >= back_at,
                unread_s=max(0.0, self.looked_at - seen.read_at),
            )
            for name, seen in self._seen.items()
        }

    def _after(self, name: str, answer: Answer) -> _Seen:
        beat, known, now = unseal(Beat, answer.data), self._seen.get(name), self._clock()
        is_in_sequence = known is not None and now - known.read_at < DOUBT_S
        if beat is None:  # it may be half written, so after a gap it proves nothing
            is_still_silent = is_in_sequence
        else:
            is_still_silent = known is not None and beat == known.beat and bool(is_in_sequence or self._in_touch_since)
        if known and is_still_silent:
            return replace(known, read_at=answer.asked_at)
        return _Seen(beat or Beat(name, "left"), now, answer.asked_at, heard=is_in_sequence)

    def _read_together(self, paths: Sequence[str]) -> dict[str, Answer]:
        asked_at = self._clock()
        found = self._share.read([Span(path) for path in paths])
        return {path: Answer(data, asked_at) for path, data in zip(paths, found, strict=True)}
