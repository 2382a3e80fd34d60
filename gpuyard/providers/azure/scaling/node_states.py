"""Each node's state, from what Azure and the share say together."""

import contextlib
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Literal, get_args

from gpuyard.errors import HostError
from gpuyard.frozen import frozen
from gpuyard.pools.heartbeats import Beat
from gpuyard.pools.node_records import Boot, Departure, fault_of, read_all
from gpuyard.providers.azure.scaling.values import Instance
from gpuyard.runs.journal import StoredRun
from gpuyard.share.layout import PoolPaths
from gpuyard.share.protocol import Share

if TYPE_CHECKING:
    from gpuyard.providers.azure.scaling.scale_set import ScaleSet

State = Literal["allocating", "booting", "idle", "busy", "unusable", "leaving"]
CONSOLE_S = 30.0  # between looks at the console of a node that has not reached the share


@frozen
class PoolNode:
    instance: Instance
    state: State
    detail: str = ""
    cause: Literal["", "allocation", "boot", "hardware", "stopped", "stuck"] = ""  # why it is unusable
    is_draining: bool = False  # it is leaving, but not before its work is done

    @property
    def name(self) -> str:
        return self.instance.node

    @property
    def serves(self) -> bool:
        """Now, or once it is up."""
        return self.state not in ("unusable", "leaving")

    @property
    def is_coming(self) -> bool:
        return self.state in ("allocating", "booting")


@frozen
class NodeRecords:
    """The share's records of a pool's nodes, by name. Some may be of nodes that are gone."""

    beats: dict[str, Beat] = field(default_factory=dict)
    boots: dict[str, Boot] = field(default_factory=dict)
    departures: dict[str, Departure] = field(default_factory=dict)
    dismissed: Collection[str] = ()


def classify(instance: Instance, records: NodeRecords, has_work: bool, gpus: int) -> PoolNode:
    name = instance.node
    beat, boot, departure = records.beats.get(name), records.boots.get(name), records.departures.get(name)
    if instance.provisioning == "deleting":
        return PoolNode(instance, "leaving", "Azure is deleting it.")
    if beat and beat.state == "evicted" and not departure:
        return PoolNode(instance, "leaving", "Azure is evicting it.")
    # A VM that got no host may show no power state, or that of a stopped one.
    if instance.provisioning == "failed" and instance.power not in ("starting", "running") and not (beat or boot):
        return _not_set_up(instance, "allocation")
    if instance.power in ("stopped", "deallocated") and instance.provisioning != "creating":
        return PoolNode(instance, "unusable", f"It is {instance.power}, and still costs money.", "stopped")
    if departure and departure.error:
        return PoolNode(instance, "unusable", f"It cannot delete itself: {departure.error}", "stuck")
    if departure or name in records.dismissed or (beat and beat.state == "leaving"):
        detail = "It leaves when its work is done." if has_work else ""
        return PoolNode(instance, "leaving", detail, is_draining=has_work)
    if boot and boot.state == "failed":
        return PoolNode(instance, "unusable", boot_failure(boot), "boot")
    if has_work:
        return PoolNode(instance, "busy")
    if beat:
        if fault := fault_of(beat.hardware, gpus):
            return PoolNode(instance, "unusable", f"It is unfit: {fault}.", "hardware")
        return PoolNode(instance, "idle")
    if instance.provisioning == "failed":
        return _not_set_up(instance, "boot")
    return PoolNode(instance, "booting" if instance.power == "running" else "allocating")


def boot_failure(boot: Boot) -> str:
    return f"Its boot failed at the step `{boot.step}`. {boot.message}"


def _not_set_up(instance: Instance, cause: Literal["allocation", "boot"]) -> PoolNode:
    said = f"{instance.complaint.code}: {instance.complaint.message}" if instance.complaint else "no reason given"
    return PoolNode(instance, "unusable", f"Azure could not set it up: {said}", cause)


def tally(members: Sequence[PoolNode], unlisted: int = 0) -> dict[str, int]:
    """`unlisted` nodes are on their way, and Azure does not list them yet."""
    counts = Counter[str](member.state for member in members) + Counter(allocating=unlisted)
    return {state: counts[state] for state in get_args(State)}


class NodeStates:
    def __init__(self, share: Share, scale_set: "ScaleSet", pool: str, gpus: int) -> None:
        self._share = share
        self._set = scale_set
        self._paths = PoolPaths(pool)
        self._gpus = gpus
        self._console_due: dict[str, float] = {}
        self._console_boots: dict[str, Boot] = {}
        self.console_logs: dict[str, list[str]] = {}

    def records(self, dismissed: Collection[str]) -> NodeRecords:
        share, paths = self._share, self._paths
        boots = self._console_boots | read_all(share, Boot, paths.boots)
        return NodeRecords(
            read_all(share, Beat, paths.nodes), boots, read_all(share, Departure, paths.departures), dismissed
        )

    def members(self, records: NodeRecords, runs: Sequence[StoredRun]) -> list[PoolNode]:
        """Azure is asked after the records were read, so a node that has some and is not listed is gone."""
        working, instances = {node for run in runs for node in run.unfinished.values()}, self._set.instances()
        for one in instances:
            if one.power == "running" and one.node not in records.boots and one.node not in records.beats:
                self._read_console(one, records)
        return [classify(one, records, one.node in working, self._gpus) for one in instances]

    def _read_console(self, instance: Instance, records: NodeRecords) -> None:
        """It is all that tells of a boot that failed before the share was mounted."""
        if time.monotonic() >= self._console_due.get(instance.node, 0):
            self._console_due[instance.node] = time.monotonic() + CONSOLE_S
            with contextlib.suppress(HostError):  # the node's watchdog bounds the wait in any case
                console = self._set.console(instance)
                if console.boot and console.boot.state == "failed":
                    records.boots[instance.node] = self._console_boots[instance.node] = console.boot
                    self.console_logs[instance.node] = console.log

    def forget(self, node: str) -> None:
        self._console_boots.pop(node, None)
