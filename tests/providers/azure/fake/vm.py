"""One instance. A real one runs the loader and an sshd; any other exists only in Azure's lists."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

from gpuyard.agent import loader
from gpuyard.infra.boot import Endpoints, node_settings
from gpuyard.pools.node_records import Boot
from gpuyard.share.disk import DiskShare
from gpuyard.share.layout import PoolPaths
from gpuyard.share.records import seal
from gpuyard.spec.azure import node_name, node_paths
from tests.support.gpus import FakeGpus
from tests.support.project import end_processes_under, processes_under, until
from tests.support.sshd import Sshd

CLIENT_ID = "c1c1c1c1-0000-0000-0000-000000000001"
BOOT_S = 180  # what a boot record says that it took
_DOCKER_WITHOUT_GPUS = """#!/bin/sh
for word; do shift; case $word in --gpus=*) ;; *) set -- "$@" "$word" ;; esac; done
exec {docker} "$@"
"""


def _descendants(pid):
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()
    return [one for child in map(int, children) for one in (child, *_descendants(child))]


class Vm:
    def __init__(self, cloud, pool, number):
        self.cloud, self.pool, self.id, self.vm_id = cloud, pool, str(number), str(uuid.uuid4())
        self.name, self.host = f"{cloud.names.scale_set(self.pool)}_{number}", f"{self.pool}-{number:06X}"
        self.node, self.address = node_name(self.host, self.vm_id), f"127.0.1.{number + 1}"
        self.folder = cloud.folder / self.node
        self.created = time.time()
        self.provisioning, self.power, self.complaint = "Creating", None, None
        self.console, self.events = "", []
        self.sshd = self.loader = self.gpus = None

    @property
    def is_busy(self):
        return any(" supervise " in command for command in processes_under(self.folder).values())

    def boot(self):
        cloud = self.cloud
        self.folder.mkdir()
        if cloud.with_ssh:
            self.start_sshd()
            self.console += f"[ 9.1] x\r\n-----BEGIN SSH HOST KEY KEYS-----\r\n{self.sshd.host_key}\r\n"
            self.console += "-----END SSH HOST KEY KEYS-----\r\n"
        if cloud.boot_failure:
            self.record(Boot("failed", *cloud.boot_failure, BOOT_S), on_share=cloud.boot_failure[0] != "mounts")
        elif cloud.with_agents:
            self.record(Boot("ready", "agent", "Ready.", BOOT_S))
            self._start_loader()
        self.provisioning, self.power = "Succeeded", "running"

    def record(self, boot, on_share=True):
        log = f"== {boot.step}\nthe log of {self.node}\n"
        self.console += "".join(f"gpuyard-boot-log: {line}\r\n" for line in log.splitlines())
        self.console += f"gpuyard-boot: {seal(boot).decode().strip()}\r\n"
        if on_share:
            paths = PoolPaths(self.pool)
            DiskShare(self.cloud.share).write(
                {paths.boot_log(self.node): log.encode(), paths.boot(self.node): seal(boot)}
            )

    def start_sshd(self):
        """In a mount namespace that has the stack's user, and the share and the node's home where they are on Azure."""
        for path, target in {node_paths.SHARE: self.cloud.share, node_paths.HOME: self.folder / "home"}.items():
            link = self.folder / path.lstrip("/")
            link.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                link.symlink_to(target)
        user = self.cloud.names.stack.ssh.user
        (self.folder / "passwd").write_text(f"{Path('/etc/passwd').read_text()}{user}:x:0:0::{self.folder}:/bin/sh\n")
        binds = {self.folder / "srv": "/srv", self.folder / "passwd": "/etc/passwd"}
        mounts = [shlex.join(["mount", "-n", "--bind", str(source), target]) for source, target in binds.items()]
        wrap = ["unshare", "--mount", "--propagation", "private", "sh", "-c", " && ".join([*mounts, 'exec "$@"']), "-"]
        self.sshd = Sshd(self.folder / "ssh", self.cloud.identity, self.address, self.cloud.ssh_port, wrap=wrap)

    def write_config(self):
        cloud, home = self.cloud, self.folder / "home"
        home.mkdir()
        endpoints = Endpoints(f"{cloud.metadata.url}/{self.vm_id}", "127.0.0.1", cloud.names.stack.endpoints.management)
        told = node_settings(cloud.names, self.pool, CLIENT_ID, endpoints)
        told |= {"instance_id": self.id, "instance_name": self.name, "vm_id": self.vm_id, "computer_name": self.host}
        told["stages"] = [{"name": "allocation", "began_at": self.created - 40, "ended_at": self.created}]
        mounts = {name: str(cloud.files.root / name) for name in told["mounts"]}
        own = {"share": str(cloud.share), "home": str(home), "mounts": mounts, "address": self.address}
        config = self.folder / "node.json"
        config.write_text(json.dumps({"format": 1, "pool": self.pool, "node": self.node, "azure": told, **own}))
        return config

    def _start_loader(self):
        cloud, home, config = self.cloud, self.folder / "home", self.write_config()
        self.gpus = FakeGpus(self.folder / "gpus", cloud.size.gpus)
        self.gpus.set(**cloud.gpu_fault)
        if cloud.docker:
            (self.gpus.folder / "docker").write_text(_DOCKER_WITHOUT_GPUS.format(docker=shutil.which("docker")))
            (self.gpus.folder / "docker").chmod(0o755)
        env = {
            "PATH": f"{self.gpus.folder}:{os.path.dirname(sys.executable)}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.folder),
            "SSL_CERT_FILE": str(cloud.certificate),
            **({"DOCKER_HOST": cloud.docker.host} if cloud.docker else {}),
        }
        with (home / "agent.log").open("ab") as log:
            command = [sys.executable, "-I", "-S", loader.__file__, str(config)]
            self.loader = subprocess.Popen(command, env=env, cwd="/", stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def halt(self):
        if self.sshd and self.sshd.process.poll() is None:
            sessions = _descendants(self.sshd.process.pid)
            self.sshd.stop()
            for pid in sessions:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        if self.loader:
            self.loader.kill()
            self.loader.wait()
            until(lambda: end_processes_under(self.folder) or not processes_under(self.folder))

    def answer(self, request, path):
        """The metadata service, as this VM sees it."""
        if path == "scheduledevents":
            return {"DocumentIncarnation": 1, "Events": [event for vm in self.cloud.vms for event in vm.events]}
        assert (path, request.query["client_id"]) == ("identity/oauth2/token", CLIENT_ID)
        return {"access_token": self.cloud.node_token(request.query["resource"], self)}

    def body(self, set_id, with_view):
        state = "/".join(filter(None, [self.provisioning.lower(), self.complaint and self.complaint["code"]]))
        statuses = [{"code": f"ProvisioningState/{state}", "message": self.complaint and self.complaint["message"]}]
        statuses += [{"code": f"PowerState/{self.power}"}] if self.power else []
        properties = {
            "vmId": self.vm_id,
            "provisioningState": self.provisioning,
            "osProfile": {"computerName": self.host},
            "timeCreated": time.strftime("%Y-%m-%dT%H:%M:%S.0000000+00:00", time.gmtime(self.created)),
            **({"instanceView": {"statuses": statuses}} if with_view else {}),
        }
        path = f"{set_id}/virtualMachines/{self.id}"
        return {"id": path, "name": self.name, "instanceId": self.id, "location": "x", "properties": properties}
