"""Where a project's pipelines get gpuyard: from where this copy came, and never by its bare name from an index."""

import json
import os
import re
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from gpuyard.errors import Refused
from gpuyard.frozen import frozen

FOLDER = "ci"
REQUIREMENTS = f"{FOLDER}/requirements.txt"
_FORM = "a git URL like git+https://HOST/PATH@COMMIT, or a wheel's path or URL"


@frozen
class Source:
    requirement: str = ""  # a line for pip; empty if the user must fill it in
    wheel: Path | None = None  # to be copied into the project
    caution: str = ""


def installed_source() -> Source:
    """Installers record it as PEP 610 says."""
    try:
        origin = json.loads(metadata.distribution("gpuyard").read_text("direct_url.json") or "{}")
    except (metadata.PackageNotFoundError, ValueError):
        origin = {}
    url = origin.get("url", "")
    if vcs := origin.get("vcs_info"):
        inside = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}{inside}"
    return _source(url) or Source(
        caution=f"The pipelines cannot reach the place that this gpuyard came from. Before you use them, fill in "
        f"{REQUIREMENTS}: it says how."
    )


def named_source(typed: str) -> Source:
    place = typed.strip().removeprefix("gpuyard @ ")
    if source := _source(place if "://" in place else Path(os.path.expanduser(place)).absolute().as_uri()):
        return source
    raise Refused(f"A pipeline cannot install gpuyard from `{typed}`.", next_step=f"Give --source {_FORM}.")


def _source(url: str) -> Source | None:
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    if parts.scheme == "file":
        wheel = Path(unquote(parts.path))
        is_wheel = re.fullmatch(r"gpuyard-[\w.+!-]+\.whl", wheel.name) and wheel.is_file()
        return Source(f"./{FOLDER}/{wheel.name}", wheel) if is_wheel else None
    is_remote = parts.scheme.startswith("git+") or parts.path.endswith((".whl", ".tar.gz", ".zip"))
    if not is_remote or not parts.hostname or parts.scheme.endswith("file") or re.search(r"\s", url):
        return None
    user, _, host = parts.netloc.rpartition("@")
    if parts.scheme.endswith("ssh"):
        return Source(
            f"gpuyard @ {url}", caution=f"The pipelines install gpuyard by SSH, so they need a key for {host}."
        )
    if user or parts.query:  # either may be a token, and this line is committed
        return Source(
            f"gpuyard @ {parts._replace(netloc=host, query='').geturl()}",
            caution=f"{REQUIREMENTS} leaves out your sign-in to {host}. The pipelines need their own.",
        )
    return Source(f"gpuyard @ {url}")
