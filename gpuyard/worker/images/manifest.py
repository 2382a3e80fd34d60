"""Ask a registry which image a tag names now. Apptainer can tell that only by pulling it."""

import base64
import http.client
import json
import re
import urllib.error
import urllib.parse
import urllib.request

from gpuyard.frozen import frozen

_DEADLINE_S = 15.0
_DOCKER_HUB = "docker.io"
_KINDS = ["oci.image.index.v1", "oci.image.manifest.v1"]
_KINDS += ["docker.distribution.manifest.list.v2", "docker.distribution.manifest.v2"]


@frozen
class Reference:
    server: str
    path: str
    tag: str
    digest: str

    @classmethod
    def parse(cls, image: str) -> "Reference":
        """By Docker's rules."""
        name, _, digest = image.removeprefix("docker://").partition("@")
        server, slash, path = name.partition("/")
        if not (slash and (re.search(r"[.:]", server) or server == "localhost")):
            server, path = _DOCKER_HUB, name
        path, _, tag = path.partition(":")
        if server == _DOCKER_HUB and "/" not in path:
            path = f"library/{path}"
        return cls(server, path, tag or "latest", digest)

    @property
    def is_plain_http(self) -> bool:
        """As with Docker, a registry on loopback needs no certificate."""
        return bool(re.fullmatch(r"(localhost|127(\.\d+){3})(:\d+)?", self.server))

    def at(self, digest: str) -> str:
        return f"{self.server}/{self.path}" + (f"@{digest}" if digest else f":{self.tag}")


def current_digest(image: Reference, login: tuple[str, str] | None) -> str:
    """Empty if the registry does not say. A pull then shows why."""
    host = "registry-1.docker.io" if image.server == _DOCKER_HUB else image.server
    url = f"{'http' if image.is_plain_http else 'https'}://{host}/v2/{image.path}/manifests/{image.tag}"
    try:
        try:
            digest = _head(url, "")
        except urllib.error.HTTPError as refusal:
            digest = _head(url, _authorization(refusal.headers.get("WWW-Authenticate", ""), image, login))
    except (OSError, ValueError, KeyError, http.client.HTTPException):
        return ""
    return digest if re.fullmatch(r"sha256:[0-9a-f]{64}", digest) else ""


def _head(url: str, authorization: str) -> str:
    with _open(url, authorization, "HEAD") as answer:
        return answer.headers.get("Docker-Content-Digest", "")


def _authorization(challenge: str, image: Reference, login: tuple[str, str] | None) -> str:
    basic = f"Basic {base64.b64encode(':'.join(login).encode(errors='surrogateescape')).decode()}" if login else ""
    if not challenge.lower().startswith("bearer"):
        return basic
    asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    if not asked["realm"].startswith(("https://", "http://") if image.is_plain_http else "https://"):
        raise ValueError("the password would not be encrypted")
    query = urllib.parse.urlencode({"service": asked.get("service", ""), "scope": f"repository:{image.path}:pull"})
    with _open(f"{asked['realm']}?{query}", basic, "GET") as answer:
        granted = json.load(answer)
    return f"Bearer {granted.get('token') or granted['access_token']}"


def _open(url: str, authorization: str, method: str) -> http.client.HTTPResponse:
    request = urllib.request.Request(url, method=method)
    request.add_header("Accept", ", ".join(f"application/vnd.{kind}+json" for kind in _KINDS))
    if authorization:
        request.add_unredirected_header("Authorization", authorization)
    answer: http.client.HTTPResponse = urllib.request.urlopen(request, timeout=_DEADLINE_S)
    return answer
