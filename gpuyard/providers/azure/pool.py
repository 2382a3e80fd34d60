"""A pool that is a scale set. Everything is found by its name, so a client needs neither Pulumi nor its state."""

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from gpuyard import wording
from gpuyard.errors import Refused
from gpuyard.plan.offer import Offer
from gpuyard.plan.value import Shape
from gpuyard.pools.demand import nodes_for
from gpuyard.pools.settings import Settings, publish_settings, read_settings
from gpuyard.providers.agent_upload import publish_agent
from gpuyard.providers.azure.config import PoolConfig
from gpuyard.providers.azure.deployed import NEXT_STEP, as_deployed
from gpuyard.providers.azure.pricing.estimate import node_price
from gpuyard.providers.base import Check, Machine, Rate, Warn
from gpuyard.providers.data_folder import data_folder
from gpuyard.providers.status import PoolStatus
from gpuyard.share import layout
from gpuyard.share.protocol import Share
from gpuyard.share.secrets import SecretStore, ShareSecrets
from gpuyard.spec.azure import AzureStack, Names
from gpuyard.spec.azure.storage import WORK_SHARE
from gpuyard.spec.problems import suggest
from gpuyard.spec.project import Target

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential

    from gpuyard.providers.azure.files.rest import FilesShare
    from gpuyard.providers.azure.node_ssh import NodeSsh
    from gpuyard.providers.azure.scaling.autoscaler import Autoscaler
    from gpuyard.providers.azure.scaling.scale_set import ScaleSet
    from gpuyard.remote.connection import Connection

LOOK_S = 9.0  # the least time between two looks at a scale set, whose reads Azure throttles
_ADOPT_S = 300.0  # a client that waits for long learns of a new deployment within this time
LINK_WAIT_S = 4.0  # a firewall drops SSH in silence, so this is all that a submission waits for it


class AzurePoolClient:
    def __init__(self, target: Target, name: str, stack: AzureStack, warn: Warn) -> None:
        assert target.project, "only the built-in local stack has no project"
        self.name, self.stack, self.warn = name, stack, warn
        self.names = Names(target.project.name, target.name, stack)
        self.config = PoolConfig(name, stack, self.names, target.project.root)
        self.spec, self.size = self.config.spec, self.config.size
        self.share_id = f"azure:{target.name}"
        self._open = contextlib.ExitStack()
        self._linker: threading.Thread | None = None
        self._has_news = self._has_deployed = False
        self._note, self._noted_at = "", float("-inf")
        self._in_file, self._adopted_at = stack, float("-inf")

    def connect_ahead(self) -> None:
        """Its offer needs none."""

    def offer(self) -> Offer:
        return Offer(
            self.name,
            self.spec.runtime,
            [replace(self.config.resources, node=f"{self.name}-{number}") for number in range(self.spec.max)],
            shares=(*self.stack.shares, *self.stack.containers),
            node_usd_per_hour=node_price(self.stack, self.name) or 0,
        )

    def machines(self) -> list[Machine]:
        return [
            Machine(one.name, state="" if one.state in ("idle", "busy") else one.state, detail=one.detail)
            for one in self._autoscaler.members()
        ]

    def checks(self) -> Iterator[Check]:
        from gpuyard.providers.azure.preflight import Subject, checks

        return checks(Subject(self.config, self.scale_set, lambda: self.share, lambda: self.secrets))

    def deploy(self) -> None:
        self.publish()  # it reads the scale set, so whoever may not learns so before there is a run to cancel
        self.share.remove([layout.PoolPaths(self.name).failures])  # the submitter may have mended their cause
        self._link_up()
        self._has_deployed = True

    def publish(self, dismissed: Sequence[str] | None = None) -> None:
        """Without `dismissed`, the nodes that were dismissed stay so."""
        self._adopt_deployed()
        if dismissed is None:
            dismissed = (read_settings(self.share, self.name) or Settings()).dismissed
        spec, keys = self.spec, self.stack.ssh.keys
        settings = Settings(
            idle_s=spec.idle,
            min_nodes=spec.min,
            grows_to=spec.max if spec.grows_itself else 0,
            scale_set=self.names.scale_set_id(self.name) if spec.grows_itself else "",
            hold_s=spec.hold,
            ssh_keys=keys,
            dismissed=sorted(dismissed),
            secrets_on_share=not self.stack.secrets.has_vault,
        )
        publish_settings(self.share, self.name, settings)  # first, or a waiting node would start without them
        publish_agent(self.share, self.warn)

    def wake(self) -> None:
        """Agents are services, and look at the share by themselves. A ring only spares a submission that wait."""
        if self._has_news and self._linker:
            self._node_ssh.ring()
        self._has_news = False

    def grow(self) -> str:
        is_first = self._noted_at == float("-inf")
        if time.monotonic() - self._noted_at >= LOOK_S:
            self._noted_at, self._note = time.monotonic(), ""
            self._autoscaler.clear_queue()
            if (is_first and self.spec.min) or not self._autoscaler.is_queue_served():
                self._adopt_deployed()
                status = self._autoscaler.tend(has_new_runs=is_first and self._has_deployed)
                self._note = f"{status.summary} {status.problem}".strip()
                if is_first and status.added:
                    self._check_address()
        return self._note

    @property
    def grows_itself(self) -> bool:
        return self.spec.grows_itself

    def shortage(self, shape: Shape) -> tuple[str, set[str]]:
        capacity, members = self.scale_set.capacity(), self._autoscaler.members()
        unlisted = max(0, capacity.target - len(members)) if capacity.is_changing else 0
        present, needed = sum(one.serves for one in members) + unlisted, nodes_for(shape, self.config.resources) or 0
        sentences = [
            f"It needs {wording.count(needed, 'node')}, and the pool has {present or 'none'} up or coming.",
            "Its nodes ask for more, and `gpuyard wait` shows what Azure says."
            if self.spec.grows_itself and present
            else "Only `gpuyard wait` or `gpuyard reconcile` adds more.",
            *[one.detail for one in members if one.state == "unusable"][:1],
        ]
        return " ".join(sentences) if present < needed else "", {one.name for one in members}

    def idle_s_at(self, nodes: int) -> float | None:
        return self.spec.idle if nodes > self.spec.min else None

    def reconcile(self) -> PoolStatus:
        from gpuyard.providers.azure.scaling.overdue import clear_overdue

        self.publish()
        ended = clear_overdue(self.share, self.name, self.secrets) + self._autoscaler.clear_queue()
        status = self._autoscaler.tend()
        return replace(status, ended=ended + status.ended)

    def scale(self, nodes: int) -> PoolStatus:
        """Nodes above the number are told to go, the newest of the idle ones first. A busy one ends its work."""
        self._adopt_deployed()
        if not self.spec.min <= nodes <= self.spec.max:
            raise Refused(
                f"The pool {self.name} may have {self.spec.min} to {self.spec.max} nodes, not {nodes}.",
                next_step="Change its `min` or `max` in the stack's file, and run `gpuyard up`.",
            )
        members = self._autoscaler.members()
        serving = [member for member in members if member.serves]
        serving.sort(key=lambda one: (one.state != "busy", one.state != "idle", one.instance.created))
        surplus, earlier = serving[nodes:], self._autoscaler.dismissed()
        self.publish([one.name for one in members if one.name in earlier or one in surplus])
        self.share.remove([layout.PoolPaths(self.name).failures])
        if not surplus:
            return self._autoscaler.tend(floor=nodes)
        self.scale_set.delete([one.instance for one in surplus if one.is_coming])
        self._link_up()
        self.wake()
        return self._autoscaler.status(nodes, removed=[one.name for one in surplus])

    def connect(self, node: str) -> "Connection":
        return self._node_ssh.connect(node, self.warn)

    def open_share(self, name: str) -> Share:
        if name == WORK_SHARE:
            return self.share
        if name in self.stack.containers:
            step = f"Use `azcopy` or `az storage blob` with {self.names.blob_endpoint}/{name}."
            raise Refused(f"`{name}` is a blob container, not a file share.", next_step=step)
        if name not in self.stack.shares:
            raise Refused(f"The stack has no share `{name}`.", next_step=suggest(name, self.stack.shares))
        if self.stack.shares[name].protocol == "nfs":
            step = "Put the files on an SMB share, and copy them over with `gpuyard exec`."
            raise Refused(f"`{name}` is an NFS share, which admits only the nodes.", next_step=step)
        from gpuyard.providers.azure.files.rest import FilesShare

        return self._open.enter_context(
            contextlib.closing(FilesShare(self.config.share_url(name), self._sign_in(), self.warn))
        )

    def rate(self, pool: str, size: str, spot: bool) -> Rate:
        from gpuyard.providers.azure.pricing.retail import price_of

        price = price_of(self.stack, pool, size, spot, data_folder() / "azure" / "prices")
        return Rate(pool, size, spot, price.usd_per_hour, price.source) if price else Rate(pool, size, spot, None, None)

    def close(self) -> None:
        self._open.close()

    @cached_property
    def share(self) -> "FilesShare":
        from gpuyard.providers.azure.files.work_share import WorkShare

        share = WorkShare(self.config.share_url(WORK_SHARE), self._sign_in(), self.warn, self._through_a_node)
        return self._open.enter_context(contextlib.closing(share))

    @cached_property
    def secrets(self) -> SecretStore:
        if not self.stack.secrets.has_vault:
            return ShareSecrets(self.share)
        from gpuyard.providers.azure.vault import Vault

        vault = Vault(self.names.vault_url, self._sign_in(), self.stack.secrets.expiry)
        return self._open.enter_context(contextlib.closing(vault))

    @cached_property
    def scale_set(self) -> "ScaleSet":
        from gpuyard.providers.azure.scaling.scale_set import ScaleSet

        return ScaleSet(self.names, self.name, self.warn)

    @cached_property
    def _autoscaler(self) -> "Autoscaler":
        from gpuyard.providers.azure.scaling.autoscaler import Autoscaler

        return Autoscaler(self.config, self.scale_set, self.share, lambda: self.secrets, self.warn)

    @cached_property
    def _node_ssh(self) -> "NodeSsh":
        from gpuyard.providers.azure.node_ssh import NodeSsh

        return self._open.enter_context(contextlib.closing(NodeSsh(self.config, self.scale_set)))

    def _adopt_deployed(self) -> None:
        """From here on the pool's settings are the deployed ones, and not those of this client's file."""
        if time.monotonic() - self._adopted_at < _ADOPT_S:
            return
        deployed = as_deployed(self._in_file, self.name, self.scale_set.deployment())
        self._adopted_at = time.monotonic()
        if deployed.stack == self.stack:
            return
        self.stack, self.config = deployed.stack, replace(self.config, stack=deployed.stack)
        self.spec = self.config.spec
        for made_from_the_stack in ("_autoscaler", "secrets"):
            self.__dict__.pop(made_from_the_stack, None)
        if deployed.differences:
            self.warn(
                f"Your stack file differs from the deployed pool {self.name} in {', '.join(deployed.differences)}. "
                f"What is deployed counts. {NEXT_STEP}"
            )

    def _sign_in(self) -> "TokenCredential":
        from gpuyard.providers.azure import credential

        return credential.sign_in(self.names.subscription)

    def _link_up(self) -> None:
        up = [name.removesuffix(".json") for name in self.share.names(layout.PoolPaths(self.name).nodes)]
        self._has_news = True
        if up and not self._linker:
            self._linker = threading.Thread(target=self._node_ssh.open_links, args=(up,), daemon=True)
            self._linker.start()
            self._linker.join(LINK_WAIT_S)

    @contextlib.contextmanager
    def _through_a_node(self) -> Iterator[Share | None]:
        if not self._linker:
            yield None
            return
        from gpuyard.remote.share import LinkShare

        with self._node_ssh.borrow() as link:
            yield LinkShare([link], self.warn, patience_s=0) if link else None

    def _check_address(self) -> None:
        from gpuyard.providers.azure.preflight import address_check

        if address := self.scale_set.claims().get("ipaddr"):
            check = address_check(self.stack.ssh, self.stack.network.addresses, address)
            if check.status != "ok" and "." in str(address):
                self.warn(f"{check.detail[0].upper()}{check.detail[1:]}. {check.next_step}")
