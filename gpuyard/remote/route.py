"""How to reach a host. OpenSSH reads its own config, and `ssh -G` says what came of it."""

import os
import pwd
import re
from collections.abc import Mapping
from dataclasses import field, replace
from pathlib import Path

from gpuyard.errors import Refused, Unreachable
from gpuyard.frozen import frozen
from gpuyard.remote.programs import ask
from gpuyard.spec.ssh import Host

CONNECT_S = 15.0
_MAX_JUMPS = 8
_OFF = ("no", "false", "none")


@frozen
class Route:
    name: str  # as the user wrote it
    arguments: list[str]  # what names the host to `ssh`
    options: Mapping[str, str] = field(repr=False)  # what `ssh -G` prints
    identity: str | None  # the stack's key
    identities: dict[str, str]  # the config's keys: each as `ssh` is to be given it, and its path
    agent: str | None  # the path of its socket
    known_hosts: list[str]
    jump: "Route | None"

    @property
    def hostname(self) -> str:
        return self.options["hostname"]

    @property
    def port(self) -> int:
        return int(self.options["port"])

    @property
    def user(self) -> str:
        return self.options["user"]

    @property
    def key_name(self) -> str:
        """The host's name in known_hosts."""
        return self.get("hostkeyalias") or (self.hostname if self.port == 22 else f"[{self.hostname}]:{self.port}")

    @property
    def connect_s(self) -> float:
        return float(self.get("connecttimeout") or 0) or CONNECT_S

    @property
    def hops(self) -> list["Route"]:
        """The jump hosts, nearest to the client first, and then this host."""
        return [*self.jump.hops, self] if self.jump else [self]

    @property
    def proxy_command(self) -> str | None:
        """A line for the user's shell."""
        command = self.options.get("proxycommand", "none")
        return None if command == "none" else self.with_tokens(command)

    def with_tokens(self, proxy: str) -> str:
        """`ssh -G` leaves them in a ProxyCommand and a ProxyJump."""
        typed = self.arguments[-1]
        tokens = {"%": "%", "h": self.hostname, "p": str(self.port), "r": self.user, "n": typed}
        tokens["k"] = self.get("HostKeyAlias") or typed
        return re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), proxy)

    def get(self, option: str) -> str | None:
        """None if the option is off, or unknown to this version of OpenSSH."""
        value = self.options.get(option.lower())
        return None if value in _OFF else value

    def trusting_only(self, known_hosts: str) -> "Route":
        others = {option: "no" for option in ("verifyhostkeydns", "gssapikeyexchange") if self.get(option)}
        others |= {"knownhostscommand": "none"} if self.get("knownhostscommand") else {}
        arguments = [*(f"-o{option}={value}" for option, value in others.items()), *self.arguments]
        return replace(self, arguments=arguments, options={**self.options, **others}, known_hosts=[known_hosts])

    def pinned(self, name: str, known_hosts: str, key_name: str) -> "Route":
        """For a machine that is known by its key alone. An open connection to its address may be to another."""
        options = {**self.options, "hostkeyalias": key_name, "controlpath": "none"}
        return replace(self, name=name, options=options).trusting_only(known_hosts)


def find_route(
    name: str, identity: str | None = None, known_hosts: str | None = None, jump: str | None = None
) -> Route:
    """`identity` and `known_hosts` are the stack's, and hold for jump hosts too. `jump` overrides the config's."""

    def find(name: str, host: Host, jumps: list[str], depth: int) -> Route:
        if depth > _MAX_JUMPS:
            raise Refused(f"The jump hosts of {name} in your SSH config form a circle.")
        route = _resolve(name, host, identity)
        if jumps:
            route = replace(route, options={**route.options, "proxycommand": "none", "proxyusefdpass": "no"})
        elif configured := route.get("proxyjump"):
            jumps = route.with_tokens(configured).split(",")
        if jumps:
            route = replace(route, jump=find(jumps[-1], _jump_host(jumps[-1]), jumps[:-1], depth + 1))
        return route.trusting_only(known_hosts) if known_hosts else route

    return find(name, Host.parse(name), [jump] if jump else [], 0)


def _jump_host(text: str) -> Host:
    """Gateways put much into a user's name, as in `me+lab` or `me:gpu1`."""
    user, _, host = text.removeprefix("ssh://").rpartition("@")
    try:
        return replace(Host.parse(host), user=user or None)
    except ValueError as error:
        raise Refused(f"Your SSH config has a bad ProxyJump: {error}") from error


def _resolve(name: str, host: Host, identity: str | None) -> Route:
    home = _Home.find()
    arguments = home.config_arguments()
    arguments += ["-l", host.user] if host.user else []
    arguments += ["-p", str(host.port)] if host.port else []
    arguments += ["--", host.name]
    settings = _settings(name, arguments)
    options = dict(settings)

    def expand(path: str) -> str:
        """`ssh -G` leaves the tokens of some paths in. It fills in a ControlPath's, which are the same."""
        if "%" in path or "${" in path:
            path = dict(_settings(name, ["-S", path, *arguments]))["controlpath"]
        return home.expand(path)

    keys = [home.moved(value) for option, value in settings if option == "identityfile" and value.lower() != "none"]
    agent = options.get("identityagent", "SSH_AUTH_SOCK")
    if variable := re.fullmatch(r"(SSH_AUTH_SOCK)|\$(\w+)", agent):
        agent = os.environ.get(variable[1] or variable[2], "none")
    # `ssh -G` puts spaces between paths, and does not quote one that has a space in it.
    lists = [options.get(option, "none") for option in ("userknownhostsfile", "globalknownhostsfile")]
    files = [path for paths in lists if paths != "none" for path in re.split(" (?=[/~])", paths)]
    return Route(
        name,
        arguments,
        options,
        identity,
        identities={key: expand(key) for key in keys},
        agent=None if agent == "none" else home.expand(agent),
        known_hosts=[home.expand(home.moved(path)) for path in files],
        jump=None,
    )


def _settings(name: str, arguments: list[str]) -> list[tuple[str, str]]:
    answer = ask(["ssh", "-G", "-T", *arguments])
    if answer.returncode:
        evidence = answer.stderr.splitlines()[-5:]
        if "Could not resolve host" in answer.stderr:  # with CanonicalizeHostname
            raise Unreachable(f"Cannot reach {name}: its name does not resolve.", evidence=evidence)
        raise Refused(f"OpenSSH cannot read your SSH config for {name}.", evidence=evidence)
    lines = [line.partition(" ") for line in answer.stdout.splitlines()]
    return [(option.lower(), value) for option, _, value in lines]


@frozen
class _Home:
    """OpenSSH takes `~` from the account, and ignores $HOME. Where that has a `.ssh` of its own, gpuyard uses it."""

    account: Path
    used: Path

    @classmethod
    def find(cls) -> "_Home":
        try:
            account = Path(pwd.getpwuid(os.getuid()).pw_dir)
        except KeyError:
            raise Refused(
                f"OpenSSH does not run for user id {os.getuid()}, which has no account here.",
                next_step="Add it to /etc/passwd.",
            ) from None
        has_own = os.path.isdir(Path.home() / ".ssh") and Path.home().resolve() != account.resolve()
        return cls(account, Path.home() if has_own else account)

    def config_arguments(self) -> list[str]:
        config = self.used / ".ssh" / "config"
        return ["-F", str(config)] if self.used != self.account and config.is_file() else []

    def expand(self, path: str) -> str:
        return str(self.used / path[2:]) if path.startswith("~/") else os.path.expanduser(path)

    def moved(self, path: str) -> str:
        if self.used == self.account:
            return path
        for old, new in (("~", self.used), (self.account / ".ssh", self.used / ".ssh")):
            if path.startswith(f"{old}/"):
                return f"{new}{path.removeprefix(str(old))}"
        return path
