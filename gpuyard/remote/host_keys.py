"""What known_hosts says of a host. `ssh-keygen -F` finds its lines, whether hashed or matched by a pattern."""

import codecs
import contextlib
import os
import tempfile
from pathlib import Path

from gpuyard.frozen import frozen
from gpuyard.remote.programs import ask
from gpuyard.remote.route import Route


@frozen
class HostKeys:
    trusted: dict[str, str]  # each key in base64, and its type
    revoked: set[str]
    has_authority: bool  # a certificate may vouch for the host
    are_its_own: bool  # if not, the keys are those of port 22, and to differ from them is no change


def known_keys(route: Route) -> HostKeys:
    own = _look_up(route.key_name, route.known_hosts)
    if own.trusted or route.port == 22 or route.get("HostKeyAlias"):
        return own
    plain = _look_up(route.hostname, route.known_hosts)  # as OpenSSH does
    return HostKeys(plain.trusted, own.revoked | plain.revoked, own.has_authority or plain.has_authority, False)


def _look_up(name: str, files: list[str]) -> HostKeys:
    found: dict[str, dict[str, str]] = {"": {}, "@revoked": {}, "@cert-authority": {}}
    for file in filter(os.path.isfile, files):
        for words in map(str.split, _lines_of(name, file)):
            marker = words.pop(0) if words and words[0] in found else ""
            if len(words) >= 3 and not words[0].startswith("#"):
                found[marker][words[2]] = words[1]
    return HostKeys(found[""], set(found["@revoked"]), bool(found["@cert-authority"]), True)


def _lines_of(name: str, file: str) -> list[str]:
    """`ssh-keygen` takes a byte order mark for part of the first line, so it is given a copy without."""
    with contextlib.suppress(OSError):  # OpenSSH too passes over a file that it cannot read
        if (data := Path(file).read_bytes()).startswith(codecs.BOM_UTF8):
            with tempfile.NamedTemporaryFile(buffering=0) as copy:
                copy.write(data.removeprefix(codecs.BOM_UTF8))
                return _lines_of(name, copy.name)
    return ask(["ssh-keygen", "-F", name, "-f", file]).stdout.splitlines()
