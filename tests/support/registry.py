"""A real registry on loopback that asks for a password, and an image small enough to push many times."""

import io
import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support.project import until
from tests.support.sshd import free_port, listens

USER, PASSWORD = "reader", "marker-5f1c $x:'y\""


def small_image(text, more_tools=()):
    """A shell, `cat`, `env` and any more tools, and `text` as /version."""
    tools = [shutil.which(tool) for tool in ("sh", "cat", "env", *more_tools)]
    libraries = re.findall(r"(/\S+) \(0x", subprocess.run(["ldd", *tools], capture_output=True, text=True).stdout)
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", dereference=True) as archive:
        for name, path in {
            **{f"bin/{Path(tool).name}": tool for tool in tools},
            **{p[1:]: p for p in libraries},
        }.items():
            archive.add(path, name)
        version = tarfile.TarInfo("version")
        version.size = len(text)
        archive.addfile(version, io.BytesIO(text.encode()))
    return buffer.getvalue()


class Registry:
    def __init__(self, folder, dockerd):
        if not shutil.which("docker-registry") or not shutil.which("htpasswd"):
            pytest.skip("needs a registry (Debian: docker-registry and apache2-utils)")
        self.folder, self._dockerd, port = Path(folder), dockerd, free_port()
        self.server = f"127.0.0.1:{port}"
        self.folder.mkdir()
        subprocess.run(["htpasswd", "-Bci", self.folder / "users", USER], input=PASSWORD.encode(), check=True)
        config = {
            "version": 0.1,
            "storage": {"filesystem": {"rootdirectory": str(self.folder / "data")}},
            "http": {"addr": self.server},
            "auth": {"htpasswd": {"realm": "test", "path": str(self.folder / "users")}},
        }
        (self.folder / "registry.yml").write_text(json.dumps(config))
        with (self.folder / "log").open("wb") as log:
            command = ["docker-registry", "serve", self.folder / "registry.yml"]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        until(lambda: listens("127.0.0.1", port))
        self._docker("login", f"--username={USER}", "--password-stdin", self.server, input=PASSWORD)

    def push(self, name, text):
        """Returns the image's id. The engine is left with what it had under that name, if anything."""
        image = f"{self.server}/{name}"
        had = self._docker("images", "--quiet", image).stdout.strip()
        if had:
            self._docker("tag", had, "held-meanwhile")
        pushed = self._docker("import", "-", image, input=small_image(text), text=False).stdout.decode().strip()
        self._docker("push", image)
        self._docker("rmi", image)
        if had:
            self._docker("tag", had, image)
            self._docker("rmi", "held-meanwhile")
        return pushed

    def push_image(self, local, name):
        """One that the engine has. Returns its name in the registry."""
        self._docker("tag", local, f"{self.server}/{name}")
        self._docker("push", f"{self.server}/{name}")
        self._docker("rmi", f"{self.server}/{name}")
        return f"{self.server}/{name}"

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _docker(self, *arguments, **options):
        return self._dockerd.run(f"--config={self.folder}", *arguments, **options)
