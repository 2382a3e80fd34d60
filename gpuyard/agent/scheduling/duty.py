"""Whether this node is the pool's scheduler.

Every node is, unless it hears of another that is. Of two, the one whose name comes first goes on. Two at once cost
calls and nothing else, since each step is claimed atomically.
"""

from collections.abc import Mapping

from gpuyard.pools.heartbeats import Node

TURN_S = 3.0  # when the scheduler has gone, each of the next nodes lets those before it have this long to take over
_TURNS = 4  # all further nodes wait as long as this many


class Duty:
    def __init__(self, node: str) -> None:
        self._node = node
        self._vacant_since: float | None = None
        self._has_followed = False
        self.is_ours = False
        self.holder: str | None = None  # the other node that has it

    def consider(self, nodes: Mapping[str, Node], now: float, trust_unheard: bool) -> None:
        """`trust_unheard` takes a heartbeat at its word before it was seen to change, though it may be a leftover."""
        others = {name: node for name, node in nodes.items() if name != self._node and not node.is_doubted}
        holders = [name for name, node in others.items() if node.beat.queue and (node.heard or trust_unheard)]
        self.holder = min((name for name in holders if name < self._node or not self.is_ours), default=None)
        if self.holder:
            self.is_ours, self._vacant_since, self._has_followed = False, None, True
            return
        if self._vacant_since is None:
            self._vacant_since = now
        # A follower has read only the scheduler's heartbeat, so it has heard none of the others yet.
        present = [name for name, node in others.items() if node.heard or self._has_followed]
        ahead = sum(name < self._node and others[name].beat.state != "left" for name in present)
        self.is_ours = self.is_ours or now - self._vacant_since >= TURN_S * min(ahead, _TURNS)

    def lapse(self) -> None:
        """The pool has no active run, so it needs no scheduler."""
        self.is_ours, self.holder, self._vacant_since, self._has_followed = False, None, None, False
