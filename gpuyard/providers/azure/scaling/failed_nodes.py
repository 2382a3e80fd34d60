"""Remove unusable nodes, keep count of the failures, and clear away the records of nodes that are gone."""

import time
from collections.abc import Sequence

from gpuyard.pools.ledger import NO_RUN, Page, Spent, day_of
from gpuyard.pools.node_records import NodeFailure, read_all
from gpuyard.providers.azure.config import PoolConfig
from gpuyard.providers.azure.scaling.node_states import NodeRecords, NodeStates, PoolNode, boot_failure
from gpuyard.providers.azure.scaling.scale_set import ScaleSet
from gpuyard.providers.base import Warn
from gpuyard.runs.journal import StoredRun
from gpuyard.share import layout
from gpuyard.share.protocol import Share, read_one
from gpuyard.share.records import seal

LOG_LINES = 20


class FailedNodes:
    def __init__(
        self, pool: PoolConfig, scale_set: ScaleSet, share: Share, node_states: NodeStates, warn: Warn
    ) -> None:
        self._pool = pool
        self._set = scale_set
        self._share = share
        self._warn = warn
        self._node_states = node_states
        self._paths = layout.PoolPaths(pool.name)

    def failures(self) -> list[NodeFailure]:
        return list(read_all(self._share, NodeFailure, self._paths.failures).values())

    def reset_count(self) -> None:
        if self._share.names(self._paths.failures):
            self._share.remove([self._paths.failures])

    def clear(self, members: Sequence[PoolNode], records: NodeRecords, runs: Sequence[StoredRun]) -> list[str]:
        """Returns the nodes that are being deleted."""
        unusable = [member for member in members if member.state == "unusable"]
        self._set.delete([member.instance for member in unusable])
        for member in unusable:
            if member.cause in ("boot", "hardware"):
                self._count(member.name, member.detail, records, member.instance.created)
            else:
                self._warn(f"Node {member.name} is being deleted. {member.detail}")
        known = {member.name for member in members} | {node for run in runs for node in run.unfinished.values()}
        for node in sorted({*records.beats, *records.boots, *records.departures} - known):
            self._forget(node, records)
        return [member.name for member in unusable]

    def _forget(self, node: str, records: NodeRecords) -> None:
        """A node that failed may have deleted itself before any client saw it."""
        boot, departure, paths = records.boots.get(node), records.departures.get(node), self._paths
        if boot and boot.state == "failed":
            self._count(node, boot_failure(boot), records)
        elif departure and departure.reason == "unusable":
            self._count(node, "Its GPUs failed.", records)
        kinds = (paths.reserve, paths.inbox, paths.boot_log, paths.boot, paths.departure, paths.beat)
        self._share.remove([path(node) for path in kinds])

    def _count(self, node: str, message: str, records: NodeRecords, created: float = 0) -> None:
        stored = read_one(self._share, self._paths.boot_log(node)) or b""
        lines = stored.decode(errors="replace").splitlines() or self._node_states.console_logs.get(node, [])
        log = lines[-LOG_LINES:]
        self._warn("\n".join([f"Node {node} is unusable. {message}", *(f"  | {line}" for line in log)]))
        files = {self._paths.failure(node): seal(NodeFailure(node, message, log))}
        if node not in records.beats:  # it had no agent to keep its accounts
            boot, pool = records.boots.get(node), self._pool
            spent = Spent(boot_s=max(time.time() - created if created else 0, boot.uptime_s if boot else 0))
            page = Page(node, pool.name, pool.size.name, pool.spec.spot, {NO_RUN: spent})
            files[layout.ledger_page(day_of(time.time()), node)] = seal(page)
        self._share.write(files)
        self._share.remove([self._paths.boot(node), self._paths.boot_log(node)])
        self._node_states.forget(node)
