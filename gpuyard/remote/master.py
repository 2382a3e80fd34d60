"""OpenSSH's shared connection, a ControlMaster: hold one that is open, or sign in and so make one."""

import atexit
import contextlib
import functools
import os
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from gpuyard.errors import HostError
from gpuyard.remote import failures, programs
from gpuyard.remote.quoting import for_any_shell, quoted, quoted_path, without_tokens
from gpuyard.remote.route import CONNECT_S, Route

_LINGER_S = 10  # how long a master of gpuyard's outlives its last user, if gpuyard is killed
_TYPING_S = 300.0

# The command line wins over the config.
_ALWAYS = {
    "StrictHostKeyChecking": "yes",
    "NoHostAuthenticationForLocalhost": "no",
    "GlobalKnownHostsFile": os.devnull,  # the route lists them all
    "UpdateHostKeys": "no",
    "CheckHostIP": "no",  # it writes to known_hosts
    "ClearAllForwardings": "yes",
    "PermitLocalCommand": "no",
    "RemoteCommand": "none",
    "LogLevel": "INFO",
    "ServerAliveInterval": "5",  # so it ends on a dead link at about the time that a call gives up
    "ServerAliveCountMax": "3",
}


class Master:
    """A connection to the control socket. While it is held, ControlPersist does not run out."""

    def __init__(self, path: str, sock: socket.socket) -> None:
        self.path = path
        self.identity = path, os.stat(path).st_ctime_ns  # the next master there has another
        self._socket = sock

    @classmethod
    def hold(cls, path: str | None) -> "Master | None":
        """None if no master answers there. A live one speaks first."""
        if not path:
            return None
        sock = socket.socket(socket.AF_UNIX)
        sock.settimeout(CONNECT_S)
        with contextlib.suppress(OSError):
            sock.connect(path)
            if sock.recv(1024):
                return cls(path, sock)
        sock.close()
        return None

    @staticmethod
    def answers(path: str | None) -> bool:
        if master := Master.hold(path):
            master.release()
        return master is not None

    @property
    def is_up(self) -> bool:
        return programs.is_open(self._socket)

    def release(self) -> None:
        self._socket.close()


def through(path: str, name: str, *arguments: str) -> list[str]:
    """`ssh` that uses this master, and fails where it would sign in by itself. The config has had its say."""
    return ["ssh", "-F", os.devnull, "-S", without_tokens(path), "-oProxyCommand=false", *arguments, "--", name]


def sign_in(route: Route, announce: Callable[[str], None] | None = None) -> Master:
    """With `announce`, which is told whose prompts follow, `ssh` has the terminal."""
    folder = socket_folder()
    path, persist = str(folder / "master"), str(_LINGER_S)
    shared = route.get("ControlPath")
    # What was typed lasts for as long as the config says, as it would after plain `ssh`.
    is_kept = route.get("ControlMaster") in ("auto", "true") and route.get("ControlPersist")
    if announce and shared and is_kept and not Master.answers(shared):
        path, persist = shared, route.options["controlpersist"]
    else:
        atexit.register(_end, path)
    own = ["-f", "-N", "-S", without_tokens(path), "-oControlMaster=auto", f"-oControlPersist={persist}"]
    if announce:
        # OpenSSH sends the errors of a master's ProxyCommand nowhere, and so those of the jump hosts.
        command = _command(route, own, [*(Path("/dev/tty") for _ in route.hops[1:]), None], is_batch=False)
        with programs.PROMPTING:
            announce(f"`ssh` needs your help to sign in to {route.name}.")
            status = _run(command, _TYPING_S, may_prompt=True)
        if master := Master.hold(path):
            return master
        raise failures.SignInRefused(route, ["`ssh` has said why, above" if status else "nothing was typed in time"])
    logs = [folder / f"{number}.log" for number, _ in enumerate(route.hops)]
    timeout_s = sum(hop.connect_s + CONNECT_S for hop in route.hops)
    _run(_command(route, own, logs, is_batch=True), timeout_s, may_prompt=False)
    if master := Master.hold(path):
        return master
    raise _explain(route, [log.read_text(errors="replace") if log.exists() else "" for log in logs])


def socket_folder() -> Path:
    """A new one, which only this user can enter."""
    return Path(tempfile.mkdtemp(prefix="", dir=_sockets()))


@functools.cache
def _sockets() -> str:
    folder = tempfile.mkdtemp(prefix="gpuyard-ssh-", dir="/tmp")  # $TMPDIR may be too long for a socket's path
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _end(path: str) -> None:
    if os.path.exists(path):
        programs.ask(through(path, "host", "-O", "exit"))


def _run(command: list[str], timeout_s: float, may_prompt: bool) -> int | None:
    errors = None if may_prompt else subprocess.DEVNULL
    process = programs.start(command, may_prompt, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors)
    stop = functools.partial(programs.stop, process)
    atexit.register(stop)  # this may be a daemon thread
    try:
        return programs.wait(process, timeout_s)
    finally:
        stop()
        atexit.unregister(stop)


def _command(route: Route, own: list[str], logs: Sequence[Path | None], is_batch: bool) -> list[str]:
    options = [*_ALWAYS.items(), ("UserKnownHostsFile", " ".join(map(quoted_path, route.known_hosts)) or os.devnull)]
    # To name one key drops the default ones, and to name one twice does no harm.
    options += [("IdentityFile", quoted_path(route.identity))] if route.identity else []
    options += [("IdentityFile", quoted(key)) for key, path in route.identities.items() if os.path.exists(path)]
    options += [("HostKeyAlias", route.key_name)] if route.get("HostKeyAlias") else []
    options += [("BatchMode", "yes"), ("ConnectTimeout", f"{route.connect_s:.0f}")] if is_batch else []
    if route.jump:  # OpenSSH would pass none of these options on to a jump host
        hop = ["-oControlMaster=no", "-S", without_tokens(route.jump.get("ControlPath") or "none")]
        hop += ["-W", f"[{route.hostname}]:{route.port}"]
        script = shlex.join(["exec", *_command(route.jump, hop, logs[:-1], is_batch)])
        options += [("ProxyCommand", without_tokens(for_any_shell(script))), ("ProxyUseFdpass", "no")]
    log = ["-E", str(logs[-1])] if logs[-1] else []
    return ["ssh", *log, *own, *(f"-o{name}={value}" for name, value in options), *route.arguments]


def _explain(route: Route, logs: list[str]) -> HostError:
    """OpenSSH has one exit status for every failure, so its words must tell them apart."""
    for hop, log in zip(route.hops, logs, strict=True):
        lines = [line for line in log.splitlines() if line.strip()]
        shown = [f"it shows {fingerprint}" for fingerprint in re.findall(r"SHA256:[\w+/]+", log)[:1]]
        if "REVOKED HOST KEY" in log or "revoked by file" in log:
            return failures.revoked_host_key(hop, shown)
        if "HOST IDENTIFICATION HAS CHANGED" in log:
            return failures.changed_host_key(hop, shown)
        if "Host key verification failed" in log:
            return failures.unknown_host_key(hop, lines[-3:-1])
        if "Permission denied (" in log or "Too many authentication failures" in log:
            return failures.SignInRefused(hop, lines[-3:], "keyboard-interactive" in log or "password" in log)
        if "Unable to negotiate" in log or "Bad server host key" in log:
            return HostError(f"{hop.name} and your SSH config cannot agree on a way to connect.", evidence=lines[-1:])
        if lines and "open failed" not in log:  # which is a jump host's word on the next hop
            return failures.unreachable(hop, lines[-1].rpartition(": ")[2], lines[-3:-1])
    return failures.unreachable(route, "it did not answer")
