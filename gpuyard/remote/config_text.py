"""A route as an SSH config that needs no other, for programs that start `ssh` themselves."""

import os
import re

from gpuyard.remote.quoting import quoted, quoted_path, without_tokens
from gpuyard.remote.route import Route

# How the user's config signs in and checks keys. The rest of it belongs to other work.
_CARRIED = ("CertificateFile", "PKCS11Provider", "IdentityAgent", "RevokedHostKeys", "HostKeyAlias")
_SWITCHES = ("IdentitiesOnly", "GSSAPIAuthentication", "GSSAPIDelegateCredentials", "VerifyHostKeyDNS")


def config_text(route: Route, alias: str) -> str:
    """`alias` names the host. Its jump hosts get entries of their own."""
    entries, jump = [], None
    for number, hop in enumerate(route.hops, 1):
        name = alias if hop is route else f"{alias}-jump-{number}"
        entries.append(f"Host {name}\n" + "".join(f"    {key} {value}\n" for key, value in _options(hop, jump)))
        jump = name
    return "\n".join(reversed(entries))


def _options(route: Route, jump: str | None) -> list[tuple[str, str]]:
    keys = [path for path in (route.identity, *route.identities.values()) if path and os.path.exists(path)]
    options = [
        ("HostName", without_tokens(route.hostname)),
        ("Port", str(route.port)),
        ("User", _word(route.user)),
        *(("IdentityFile", quoted_path(key)) for key in dict.fromkeys(keys)),
        ("UserKnownHostsFile", " ".join(map(quoted_path, route.known_hosts)) or os.devnull),
        ("GlobalKnownHostsFile", os.devnull),  # the route lists them all
        ("StrictHostKeyChecking", "yes"),
        ("UpdateHostKeys", "no"),
        ("CheckHostIP", "no"),
        ("ServerAliveInterval", "30"),  # Azure drops a flow that is idle for four minutes
        *((name, _word(value)) for name in _CARRIED if (value := route.get(name))),
        *((name, "yes") for name in _SWITCHES if route.get(name)),
    ]
    if command := route.get("KnownHostsCommand"):
        options.append(("KnownHostsCommand", command))
    if jump:
        options.append(("ProxyJump", jump))
    elif route.proxy_command:
        options.append(("ProxyCommand", without_tokens(route.proxy_command)))
        options += [("ProxyUseFdpass", "yes")] if route.get("ProxyUseFdpass") else []
    return options


def _word(value: str) -> str:
    return quoted(value) if re.search(r"""[\s"'#]""", value) else value
