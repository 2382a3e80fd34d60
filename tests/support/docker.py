"""A real Docker engine of the tests' own, and an image made from this host's files, since no registry is reachable."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.support.project import until
from tests.support.sshd import UID

IMAGE = "gpuyard-test:1"
_TOOLS = "sh bash cat chmod chown cp dd df echo env grep head id ln ls mkdir mv rm setsid sleep stat touch true"


# The account and its ids exist only in this mount namespace. The engine gets a network with nothing but loopback.
_ROOTLESS = """
mount --bind "$HOME/passwd" /etc/passwd
mount --bind "$HOME/ids" /etc/subuid
mount --bind "$HOME/ids" /etc/subgid
exec setpriv --reuid={uid} --regid={uid} --clear-groups \\
  rootlesskit --state-dir="$HOME/kit" --copy-up=/etc --copy-up=/run --propagation=rslave unshare --net \\
  sh -ec 'ip link set lo up; rm -f /run/docker /run/containerd; exec "$@"' sh "$@"
"""


def current_docker():
    """The folder into which .ci/install/docker.sh unpacks an engine that has BuildKit and the containerd store."""
    if not (folder := os.environ.get("GPUYARD_TEST_DOCKER")):
        pytest.skip("needs GPUYARD_TEST_DOCKER, a folder with a current Docker")
    return Path(folder)


class Dockerd:
    """`env` makes a client use it. `programs` is a folder from `current_docker`. A rootless engine is `UID`'s.

    `image` has the files of `IMAGE`, for tests that need no Python in it.
    """

    def __init__(self, programs=None, rootless=False, image=None):
        path = f"{os.environ['PATH']}:/usr/sbin"
        path = f"{programs}/usr/bin:{programs}/usr/sbin:{path}" if programs else path
        dockerd = shutil.which("dockerd", path=path)
        if rootless and not shutil.which("newuidmap"):
            pytest.skip("needs newuidmap (Debian: uidmap)")
        if not dockerd or not shutil.which("docker") or os.geteuid() != 0:
            pytest.skip("needs root and a Docker engine (Debian: docker.io)")
        self.folder = Path(tempfile.mkdtemp(prefix="dockerd-"))  # short, for a socket's path must be
        self.folder.chmod(0o755)
        self.host = f"unix://{self.folder}/docker.sock"
        self.env = {"DOCKER_HOST": self.host}
        features = {"features": {"containerd-snapshotter": True}, "userland-proxy": False} if programs else {}
        (self.folder / "daemon.json").write_text(json.dumps(features))
        if programs:
            self._install_client(programs)
        options = {"data-root": "data", "exec-root": "exec", "pidfile": "pid", "config-file": "daemon.json"}
        command = [dockerd, f"--host={self.host}", *(f"--{key}={self.folder / name}" for key, name in options.items())]
        command += ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]
        command += [f"--cgroup-parent={self.folder.name}", "--shutdown-timeout=1"]
        # A pull from anywhere but loopback goes to a closed port, and so never leaves the host.
        env = (
            os.environ | dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], "http://127.0.0.1:9") | {"NO_PROXY": "127.0.0.1"}
        )
        env["PATH"] = path
        if rootless:
            (self.folder / "passwd").write_text(f"{Path('/etc/passwd').read_text()}ml:*:{UID}:{UID}::/:/bin/sh\n")
            (self.folder / "ids").write_text("ml:200000:65536\n")
            shutil.chown(self.folder, UID, UID)
            command = ["unshare", "--mount", "sh", "-ec", _ROOTLESS.format(uid=UID), "sh", *command]
            env |= {"HOME": str(self.folder), "XDG_RUNTIME_DIR": str(self.folder)}
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)
        until(lambda: self.process.poll() is not None or self.run("ps", check=False).returncode == 0)
        assert self.process.poll() is None, (self.folder / "log").read_text()
        (self.folder / "docker.sock").chmod(0o666)
        # RootlessKit has no network driver here, and an engine that can ask it for one fails on `docker version`.
        (self.folder / "kit" / "api.sock").unlink(missing_ok=True)
        path = f"ENV PATH={os.path.dirname(os.path.realpath(sys.executable))}:/usr/bin:/bin"
        self.run("import", f"--change={path}", "-", IMAGE, input=image or _image_files(), text=False)

    def _install_client(self, programs):
        (self.folder / "client").mkdir()
        plugins = {"cliPluginsExtraDirs": [f"{programs}/usr/libexec/docker/cli-plugins"]}
        (self.folder / "client" / "config.json").write_text(json.dumps(plugins))
        shutil.chown(self.folder / "client", UID, UID)
        self.env |= {"DOCKER_CONFIG": str(self.folder / "client"), "PATH": f"{programs}/usr/bin:/usr/bin:/bin"}

    def run(self, *arguments, check=True, text=True, **options):
        env = os.environ | self.env
        return subprocess.run(["docker", *arguments], env=env, capture_output=True, check=check, text=text, **options)

    def containers(self):
        return self.run("ps", "--all", "--quiet").stdout.split()

    def stop(self):
        self.process.terminate()
        self.process.wait()
        subprocess.run(["umount", str(self.folder / "exec" / "netns" / "default")], capture_output=True)
        shutil.rmtree(self.folder, ignore_errors=True)


def add_ordinary_user(project, lab, dockerd):
    """An SSH host whose user is not root. The account exists only in that sshd's own mount namespace."""
    home, passwd = project.scratch / f"host-{len(lab.servers) + 1}" / "home", project.scratch / "passwd"
    with open("/etc/passwd") as accounts:
        passwd.write_text(f"{accounts.read()}ml:*:{UID}:{UID}::{home}:/bin/sh\n")
    wrap = ["unshare", "--mount", "sh", "-c", f'mount --bind {passwd} /etc/passwd && exec "$@"', "sh"]
    server = lab.add(user="ml", wrap=wrap, env={"PATH": "/usr/local/bin:/usr/bin:/bin", **dockerd.env})
    lab.declare([server.host])
    (project.scratch / "scratch").mkdir()
    for folder in (home, lab.share, project.scratch / "scratch"):
        shutil.chown(folder, UID, UID)


def _image_files():
    """A shell, some tools and this Python, with the libraries that they, TensorFlow and PyTorch load."""
    python, stdlib = Path(os.path.realpath(sys.executable)), Path(sysconfig.get_path("stdlib"))
    files = {f"/usr/bin/{tool}": shutil.which(tool) for tool in _TOOLS.split()} | {str(python): python}
    for folder, folders, names in os.walk(stdlib):
        folders[:] = [name for name in folders if not re.match(r"site-packages|test$|config-|idlelib|ensurepip", name)]
        files |= {f"{folder}/{name}": f"{folder}/{name}" for name in names if not re.search(r"\.opt-\d\.pyc$", name)}
    binaries = [str(path) for name, path in files.items() if name.endswith(".so") or "/bin/" in name]
    libraries = re.findall(r"(/\S+) \(0x", subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout)
    system = Path(next(path for path in libraries if "/libc.so" in path)).parent
    loaded_later = "libstdc++.so.6 libgcc_s.so.1 libdl.so.2 librt.so.1 libpthread.so.0 libutil.so.1"
    libraries += [str(system / name) for name in loaded_later.split()]
    files |= {re.sub(r"^/lib", "/usr/lib", path): path for path in libraries}

    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", dereference=True) as archive:
        links = {
            "bin": "usr/bin",
            "lib": "usr/lib",
            "lib64": "usr/lib64",
            "usr/bin/python3": python,
            "usr/bin/python": python,
        }
        for name, target in links.items():
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, str(target)
            archive.addfile(link)
        scratch = tarfile.TarInfo("tmp")
        scratch.type, scratch.mode = tarfile.DIRTYPE, 0o1777
        archive.addfile(scratch)
        for name, path in files.items():
            if os.path.exists(path):
                archive.add(path, name.lstrip("/"))
    return buffer.getvalue()
