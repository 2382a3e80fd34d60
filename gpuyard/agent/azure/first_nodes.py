"""Start the first node of another pool that grows itself, when a run that has left this pool leaves work there.

That run may have moved there, or be what a run there was waiting for. The first node then asks for the rest.
"""

import logging
import threading
import time
from collections.abc import Callable

from gpuyard.agent.azure.cloud import Azure
from gpuyard.agent.azure.instances import is_changing, is_staying, is_stopped, name_of
from gpuyard.agent.platform import AgentView
from gpuyard.node.home import NodeConfig
from gpuyard.pools.active import ActiveRuns
from gpuyard.pools.markers import other_pools
from gpuyard.pools.node_records import Departure, read_all
from gpuyard.pools.settings import Settings, read_settings
from gpuyard.share.layout import PoolPaths
from gpuyard.share.protocol import Share

log = logging.getLogger("gpuyard.agent")

PAUSE_S = 10.0  # between two looks, which leaves time for one within a notice of eviction
_TRIES = 3


class FirstNodes:
    def __init__(self, config: NodeConfig, share: Share, clock: Callable[[], float] = time.monotonic) -> None:
        self._config = config
        self._share = share
        self._clock = clock
        self._active: set[str] = set()
        self._queues: dict[str, ActiveRuns] = {}
        self._handled: set[str] = set()  # each gets one request, so nodes that fail are not bought again and again
        self._looks_due = 0
        self._looked_at = float("-inf")
        self._look: threading.Thread | None = None

    def tend(self, view: AgentView) -> threading.Thread | None:
        """Returns at once, with the look at the other pools that it has begun."""
        active = {run.id for run in view.runs if not run.has_ended}
        if self._active - active:
            self._looks_due = _TRIES
        self._active = active if view.is_scheduler else set()
        if not self._looks_due or self._clock() - self._looked_at < PAUSE_S or (self._look and self._look.is_alive()):
            return None
        self._looks_due, self._looked_at = self._looks_due - 1, self._clock()
        self._look = threading.Thread(target=self._look_at_others, daemon=True)
        self._look.start()
        return self._look

    def _look_at_others(self) -> None:
        """It is done a few times, since a marker may follow late, and Azure may refuse for a moment."""
        try:
            for pool in other_pools(self._share, self._config.pool):
                scale_set = (read_settings(self._share, pool) or Settings()).scale_set
                if scale_set and (ready := self._ready_in(pool) - self._handled):
                    self._start_if_empty(pool, scale_set)
                    self._handled |= ready
        except Exception as error:  # whatever it is, this pool's own work goes on
            log.warning("Cannot start a node of another pool: %s", error)

    def _ready_in(self, pool: str) -> set[str]:
        """The runs there that need nodes, and could not ask for them when they were submitted."""
        queue = self._queues.setdefault(pool, ActiveRuns(self._share, pool, self._clock))
        queue.list_runs()
        line = queue.read_runs(is_steady=lambda watched: watched.run.is_placed).line
        return {f"{pool}/{run.id}" for run in line if run.plan.after or run.step.moves}

    def _start_if_empty(self, pool: str, scale_set: str) -> None:
        azure = Azure(self._config.azure | {"scale_set_id": scale_set}, tries=1, timeout_s=10)
        seen = azure.scale_set()  # first: whatever changes after that changes its tag too, and fails the update
        instances = list(azure.instances(with_state=True))
        going = read_all(self._share, Departure, PoolPaths(pool).departures)
        is_coming = is_changing(seen) and seen["sku"]["capacity"] > len(instances)
        if is_coming or any(is_staying(vm) and not is_stopped(vm) and name_of(vm) not in going for vm in instances):
            return
        azure.set_capacity(max(seen["sku"]["capacity"], len(instances) + 1), seen.get("etag"))
        log.info("asked Azure for the first node of pool %s", pool)
