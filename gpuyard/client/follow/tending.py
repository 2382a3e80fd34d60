"""Keep the pools going that some runs depend on: wake their agents, and add the nodes that their queues need."""

from collections.abc import Collection

from gpuyard.client.listener import Listener
from gpuyard.client.stack import Selection
from gpuyard.errors import HostError


class Tending:
    def __init__(self, selection: Selection, listener: Listener, grows: bool = True) -> None:
        self._selection = selection
        self._listener = listener
        self._grows = grows
        self._troubles: dict[str, str] = {}
        self.notes: dict[str, str] = {}  # what each pool is doing about its queue

    def tend(self, awaits: bool = False, must_answer: Collection[str] = ()) -> None:
        """In the order of fallback, so that a run that one pool gives up gets the next one's nodes at once.

        A run that `awaits` others may depend on any pool of its share. Trouble is only a warning, unless the pool is
        among those that `must_answer`.
        """
        selection, own = self._selection, self._selection.pools
        beside = [pool for pool in selection.stack_pools.values() if pool.share_id == selection.pool.share_id]
        for pool in [*(pool for pool in beside if awaits and pool not in own), *own]:
            try:
                pool.wake()
                self.notes[pool.name], self._troubles[pool.name] = pool.grow() if self._grows else "", ""
            except HostError as error:
                if pool.name in must_answer:
                    raise
                if error.message != self._troubles.get(pool.name):
                    self._troubles[pool.name] = error.message
                    self._listener.warn(str(error))
