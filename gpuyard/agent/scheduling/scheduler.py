"""Look at the whole pool, and carry out what the scheduler decides."""

from collections.abc import Callable, Mapping
from dataclasses import field
from typing import TypeVar

from gpuyard.agent.actions import take_step
from gpuyard.agent.heartbeat import Heartbeat
from gpuyard.agent.scheduling.decide import Moves, decide_for_pool, is_steady
from gpuyard.agent.scheduling.duty import Duty
from gpuyard.frozen import frozen
from gpuyard.pools.active import LOOK_AHEAD, ActiveRuns
from gpuyard.pools.heartbeats import Beat, Node, NodeWatch, QueueState
from gpuyard.pools.inbox import Notice
from gpuyard.pools.order import account_of
from gpuyard.runs.journal import Step, StoredRun
from gpuyard.share.parallel import in_parallel
from gpuyard.share.protocol import CACHED_S, Share
from gpuyard.share.secrets import SecretStore

T = TypeVar("T")

BEATS_S = 3.0  # how often heartbeats are read, while no run waits
_BEATS_FOR_PLACING_S = 1.0
_UNSURE_S = 7.0  # when the scheduler has been silent for this long, the others find out who else is left
_NOTICE_S = 10.0  # after which one that had no effect is sent again
_EAGER_S = 1.5


@frozen
class PoolPicture:
    """What a node knows of its pool. Only the scheduler knows the runs and the nodes."""

    queue: QueueState = ""  # empty while the pool has no active run
    is_scheduler: bool = False
    runs: list[StoredRun] = field(default_factory=list)
    nodes: Mapping[str, Node] = field(default_factory=dict, compare=False)
    busy_since: float = float("-inf")  # when this node saw the first run come to an idle pool

    def is_eager(self, now: float) -> bool:
        """While an idle pool's first run looks for nodes, they beat and read quickly, to hear each other."""
        return self.queue == "waiting" and now - self.busy_since < _EAGER_S


class Scheduler:
    def __init__(
        self,
        share: Share,
        pool: str,
        node: str,
        peers: NodeWatch,
        heartbeat: Heartbeat,
        secrets: SecretStore,
        complain: Callable[[Exception], None],
        clock: Callable[[], float],
        threads: int = 16,
    ) -> None:
        self._share = share
        self._pool = pool
        self._peers = peers
        self._heartbeat = heartbeat
        self._secrets = secrets
        self._complain = complain
        self._clock = clock
        self._threads = threads
        self._active = ActiveRuns(share, pool, clock, threads, CACHED_S)
        self._duty = Duty(node)
        self._listed: list[str] = []
        self._sent: dict[Notice, float] = {}
        self.picture = PoolPicture()

    def look(self, own: Beat, has_peers: bool) -> Moves:
        begun = self._clock()
        if has_peers and self._follow_holder():
            return Moves()
        before, self._listed = self._listed, self._active.list_runs()
        if not self._listed:
            self._duty.lapse()
            self.picture = PoolPicture()
            return Moves(retire=list(self._active.abandoned_sweeps))
        busy_since = self.picture.busy_since if before else begun
        if has_peers:
            self._read_beats(at_once=self.picture.is_eager(begun) or not set(before).issuperset(self._listed))
        peers = self._peers.nodes if has_peers else {}
        # A long queue is dear to read, so it is worth waiting to see whether a scheduler's heartbeat is a leftover.
        self._duty.consider(peers, self._clock(), trust_unheard=len(self._listed) > LOOK_AHEAD)
        if not self._duty.is_ours:
            queue = peers[self._duty.holder].beat.queue if self._duty.holder else self.picture.queue
            self.picture = PoolPicture(queue or "waiting", busy_since=busy_since)
            return Moves()
        if not self.picture.is_scheduler:  # said at once, for reading the runs may take some seconds
            self.picture = PoolPicture(self.picture.queue or "waiting", True, busy_since=busy_since)
        return self._survey(peers | {own.node: Node(own)}, begun, has_peers)

    def carry_out(self, moves: Moves) -> bool:
        """True if a run has taken a step, so that it pays to look again at once."""
        taken = self._each(self._take, moves.steps)
        for run, step in moves.placements if all(taken) else ():
            taken += self._each(self._take, [(run, step)])
            if not taken[-1]:  # the later ones assumed it
                break
            if step.phase == "placed":
                self._each(self._note_served, [run])
        now, active = self._clock(), set(self._listed).difference(moves.retire)
        self._sent = {sent: at for sent, at in self._sent.items() if now - at < _NOTICE_S and sent.run in active}
        self._each(self._send, [notice for notice in moves.notices if notice not in self._sent])
        self._each(self._retire, moves.retire)
        return any(taken)

    def _follow_holder(self) -> bool:
        """While another node is the scheduler, its heartbeat is all that this one reads."""
        if (holder := self._duty.holder) is None:
            return False
        if self._clock() - self._peers.looked_at >= BEATS_S:
            self._peers.look(only=[holder])
        node = self._peers.nodes.get(holder)
        if node is None or not node.beat.queue or node.silent_s + node.unread_s >= _UNSURE_S:
            return False
        self.picture = PoolPicture(node.beat.queue, busy_since=self.picture.busy_since)
        return True

    def _read_beats(self, at_once: bool) -> None:
        is_placing = self.picture.is_scheduler and self.picture.queue == "waiting"
        if at_once or self._clock() - self._peers.all_read_at >= (_BEATS_FOR_PLACING_S if is_placing else BEATS_S):
            self._peers.look(frozenset(node for run in self.picture.runs for node in run.unfinished.values()))

    def _survey(self, nodes: dict[str, Node], begun: float, has_peers: bool) -> Moves:
        per_node = [node.beat.hardware.resources(name) for name, node in nodes.items() if node.is_offered]
        at_work = {worker.run for node in nodes.values() for worker in node.beat.workers}
        survey = self._active.read_runs((), per_node, lambda watched: is_steady(watched, nodes), at_work)
        for error in survey.unreadable.values():
            self._complain(error)
        runs = [watched.run for watched in survey.runs]
        busy_since = begun if runs and not self.picture.queue else self.picture.busy_since  # they were half made
        self.picture = PoolPicture(_queue_state(runs), True, runs, nodes, busy_since)
        settled = self._heartbeat.is_settled_since(begun) or not has_peers
        moves = decide_for_pool(survey.runs, nodes, survey.unreadable, settled)
        moves.retire.extend([*survey.abandoned, *survey.moved])
        return moves

    def _take(self, move: tuple[StoredRun, Step]) -> bool:
        run, step = move
        return take_step(self._active.reader(run.id), run, step, self._complain)

    def _note_served(self, run: StoredRun) -> bool:
        self._active.served.note(account_of(run.plan))
        return True

    def _send(self, notice: Notice) -> bool:
        self._share.write({notice.path(self._pool): b""})
        self._sent[notice] = self._clock()
        return True

    def _retire(self, run_id: str) -> bool:
        self._active.retire(run_id, self._secrets)
        return True

    def _each(self, act: Callable[[T], bool], items: list[T]) -> list[bool]:
        def attempt(item: T) -> bool:
            try:
                return act(item)
            except OSError as error:
                self._complain(error)
                return False

        return in_parallel(attempt, items, self._threads)


def _queue_state(runs: list[StoredRun]) -> QueueState:
    if any(run.may_need_nodes for run in runs):
        return "waiting"
    return "placed" if runs else ""
