"""Sign in with Paramiko, offering the keys that OpenSSH would, in its order."""

import base64
import contextlib
import hashlib
import os
import socket
from collections.abc import Iterator
from fnmatch import fnmatch

import paramiko
from paramiko.agent import AgentSSH
from paramiko.pkey import PublicBlob

from gpuyard.errors import HostError
from gpuyard.frozen import frozen
from gpuyard.remote.failures import Need, NeedsOpenSsh, SignInRefused
from gpuyard.remote.programs import ask
from gpuyard.remote.route import Route

SIGN_IN_S = 60.0  # an agent or a ProxyCommand may first ask its owner

_CLASSES: dict[str, type[paramiko.PKey]] = {
    "ed25519": paramiko.Ed25519Key,
    "ecdsa": paramiko.ECDSAKey,
    "rsa": paramiko.RSAKey,
}


@frozen
class _KeyFile:
    path: str
    kind: str = ""  # such as `ssh-rsa` or `ed25519-sk`
    fingerprint: str = ""


class _Agent(AgentSSH):
    """Paramiko's own takes its socket from the environment only."""

    def __init__(self, sock: socket.socket, path: str | None) -> None:
        super().__init__()
        sock.settimeout(SIGN_IN_S)
        if path:
            with contextlib.suppress(OSError, paramiko.SSHException):  # OpenSSH too goes on without it
                sock.connect(path)
                self._connect(sock)  # type: ignore[attr-defined]


class SignIn:
    """Paramiko's `auth_strategy`. Unlike its default, it never prompts."""

    def __init__(self, route: Route) -> None:
        self.has_offered_a_key = False  # and had an answer
        self._route = route
        self._notes: list[str] = []
        self._needs: set[Need] = set()

    def authenticate(self, transport: paramiko.Transport) -> None:
        route, further = self._route, list[str]()
        with socket.socket(socket.AF_UNIX) as agent:
            for name, key in self._keys(_Agent(agent, route.agent)):
                try:
                    further = transport.auth_publickey(route.user, key)
                except paramiko.AuthenticationException:
                    self._notes.append(f"tried {name}")
                    if not transport.is_active():
                        raise
                    self.has_offered_a_key = True
                    continue
                if transport.is_authenticated():
                    return
                self.has_offered_a_key = True
                self._notes.append(f"it took {name}, and then asked for {' or '.join(further)}")
                if "publickey" not in further:
                    break
        if further:
            raise self.refusal(further, Need.SECOND_FACTOR)
        try:
            # Last, so that it costs nothing where a key works. Its refusal lists what else the host takes.
            further = transport.auth_none(route.user)
        except paramiko.BadAuthenticationType as error:
            further = error.allowed_types
        if not transport.is_authenticated():
            raise self.refusal(further)

    def refusal(self, methods: list[str] | None, typed: Need = Need.PASSWORD, said: str = "") -> HostError:
        """`methods` are those that the host still takes; None if it hung up before it named them."""
        route, needs = self._route, set(self._needs)
        if route.get("GSSAPIAuthentication") and (methods is None or "gssapi-with-mic" in methods):
            needs.add(Need.KERBEROS)
        if wants_more := bool({"keyboard-interactive", "password"}.intersection(methods or ())):
            needs.add(typed)
        evidence = [*(self._notes or ["you have no key to offer"]), *filter(None, [said])]
        refusal = SignInRefused(route, evidence, wants_more)
        first = next((need for need in Need if need in needs), None)
        return NeedsOpenSsh(route, first, refusal=refusal) if first else refusal

    def _keys(self, agent: _Agent) -> Iterator[tuple[str, paramiko.PKey]]:
        for name, key in self._candidates(agent):
            kind = key.get_name()
            if "-cert-" in kind:
                self._pass_over(name, Need.USER_CERTIFICATE)
            elif kind.startswith("sk-"):
                self._pass_over(name, Need.HARDWARE_KEY)
            elif _is_allowed(self._route, key):
                yield name, key
            else:
                self._notes.append(f"left out {name}: your SSH config does not allow such a key")

    def _candidates(self, agent: _Agent) -> Iterator[tuple[str, paramiko.PKey]]:
        """The stack's key; the agent's keys that the config names; the agent's others; the config's others."""
        route = self._route
        methods = (route.get("PreferredAuthentications") or "publickey").split(",")
        if not route.get("PubkeyAuthentication") or "publickey" not in methods:
            self._notes.append("your SSH config turns keys off")
            return
        held = {_fingerprint(key.blob): key for key in agent.get_keys()}

        def from_agent(fingerprint: str) -> tuple[str, paramiko.PKey]:
            key = held.pop(fingerprint)
            return f"{key.comment or fingerprint} from your agent", key

        if route.identity:
            file = _examine(route.identity)
            yield from [from_agent(file.fingerprint)] if file.fingerprint in held else self._load(file)
        paths = [path for path in dict.fromkeys(route.identities.values()) if path != route.identity]
        files = [_examine(path) for path in paths if os.path.isfile(path) or os.path.isfile(f"{path}.pub")]
        named, in_agent = {file.fingerprint for file in files}, set(held)
        yield from [from_agent(fingerprint) for fingerprint in list(held) if fingerprint in named]
        if not route.get("IdentitiesOnly"):
            yield from [from_agent(fingerprint) for fingerprint in list(held)]
        elif any("-cert-" in key.name for key in held.values()):
            self._needs.add(Need.USER_CERTIFICATE)
        for file in files:
            if file.fingerprint in in_agent or file.path.endswith(".pub") or not os.path.isfile(file.path):
                continue
            status = os.stat(file.path)
            if status.st_uid == os.getuid() and status.st_mode & 0o077:
                self._notes.append(f"left out {file.path}, as OpenSSH does while others may read it: `chmod 600` it")
            else:
                yield from self._load(file)

    def _load(self, file: _KeyFile) -> Iterator[tuple[str, paramiko.PKey]]:
        words = file.kind.split("-")
        if "sk" in words:
            self._pass_over(file.path, Need.HARDWARE_KEY)
            return
        # `PKey.from_path` checks an RSA key twice, which takes tenths of a second. The kind is unknown where
        # `ssh-keygen` cannot read the file, as when a CI secret has lost its last line end.
        for kind in sorted(_CLASSES, key=lambda name: name not in words):
            try:
                key = _CLASSES[kind].from_private_key_file(file.path)
            except paramiko.PasswordRequiredException:
                self._pass_over(file.path, Need.PASSPHRASE)
                return
            except (paramiko.SSHException, OSError, ValueError, IndexError):
                continue
            yield file.path, key
            return
        self._pass_over(file.path, Need.KEY)

    def _pass_over(self, name: str, need: Need) -> None:
        self._needs.add(need)
        self._notes.append(f"left out {name}: {need.value}")


def is_too_short(route: Route, key: paramiko.PKey) -> bool:
    return key.get_name() == "ssh-rsa" and key.get_bits() < int(route.get("RequiredRSASize") or 0)


def algorithms_of(kind: str) -> list[str]:
    """The signatures that a key of this type makes."""
    return ["rsa-sha2-512", "rsa-sha2-256", kind] if kind == "ssh-rsa" else [kind]


def _is_allowed(route: Route, key: paramiko.PKey) -> bool:
    accepted = route.get("PubkeyAcceptedAlgorithms") or route.get("PubkeyAcceptedKeyTypes") or ""  # before 8.5
    is_accepted = any(fnmatch(name, one) for name in algorithms_of(key.get_name()) for one in accepted.split(","))
    return is_accepted and not is_too_short(route, key)


def _examine(path: str) -> _KeyFile:
    """Its public half, which needs no passphrase."""
    with contextlib.suppress(OSError, ValueError):
        public = PublicBlob.from_file(path if path.endswith(".pub") else f"{path}.pub")
        return _KeyFile(path, public.key_type, _fingerprint(public.key_blob))
    words = ask(["ssh-keygen", "-l", "-f", path]).stdout.split()  # BITS FINGERPRINT COMMENT (TYPE)
    return _KeyFile(path, words[-1].strip("()").lower(), words[1]) if len(words) > 2 else _KeyFile(path)


def _fingerprint(blob: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")
