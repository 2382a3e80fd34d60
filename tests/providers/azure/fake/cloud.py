"""A fake Azure on loopback, which the real SDKs and the real agent talk to. It has never been compared with Azure."""

import os
import sys
from pathlib import Path
from urllib.parse import urlencode

import pytest

from gpuyard.spec.azure import Names
from gpuyard.spec.project import select_target
from tests.infra.stack_files import SUBSCRIPTION
from tests.providers.azure.fake.arm import Arm
from tests.providers.azure.fake.files import Files
from tests.providers.azure.fake.http import Reply, Server, token
from tests.providers.azure.fake.vault import Vault
from tests.support.project import until
from tests.support.sshd import find_sshd, free_port, make_key

SPOT_PRICE, REGULAR_PRICE = 0.2, 0.5


class Cloud:
    pool = "gpu"

    def __init__(self, project, certificate):
        self.project, self.certificate = project, certificate[0]
        self.folder = project.scratch / "azure"
        self.server, self.metadata = Server(self._answer, certificate), Server(self._answer_node)
        self.files, self.vault, self.arm = Files(self.folder / "shares"), Vault(self.server.url), Arm(self, self.pool)
        self.arms = [self.arm]
        self.share = project.share = self.files.root / "work"
        self.share.mkdir(parents=True)
        self.with_agents = self.with_ssh = False
        self.docker = self.boot_failure = None
        self.gpu_fault, self.has_prices = {}, True
        self.identity, self.ssh_port = project.home / ".ssh" / "id_ed25519", free_port()
        self.identity.parent.mkdir()
        (project.home / ".ssh" / "config").write_text(f"Host 127.0.1.*\n  Port {self.ssh_port}\n")
        self.az = self.folder / "bin" / "az"
        self.az.parent.mkdir()
        self.az.write_text(f"#!{sys.executable} -IS\n{Path(__file__).with_name('az.py').read_text()}")
        self.az.chmod(0o755)
        self.env = {
            "PATH": f"{self.az.parent}:{project.env['PATH']}",
            "REQUESTS_CA_BUNDLE": str(self.certificate),
            "SSL_CERT_FILE": str(self.certificate),
            "no_proxy": "127.0.0.1",
            "GPUYARD_STACK": "dev",
        }
        project.env |= self.env
        self.declare()

    def declare(self, stack=None, **pool):
        url = self.server.url
        endpoints = {"management": url, "prices": url}
        endpoints |= {service: f"{url}/{service}/{{name}}" for service in ("files", "vault")}
        self.project.stack(
            "dev",
            **{
                "provider": "azure",
                "subscription": SUBSCRIPTION,
                "location": "eastus",
                "endpoints": endpoints,
                "ssh": {"keys": [make_key(self.identity)], "allow": ["203.0.113.0/24"]},
                "pools": {self.pool: {"size": "Standard_NC4as_T4_v3", "max": 4, "runtime": "host", **pool}},
                **(stack or {}),
            },
        )
        self.target = select_target("dev", self.project.root)
        self.names, self.size = Names("test", "dev", self.target.stack), self.target.stack.size_of(self.pool)

    def declare_pools(self, **pools):
        """Each gets a scale set. The subscription's quotas are those of the pool `gpu`."""
        common = {"size": "Standard_NC4as_T4_v3", "max": 4, "runtime": "host"}
        self.declare({"pools": {name: common | fields for name, fields in pools.items()}})
        self.arms = [self.arm if name == self.pool else Arm(self, name) for name in pools]
        return self.arms

    def use_ssh(self):
        find_sshd()
        if os.geteuid() != 0 or sys.platform != "linux":
            pytest.skip("a node's sshd needs a mount namespace, and so root on Linux")
        self.with_ssh = True

    @property
    def vms(self):
        return [vm for arm in self.arms for vm in arm.vms]

    def add(self, nodes):
        self.arm.resize(self.arm.capacity + nodes)
        self.arm.settle()
        return self.vms[-nodes:]

    def give_notice(self, vm):
        vm.events = [{"EventId": vm.vm_id, "EventType": "Preempt", "Resources": [vm.name], "EventStatus": "Scheduled"}]

    def evict(self, vm):
        """The capacity stays as it was, with one instance missing."""
        self.arm.remove(vm, "an eviction", lowers=False)
        self.arm.settle()

    def until_nodes(self, count):
        until(lambda: len(self.vms) == self.arm.capacity == count, 180, f"{count} nodes\n{self.project.agent_logs()}")

    def node_token(self, resource, vm):
        return token(resource, node=vm.node)

    def close(self):
        for arm in self.arms:
            arm.capacity = 0
            arm.allocation.set()
            arm.settle()
        for vm in self.vms:
            vm.halt()
        self.server.stop()
        self.metadata.stop()
        assert self.server.crashes + self.metadata.crashes == []

    def _answer(self, request):
        service = request.path.split("/")[1]
        if service == "console":
            found = [vm.console for vm in self.vms if request.path.endswith(vm.vm_id) and vm.console]
            return Reply(200, found[0].encode()) if found else Reply(404)
        arm = next((one for one in self.arms if one.owns(request)), self.arm)
        services = {"subscriptions": arm, "files": self.files, "vault": self.vault}
        return self._prices(request) if service == "api" else services[service].answer(request)

    def _answer_node(self, request):
        _, vm_id, _, path = request.path.split("/", 3)
        assert request.headers["Metadata"] == "true"
        return next((Reply(200, vm.answer(request, path)) for vm in self.vms if vm.vm_id == vm_id), Reply(410))

    def _prices(self, request):
        if not self.has_prices:
            return Reply(429)
        assert f"armSkuName eq '{self.size.name}'" in request.query["$filter"]
        rows = [("", " Spot", SPOT_PRICE), ("", "", REGULAR_PRICE), (" Windows", " Spot", 9), ("", " Low Priority", 9)]
        rows += [(" NCads Srs Win", "", 9), (" NCads Srs Win", " Spot", 9)]
        items = [
            {
                "productName": f"Virtual Machines{system}",
                "skuName": f"NC4as{kind}",
                "meterName": f"NC4as{kind}",
                "retailPrice": price,
                "currencyCode": "USD",
                "unitOfMeasure": "1 Hour",
            }
            for system, kind, price in rows
        ]
        if "$skip" in request.query:
            return Reply(200, {"Items": items[1:], "NextPageLink": None})
        link = f"{self.server.url}{request.path}?{urlencode(request.query | {'$skip': 1})}"
        return Reply(200, {"Items": items[:1], "NextPageLink": link})
