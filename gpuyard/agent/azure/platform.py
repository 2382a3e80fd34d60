"""A node of a scale set. It leaves by deleting itself, since Azure bills a VM that is merely shut down."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from gpuyard.agent.azure import evictions
from gpuyard.agent.azure.cloud import Azure, AzureError, oldest
from gpuyard.agent.azure.first_nodes import FirstNodes
from gpuyard.agent.azure.growth import Growth
from gpuyard.agent.azure.idle import Reason, Waits, reason_to_leave, stranded
from gpuyard.agent.azure.meter import Meter
from gpuyard.agent.azure.vault import ChosenStore, NodeVault
from gpuyard.agent.platform import AgentView, Platform
from gpuyard.node.home import NodeConfig
from gpuyard.node.local_files import load, ring
from gpuyard.pools.heartbeats import Hardware, Node
from gpuyard.pools.ledger import Page
from gpuyard.pools.node_records import Departure, fault_of
from gpuyard.pools.settings import Settings
from gpuyard.runs.liveness import LOST_S
from gpuyard.runs.reader import RunReader
from gpuyard.share.disk import DiskShare
from gpuyard.share.layout import PoolPaths
from gpuyard.share.protocol import CACHED_S, read_one
from gpuyard.share.records import seal, unseal

log = logging.getLogger("gpuyard.agent")

_KEPT_S = 300.0  # a node that `min` keeps asks again after this long
_RETRY_S = 60.0
_DELETION_S = 300.0  # Azure may accept a deletion and then fail at it, so a node that outlives this asks again


class AzureNode(Platform):
    def __init__(self, config: NodeConfig, share: DiskShare, settings: Settings) -> None:
        super().__init__(config, share, settings)
        told, self._home = config.azure, config.folder
        self._azure = Azure(told, tries=3)
        on_share, vault = self.secrets, NodeVault(Azure(told, tries=1, timeout_s=4))
        self.secrets = ChosenStore(lambda: on_share if self.settings.secrets_on_share else vault)
        blank = Page(config.node, config.pool, told["size"], told["spot"])
        self._meter = Meter(share, blank, self._home.root / "meter.json", settings.idle_s)
        self._waits = Waits()
        self._growth = Growth(config, share, settings)
        self._first_nodes = FirstNodes(config, share)
        self._departure = PoolPaths(config.pool).departure(config.node)
        self._evicted = self._gone = False
        self._announced: Reason | None = None
        self._announced_at: float | None = None
        self._is_spare, self._next_question_at = settings.min_nodes == 0, 0.0
        if settings.ssh_keys:
            _admit(settings.ssh_keys)
        if told["spot"]:
            evictions.watch(Azure(told, 1, evictions.FIRST_CALL_S), told["instance_name"], self._on_notice)
        if said := unseal(Departure, read_one(share, self._departure)):  # by the agent before this one
            self._go(said.reason)

    def adopt(self, settings: Settings) -> None:
        if settings.ssh_keys and settings.ssh_keys != self.settings.ssh_keys:
            _admit(settings.ssh_keys)
        super().adopt(settings)
        self._growth.adopt(settings)
        self._meter.billed_idle_s = settings.idle_s
        self._is_spare, self._next_question_at = settings.min_nodes == 0, 0.0

    @property
    def state(self) -> Literal["ready", "evicted", "leaving"]:
        if self._evicted:
            return "evicted"
        going = self._gone or self._announced_at is not None or self.config.node in self.settings.dismissed
        return "leaving" if going else "ready"

    def tend(self, view: AgentView) -> bool:
        """Never True: the agent serves until its node is gone."""
        here = [run for run in view.runs if self.config.node in run.unfinished.values()]
        self._meter.advance(here, view.has_workers)
        self._waits.advance(view.runs, time.monotonic(), view.queue == "waiting", self._meter.idle_s)
        self._growth.tend(view, self._evicted)  # also while it is being deleted, for it may still be the scheduler
        self._first_nodes.tend(view)
        # Only the scheduler knows the queue, so it does this also for the nodes that leave before it.
        if any(self._has_held_in_vain(node) for node in view.nodes.values()):
            with contextlib.suppress(OSError):  # a full share must not keep a node
                self._end_stranded(view)
        if self._gone:
            return False
        reason = None if here or view.has_workers else self._reason()
        self._announced = reason
        if reason is None:
            self._announced_at = None
        elif self._announced_at is None:
            self._announced_at = time.monotonic()
        # By then every peer has seen the heartbeat say so, and this node any work that they gave it before.
        elif time.monotonic() - self._announced_at > CACHED_S:
            self._meter.write()
            self._go(reason)
        return False

    def _reason(self) -> Reason | None:
        hardware = load(Hardware, self._home.hardware)
        fault = fault_of(hardware, self.config.azure["gpus"]) if hardware else ""
        is_blocked = bool(hardware and hardware.gpus and all(gpu.problem for gpu in hardware.gpus))
        idle_s, queue_s = self._meter.idle_s, self._waits.queue_s
        if queue_s is None and self._announced == "hold":
            return "hold"  # the run that it waited for has been ended because this node is leaving
        reason = reason_to_leave(self.config.node, self.settings, idle_s, queue_s, fault, self._evicted, is_blocked)
        if reason in ("idle", "hold") and not self._is_spare:
            if time.monotonic() >= self._next_question_at:
                self._next_question_at = time.monotonic() + _KEPT_S
                _in_background(self._ask_if_spare)
            return None
        if reason is None and self.settings.min_nodes:  # older nodes may be gone by the next time
            self._is_spare, self._next_question_at = False, 0.0
        return reason

    def _ask_if_spare(self) -> None:
        try:
            kept = oldest(self._azure.instances(), self.settings.min_nodes)
        except AzureError as error:
            log.warning("Cannot tell whether `min` keeps this node: %s", error)
            self._next_question_at = time.monotonic() + _RETRY_S
        else:
            self._is_spare = self.config.azure["instance_id"] not in kept

    def _has_held_in_vain(self, node: Node) -> bool:
        """A node that leaves as unfit or dismissed may yet be replaced."""
        if node.beat.state != "leaving" or node.is_doubted or node.beat.node in self.settings.dismissed:
            return False
        return not fault_of(node.beat.hardware, self.config.azure["gpus"])

    def _end_stranded(self, view: AgentView) -> None:
        # Peers that wait for the same run may be leaving too, and they did come.
        per_node = [
            node.beat.hardware.resources(name)
            for name, node in view.nodes.items()
            if node.heard and node.silent_s < LOST_S
        ]
        for run, step in stranded(view.runs, self._waits, per_node, self.settings.hold_s):
            RunReader(self.share, run.id).append(run, step)

    def _on_notice(self) -> None:
        self._evicted = True
        ring(self._home.bell)

    def _go(self, reason: str) -> None:
        log.info("deleting this node: %s", reason)
        self._gone = True
        self._say(Departure(reason))

        def delete() -> None:
            if reason == "unusable":
                self._growth.replace_this_node()
            while True:
                try:
                    self._azure.delete_instance(self.config.azure["instance_id"])
                    time.sleep(_DELETION_S)
                except AzureError as error:
                    log.warning("Cannot delete this node: %s", error)
                    self._say(Departure(reason, str(error)))
                    time.sleep(_RETRY_S)

        _in_background(delete)

    def _say(self, departure: Departure) -> None:
        with contextlib.suppress(OSError):
            self.share.write({self._departure: seal(departure)})


def _admit(keys: list[str]) -> None:
    """The agent runs as the user who signs in. Boot data would bring a changed key only to new nodes."""
    file = Path.home() / ".ssh" / "authorized_keys"
    try:
        file.parent.mkdir(mode=0o700, exist_ok=True)
        DiskShare(file.parent).write({"authorized_keys.new": "".join(f"{key}\n" for key in keys).encode()}, True)
        file.with_suffix(".new").replace(file)
    except OSError as error:
        log.warning("Cannot update the SSH keys: %s", error)


def _in_background(chore: Callable[[], None]) -> None:
    threading.Thread(target=chore, daemon=True).start()
