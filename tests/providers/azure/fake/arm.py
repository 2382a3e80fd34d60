"""Azure Resource Manager: one scale set, with the subscription's quotas and sizes."""

import itertools
import json
import re
import threading
import time
from urllib.parse import urlencode

from gpuyard.spec.azure.pool_tags import tags_of
from tests.providers.azure.fake.http import Reply, json_error
from tests.providers.azure.fake.vm import Vm

# A burst, and how many more a minute, as Azure allows for one scale set.
LIMITS = {"get": (36, 12), "list": (60, 30), "update": (12, 4), "delete": (12, 4)}
_ROUTES = {
    ("GET", ""): "get",
    ("PATCH", ""): "update",
    ("GET", "/virtualMachines"): "list",
    ("POST", "/delete"): "delete",
    ("DELETE", r"/virtualMachines/(\d+)"): "delete",
    ("POST", r"/virtualMachines/(\d+)/retrieveBootDiagnosticsData"): "console",
    ("GET", "/publicipaddresses"): "public",
    ("GET", "/networkInterfaces"): "private",
    ("GET", "/providers/Microsoft.Authorization/permissions"): "permissions",
}


class Arm:
    def __init__(self, cloud, pool):
        self.cloud, self.pool = cloud, pool
        self.vms, self.capacity, self.version = [], 0, 1
        self.lock, self.threads = threading.RLock(), []
        self.calls, self.throttled, self.deletions, self.capacities = [], [], [], []
        self.growers = []  # who asked for each update that was accepted
        self.quota = {"cores": 100, "lowPriorityCores": 100, "Standard NCASv3_T4 Family": 100}
        self.sku = {"restrictions": [], "locationInfo": [{"location": "eastus", "zones": ["1", "2", "3"]}]}
        self.actions = ["Microsoft.Compute/virtualMachineScaleSets/*"]
        self.may_read_subscription = self.nodes_may_delete = self.deployed = True
        self.stock = 64  # how many VMs the region can give
        self.allocation = threading.Event()  # cleared, it holds every allocation up
        self.allocation.set()
        self.unallocated_power = None  # reports differ on what a VM that got no host shows
        self.lost_deletions = 0  # so many are accepted, and then fail
        self.before = lambda operation: None  # may raise a reply, or change the set
        self._operations, self._allowance = [], {}

    def owns(self, request):
        return f"{request.path}/".lower().startswith(f"{self._id}/".lower()) or request.query.get("of") == self.pool

    def answer(self, request):
        names = self.cloud.names
        if request.claims.get("aud") != names.stack.endpoints.management:
            raise json_error(401, "InvalidAuthenticationTokenAudience")
        path = request.path
        if not path.startswith(f"/subscriptions/{names.subscription}/"):
            raise json_error(404, "SubscriptionNotFound")
        if "api-version" not in request.query:
            raise json_error(400, "MissingApiVersionParameter")
        if found := re.search(r"/operations/(\d+)$", path):
            return Reply(200, self._operations[int(found[1])], {"Retry-After": 1})
        if path.endswith(("/usages", "/skus")):
            if not self.may_read_subscription:
                raise json_error(403, "AuthorizationFailed")
            return self._paged(request, self._usages() if path.endswith("/usages") else self._skus())
        if not self.deployed:
            raise json_error(404, "ResourceGroupNotFound")
        if not path.lower().startswith(self._id.lower()):
            raise json_error(404, "ParentResourceNotFound" if path.endswith("/virtualMachines") else "ResourceNotFound")
        for (method, pattern), operation in _ROUTES.items():
            if method == request.method and (found := re.fullmatch(pattern, path[len(self._id) :], re.IGNORECASE)):
                if "node" in request.claims and not self._nodes_may(operation):
                    raise json_error(403, "AuthorizationFailed", headers={"Retry-After": 0})
                self.before(operation)
                with self.lock:
                    self._throttle(operation, request)
                    self.calls.append(operation)
                    return getattr(self, f"_{operation}")(request, *found.groups())
        raise AssertionError(f"{request.method} {path}")

    def resize(self, capacity):
        """A lower capacity takes the busy nodes first, as Azure is free to."""
        with self.lock:
            self.capacity, self.version = capacity, self.version + 1
            self.capacities.append(capacity)
            for vm in sorted(self.vms, key=lambda vm: not vm.is_busy)[: max(0, len(self.vms) - capacity)]:
                self.remove(vm, "a lower capacity", lowers=False)
            self._operations.append(operation := {"status": "InProgress"})
            self._in_background(self._allocate, operation)
            return len(self._operations) - 1

    def remove(self, vm, by, lowers=True):
        if vm.provisioning != "Deleting":
            self.deletions.append((vm.node, by, vm.is_busy))
            vm.provisioning = "Deleting"
            self._in_background(self._dispose, vm, lowers)

    def fail_growth(self, status, code):
        """Ends the last operation, whatever becomes of its instances."""
        self._operations[-1] |= {"status": status, "error": {"code": code, "message": code}}

    def settle(self):
        while self.threads:
            self.threads.pop().join()

    @property
    def _id(self):
        return self.cloud.names.scale_set_id(self.pool)

    def _nodes_may(self, operation):
        granted = {"delete": self.nodes_may_delete, "update": self._spec.grows_itself}
        return granted.get(operation, operation in ("get", "list"))

    @property
    def _spec(self):
        return self.cloud.names.stack.pools[self.pool]

    def _in_background(self, chore, *arguments):
        thread = threading.Thread(target=chore, args=arguments, daemon=True)
        thread.start()
        self.threads.append(thread)

    def _allocate(self, operation):
        self.allocation.wait()
        with self.lock:
            while len(self.vms) < self.capacity:
                number = next(n for n in itertools.count() if str(n) not in {vm.id for vm in self.vms})
                self.vms.append(vm := Vm(self.cloud, self.pool, number))
                if len(self.vms) <= self.stock:
                    vm.boot()
                else:
                    vm.provisioning, vm.power = "Failed", self.unallocated_power
                    vm.complaint = {"code": "AllocationFailed", "message": "We do not have sufficient capacity."}
                    outer = {"code": "ResourceOperationFailure", "message": "See details.", "details": [vm.complaint]}
                    operation["error"] = outer
            operation["status"] = "Failed" if "error" in operation else "Succeeded"

    def _dispose(self, vm, lowers):
        vm.halt()
        with self.lock:
            self.vms.remove(vm)
            self.capacity, self.version = self.capacity - lowers, self.version + 1

    def _throttle(self, operation, request):
        if operation in LIMITS and "page" not in request.query:
            burst, refill = LIMITS[operation]
            left, at = self._allowance.get(operation, (burst, time.monotonic()))
            left = min(burst, left + (time.monotonic() - at) * refill / 60)
            if left < 1:
                self.throttled.append(operation)
                raise json_error(429, "OperationNotAllowed", "Too many requests.", {"Retry-After": 60 // refill})
            self._allowance[operation] = left - 1, time.monotonic()

    def _paged(self, request, items):
        page = int(request.query.get("page", 0))
        link = f"{self.cloud.server.url}{request.path}?{urlencode(request.query | {'page': page + 1})}"
        return Reply(
            200, {"value": items[2 * page : 2 * page + 2], **({"nextLink": link} if items[2 * page + 2 :] else {})}
        )

    def _get(self, request):
        is_changing = any(operation["status"] == "InProgress" for operation in self._operations)
        properties = {"provisioningState": "Updating" if is_changing else "Succeeded"}
        properties |= {"spotRestorePolicy": {"enabled": True}} if self._spec.spot_restore else {}
        stack = self.cloud.names.stack
        keys = [{"keyData": f"{key}\n"} for key in stack.ssh.keys]
        properties["virtualMachineProfile"] = {"osProfile": {"linuxConfiguration": {"ssh": {"publicKeys": keys}}}}
        body = {"id": self._id, "etag": f'"{self.version}"', "location": "eastus", "properties": properties}
        sku = {"name": self.cloud.size.name, "capacity": self.capacity}
        return Reply(200, body | {"sku": sku, "tags": tags_of(stack, self.pool)})

    def _list(self, request):
        return self._paged(
            request, [vm.body(self._id, request.query.get("$expand") == "instanceView") for vm in self.vms]
        )

    def _update(self, request):
        assert request.headers["Content-Type"].startswith("application/json")
        match json.loads(request.body):
            case {"sku": {"capacity": int(capacity), **more}, **other} if not more and not other:
                pass
            case body:
                raise AssertionError(f"An update must change the capacity alone: {body}")
        if request.headers["If-Match"] not in (None, f'"{self.version}"'):
            raise json_error(412, "PreconditionFailed")
        needed = (capacity - len(self.vms)) * self.cloud.size.cpus
        for name in self._drawn_on:
            if self._used + needed > self.quota[name]:
                message = (
                    f"Operation could not be completed as it results in exceeding approved {name} quota. Additional "
                    f"details - Current Limit: {self.quota[name]}, Current Usage: {self._used}, Additional Required: "
                    f"{needed}, (Minimum) New Limit Required: {self._used + needed}."
                )
                inner = {"code": "OperationNotAllowed", "message": message}
                raise json_error(400, "BadRequest", details=[{"code": "Failed", "message": "x", "details": [inner]}])
        self.growers.append(request.claims.get("node", "a client"))
        operation = self.resize(capacity)
        url = f"{self.cloud.server.url}/subscriptions/{self.cloud.names.subscription}/operations/{operation}"
        return Reply(
            200,
            self._get(request).body,
            {"Azure-AsyncOperation": f"{url}?api-version=1&of={self.pool}", "Retry-After": 1},
        )

    def _delete(self, request, number=None):
        body = {"instanceIds": [number]} if number else json.loads(request.body)
        assert list(body) == ["instanceIds"], body
        for gone in set(body["instanceIds"]) - {vm.id for vm in self.vms}:
            raise json_error(400, "InvalidParameter", f"Instance {gone} is not active.", target="instanceIds")
        if self.lost_deletions:
            self.lost_deletions -= 1
            return Reply(202)
        for vm in [vm for vm in self.vms if vm.id in body["instanceIds"]]:
            caller = request.claims.get("node")
            self.remove(vm, "itself" if caller == vm.node else caller or "a client")
        return Reply(202)

    def _console(self, request, number):
        for vm in self.vms:
            if vm.id == number:
                return Reply(200, {"serialConsoleLogBlobUri": f"{self.cloud.server.url}/console/{vm.vm_id}?sig=x"})
        raise json_error(404, "NotFound")

    def _public(self, request):
        assert request.query["api-version"] == "2018-10-01"
        path = "networkInterfaces/nic/ipConfigurations/ip/publicIPAddresses/public"
        items = [
            {"id": f"{self._id}/virtualMachines/{vm.id}/{path}", "properties": {"ipAddress": vm.address}}
            for vm in self.vms
        ]
        return self._paged(request, items if self.cloud.names.stack.network.addresses != "private" else [])

    def _private(self, request):
        def card(vm):
            properties = {"ipConfigurations": [{"name": "ip", "properties": {"privateIPAddress": vm.address}}]}
            return {"id": f"{self._id}/virtualMachines/{vm.id}/networkInterfaces/nic", "properties": properties}

        return self._paged(request, list(map(card, self.vms)))

    def _permissions(self, request):
        return self._paged(
            request, [{"actions": actions, "notActions": []} for actions in ([], ["*/read"], self.actions)]
        )

    @property
    def _drawn_on(self):
        return [name for name in self.quota if self._spec.spot == (name == "lowPriorityCores")]

    @property
    def _used(self):
        return len(self.vms) * self.cloud.size.cpus

    def _usages(self):
        return [
            {
                "name": {"value": name, "localizedValue": name},
                "currentValue": self._used * (name in self._drawn_on),
                "limit": limit,
                "unit": "Count",
            }
            for name, limit in self.quota.items()
        ]

    def _skus(self):
        others = [{"resourceType": kind, "name": "Standard_Other"} for kind in ("disks", "virtualMachines")]
        return [*others, {"resourceType": "virtualMachines", "name": self.cloud.size.name, **self.sku}]
