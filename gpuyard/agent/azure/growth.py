"""Nodes that add nodes, in a pool with `grows_itself`.

Only the scheduler knows the queue, so it asks for all: a node with an eviction notice just says so in its heartbeat.
It works out what is lacking as a client does, and an update holds only if the set is still as it was seen. So clients,
or a second scheduler, may do this at the same time. If Azure refuses, a run with another pool moves there. Only a
client ends the others.
"""

import logging
import re
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from gpuyard.agent.azure.cloud import Azure, AzureError
from gpuyard.agent.azure.instances import got_no_host, is_changing, is_staying, is_stopped, name_of
from gpuyard.agent.platform import AgentView
from gpuyard.node.home import NodeConfig
from gpuyard.node.local_files import load
from gpuyard.plan.placement import Resources
from gpuyard.pools.demand import failures_allowed, free_and_waiting, nodes_to_add, unserved
from gpuyard.pools.heartbeats import Beat, Hardware
from gpuyard.pools.node_records import Boot, Departure, NodeFailure, read_all
from gpuyard.pools.settings import Settings
from gpuyard.runs.journal import StoredRun
from gpuyard.runs.reader import RunReader
from gpuyard.runs.transitions import without_nodes
from gpuyard.share.layout import PoolPaths
from gpuyard.share.protocol import Share

log = logging.getLogger("gpuyard.agent")

PATIENCE_S = 15.0  # by then a run has been placed, or its client has asked
LOOK_S = 60.0  # between looks at the set. It doubles with each request for the same waiting runs
NOTICE_LOOK_S = 5.0  # the same, while nodes have a notice. That lasts about 30 s, and Azure allows 12 updates at once
_MOST_DOUBLINGS = 5
_RACES = 4
_REFUSAL = re.compile(r"quota|AllocationFailed|SkuNotAvailable|Overconstrained", re.IGNORECASE)


class Growth:
    def __init__(
        self, config: NodeConfig, share: Share, settings: Settings, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._config = config
        self._share = share
        self._settings = settings
        self._clock = clock
        self._azure = Azure(config.azure, tries=1, timeout_s=10)
        self._paths = PoolPaths(config.pool)
        self._runs: Sequence[StoredRun] = ()
        self._waiting: dict[str, float] = {}  # since when, by run
        self._handled: set[str] = set()  # evicted nodes whose replacement was asked for, or is not needed
        self._requests = 0
        self._looked_at = float("-inf")
        self._look: threading.Thread | None = None

    def adopt(self, settings: Settings) -> None:
        if settings.grows_to != self._settings.grows_to:
            self._requests, self._looked_at = 0, float("-inf")
            self._handled = set()
        self._settings = settings

    def tend(self, view: AgentView, has_notice: bool) -> threading.Thread | None:
        """Returns at once, with the look at the scale set that it has begun."""
        now, self._runs = self._clock(), view.runs if view.is_scheduler else ()
        waiting = {run.id: self._waiting.get(run.id, now) for run in self._runs if run.needs_nodes}
        if waiting != self._waiting:
            self._waiting, self._requests = waiting, 0
        if not self._settings.grows_to or (self._look and self._look.is_alive()):
            return None
        if look := self._due_look(view, has_notice, now):
            self._looked_at, self._look = now, threading.Thread(target=look, daemon=True)
            self._look.start()
            return self._look
        return None

    def replace_this_node(self) -> None:
        """Blocks. For a node that is about to delete itself as unfit, and may be the pool's last."""
        if self._settings.grows_to and (self._runs or self._settings.min_nodes):
            self._try(lambda: [self._config.node])

    def _due_look(self, view: AgentView, has_notice: bool, now: float) -> Callable[[], object] | None:
        live = {name: node for name, node in view.nodes.items() if node.heard and not node.is_doubted}
        evicted = {name for name, node in live.items() if node.is_evicted}
        if now - self._looked_at >= NOTICE_LOOK_S:
            if evicted - self._handled:
                return lambda: self._replace(evicted, lambda: evicted)
            # An idle pool has no scheduler, and lacks nodes only for its `min`.
            if has_notice and not view.queue and self._settings.min_nodes and self._config.node not in self._handled:
                return lambda: self._replace({self._config.node}, self._read_evicted)
        is_overdue = any(now - since >= PATIENCE_S for since in self._waiting.values())
        is_due = now - self._looked_at >= LOOK_S * 2 ** min(self._requests, _MOST_DOUBLINGS)
        # Where all nodes leave, `scale` has sent them away, or they have waited out `hold`.
        if is_overdue and is_due and any(node.beat.state == "ready" for node in live.values()):
            return lambda: self._try(lambda: ())
        return None

    def _replace(self, evicted: set[str], leaving: Callable[[], Collection[str]]) -> None:
        if self._try(leaving, is_eviction=True):
            self._handled |= evicted

    def _read_evicted(self) -> set[str]:
        beats = read_all(self._share, Beat, self._paths.nodes)
        return {self._config.node, *(name for name, beat in beats.items() if beat.state == "evicted")}

    def _try(self, leaving: Callable[[], Collection[str]], is_eviction: bool = False) -> bool:
        for _ in range(_RACES):
            try:
                self._grow(leaving, is_eviction)
                return True
            except Exception as error:  # whatever it is, an unfit node must go on to delete itself
                if not (isinstance(error, AzureError) and error.status == 412):
                    log.warning("Cannot add nodes: %s", error)
                    break
        if not is_eviction:  # that may be the quota, which the evicted nodes are about to free
            self._requests += 1
        return False

    def _grow(self, leaving: Callable[[], Collection[str]], is_eviction: bool) -> None:
        # The capacity first: whatever changes after that changes its tag too, and fails the update.
        seen = self._azure.scale_set()
        if is_eviction and seen["properties"].get("spotRestorePolicy", {}).get("enabled"):
            return  # Azure replaces these nodes, and a second replacement could go beyond `max`
        instances, capacity = list(self._azure.instances(with_state=True)), seen["sku"]["capacity"]
        unfilled = max(0, capacity - len(instances))
        unlisted = unfilled if is_changing(seen) else 0
        try:
            going = leaving()
            if any(map(got_no_host, instances)):
                self._move_on(instances, unlisted, going, "Azure had no capacity for another node.")
            if count := self._wanted(self._runs, instances, unlisted, going):
                # An eviction can leave a capacity unfilled. Asking for the same again has Azure fill it, so what lies
                # beyond `max` is given up. That leaves room for every instance, and Azure deletes none.
                most = self._settings.grows_to + sum(not is_staying(vm) or name_of(vm) in going for vm in instances)
                self._azure.set_capacity(min(most, capacity + max(0, count - (unfilled - unlisted))), seen.get("etag"))
                self._requests += 1
                log.info("asked Azure for more nodes: %d", count)
        except AzureError as error:
            if not is_eviction and _REFUSAL.search(str(error)):
                self._move_on(instances, unlisted, going, "Azure had no quota or capacity for another node.")
            raise
        finally:
            for vm in filter(got_no_host, instances):
                self._azure.delete_instance(vm["instanceId"])

    def _move_on(self, instances: Sequence[Any], unlisted: int, leaving: Collection[str], why: str) -> None:
        """Send the runs that have another pool to that one."""
        runs, (new, serving, closed) = self._runs, self._nodes(instances, unlisted, leaving)
        moved = set()
        for run in unserved(runs, free_and_waiting(runs, serving, closed)[0], new):
            if run.plan.fallbacks and (step := without_nodes(run, why, [], "", may_pass=True)):
                RunReader(self._share, run.id).append(run, step)
                moved.add(run.id)
        self._runs = [run for run in runs if run.id not in moved]

    def _nodes(
        self, instances: Sequence[Any], unlisted: int, leaving: Collection[str]
    ) -> tuple[Resources, list[Resources], list[str]]:
        """What a new node has, each one that serves or is on its way, and those that take no new work."""
        hardware = load(Hardware, self._config.folder.hardware) or Hardware()
        new = Resources.of("new", self._config.azure["gpus"], hardware.cpus, hardware.memory_bytes)
        staying = {name_of(vm): vm for vm in instances if is_staying(vm) and name_of(vm) not in leaving}
        closed = [name for name, vm in staying.items() if name in self._settings.dismissed or is_stopped(vm)]
        names = [name for name in staying if name not in closed] + [f"?{number}" for number in range(unlisted)]
        return new, [replace(new, node=name) for name in names], closed

    def _wanted(
        self, runs: Sequence[StoredRun], instances: Sequence[Any], unlisted: int, leaving: Collection[str]
    ) -> int:
        new, serving, closed = self._nodes(instances, unlisted, leaving)
        free, queue = free_and_waiting(runs, serving, closed)
        headroom = max(0, self._settings.grows_to - len(free) - len(closed))
        count = max(nodes_to_add(free, queue, new, headroom), min(self._settings.min_nodes - len(free), headroom))
        if count and (wasted := self._wasted_nodes(runs)) >= failures_allowed(queue, new):
            log.warning("%d nodes have failed or waited in vain, so adding more is left to a client", wasted)
            self._requests += 1
            return 0
        return count

    def _wasted_nodes(self, runs: Sequence[StoredRun]) -> int:
        """Failures that a client has counted, and nodes that have deleted themselves since.

        While no run is at work, those that waited out `hold` count too. Else the nodes of a gang that Azure never
        completes would replace each other until its `queue_timeout`.
        """
        share, paths = self._share, self._paths
        boots, departures = read_all(share, Boot, paths.boots), read_all(share, Departure, paths.departures)
        reasons = ("unusable",) if any(run.is_placed for run in runs) else ("unusable", "hold")
        return len(
            {
                *read_all(share, NodeFailure, paths.failures),
                *(name for name, boot in boots.items() if boot.state == "failed"),
                *(name for name, departure in departures.items() if departure.reason in reasons),
            }
        )
