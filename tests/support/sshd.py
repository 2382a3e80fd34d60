"""A real sshd on loopback, and a relay that can be made to stop forwarding."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.project import until

UID = 4321  # of the hosts whose user is not root
QUICK = "curve25519-sha256,curve25519-sha256@libssh.org"  # the default key exchange is several times slower


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(address, port):
    with contextlib.suppress(OSError), socket.create_connection((address, port), timeout=1):
        return True
    return False


def make_key(path):
    if not path.exists():
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", str(path)], check=True)
    return path.with_suffix(".pub").read_text().strip()


def find_sshd():
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not sshd:
        pytest.skip("needs sshd (Debian: openssh-server)")
    return sshd


class Sshd:
    """Admits the holder of `identity`. `wrap` goes before the command, and `env` is set in each session.

    `settings` go into its sshd_config.
    """

    def __init__(self, folder, identity, address="127.0.0.1", port=None, env=None, wrap=(), user=None, **settings):
        self.sshd, self.folder, self.wrap = find_sshd(), Path(folder), list(wrap)
        self.address, self.port, self.user = address, port or free_port(), user or getpass.getuser()
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "home").mkdir(exist_ok=True)
        self.host_key = make_key(self.folder / "host_key")
        (self.folder / "authorized_keys").write_text(make_key(identity))
        path = f"{os.path.dirname(sys.executable)}:/usr/local/bin:/usr/bin:/bin"
        env = {"HOME": self.folder / "home", "PATH": path, **(env or {})}
        settings = {
            "ListenAddress": f"{address}:{self.port}",
            "AuthorizedKeysFile": self.folder / "authorized_keys",
            "PidFile": "none",
            "StrictModes": "no",
            "UsePAM": "no",
            "PasswordAuthentication": "no",
            "KbdInteractiveAuthentication": "no",
            "MaxStartups": 100,
            "SetEnv": " ".join(f'"{name}={value}"' for name, value in env.items()),
            **settings,
        }
        (self.folder / "sshd_config").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
        self.start()

    def start(self):
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        command = [self.sshd, "-D", "-e", "-f", str(self.folder / "sshd_config"), "-h", str(self.folder / "host_key")]
        with (self.folder / "sshd.log").open("ab") as log:
            self.process = subprocess.Popen([*self.wrap, *command], stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        until(lambda: self.process.poll() is not None or listens(self.address, self.port))
        assert self.process.poll() is None, (self.folder / "sshd.log").read_text()

    def stop(self):
        self.process.kill()
        self.process.wait()

    @property
    def host(self):
        return f"{self.user}@{self.address}:{self.port}"

    @property
    def node(self):
        return f"{self.address}-{self.port}"

    def known_hosts_line(self, port=None):
        return f"[{self.address}]:{port or self.port} {self.host_key}\n"


class Relay:
    """Forwards TCP. After `cut` the open connections stay open and carry nothing, as on a dead link."""

    def __init__(self, address, port):
        self._target = (address, port)
        self._server = socket.create_server((address, 0))
        self.port = self._server.getsockname()[1]
        self.forwarded = self.connections = self._generation = 0
        self.refusing = False
        self.drop_after = None  # bytes; then that connection is closed, once
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._generation += 1

    def close(self):
        for sock in [self._server, *self._sockets]:
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
            sock.close()

    def _accept(self):
        while self._server.fileno() >= 0:
            with contextlib.suppress(OSError):
                near = self._server.accept()[0]
                if self.refusing:
                    near.close()
                    continue
                far = socket.create_connection(self._target)
                self.connections += 1
                self._sockets += [near, far]
                for source, sink in ((near, far), (far, near)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(source, sink, self._generation), daemon=True).start()

    def _pump(self, source, sink, generation):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and generation == self._generation:
                self.forwarded += len(data)
                if self.drop_after is not None and self.forwarded > self.drop_after:
                    self.drop_after = None
                    break
                sink.sendall(data)
        for sock in (source, sink) if generation == self._generation else ():
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
        if generation == self._generation:
            source.close()


class Lab:
    """SSH hosts for a project. `declare` makes them its default stack, `lab`."""

    def __init__(self, project, bundles=None):
        """With `bundles`, a folder that outlasts the lab, its hosts are known ones: they have the bundle, compiled."""
        self.project = project
        self._bundles = bundles
        self.share = project.scratch / "share"
        self.share.mkdir()
        (project.home / ".ssh").mkdir(mode=0o700)
        self.identity = project.home / ".ssh" / "id_ed25519"
        self.known_hosts = project.home / ".ssh" / "known_hosts"
        self.known_hosts.touch()
        self.servers, self.relays = [], []

    def add(self, **options):
        number = len(self.servers) + 1
        folder = self.project.scratch / f"host-{number}"
        if self._bundles:
            options = {"KexAlgorithms": QUICK, **options}
        if self._bundles and "user" not in options:
            (folder / "home" / ".cache").mkdir(parents=True)
            (folder / "home" / ".cache" / "gpuyard").symlink_to(self._bundles)
        server = Sshd(folder, self.identity, f"127.0.0.{number}", **options)
        self.servers.append(server)
        self._trust(server.known_hosts_line())
        return server

    def relay(self, server):
        """Returns the relay, and the host as it is reached through that."""
        self.relays.append(relay := Relay(server.address, server.port))
        self._trust(server.known_hosts_line(relay.port))
        return relay, f"{server.user}@{server.address}:{relay.port}"

    def declare(self, hosts=None, ssh=None, **pool):
        hosts = hosts or [server.host for server in self.servers]
        pool = {"hosts": hosts, "share": str(self.share), "scratch": str(self.project.scratch / "scratch"), **pool}
        self.project.stack("lab", provider="ssh", pools={"lab": pool}, **({"ssh": ssh} if ssh else {}))
        self.project.env["GPUYARD_STACK"] = "lab"
        self.project.share = self.share

    def close(self):
        for relay in self.relays:
            relay.close()
        for server in self.servers:
            server.stop()

    def _trust(self, line):
        with self.known_hosts.open("a") as file:
            file.write(line)
