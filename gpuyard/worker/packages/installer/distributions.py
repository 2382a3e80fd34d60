"""What is installed, below an environment and in it: its metadata, versions and programs."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from importlib.metadata import Distribution, distributions
from pathlib import Path

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_VERSION = re.compile(r"(\d+!)?\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[a-z0-9.]+)?")
_STAND_IN = "gpuyard-stand-in"
_SHEBANG = b"#!/usr/bin/env python3\n"  # the worker's environment comes first on its PATH
_PROGRAM = """import sys

from {module} import {top}

if __name__ == "__main__":
    sys.exit({function}())
"""


def installed_in(folders: list[str]) -> dict[str, Distribution]:
    """By name. The first folder wins, as it does for an import."""
    found = [(one.metadata["Name"], one) for one in distributions(path=folders) if one.metadata]
    return {_plain(name): one for name, one in reversed(found) if name}


@contextlib.contextmanager
def shown_to_uv(below: dict[str, Distribution], site: Path) -> Iterator[None]:
    """uv looks only into the environment itself, so it would fetch the image's PyTorch again.

    So the metadata of each package below is copied there. uv replaces it where it needs another version.
    """
    for name, one in below.items():
        if _VERSION.fullmatch(one.version or ""):  # uv refuses an environment with any other
            folder = site / f"{name.replace('-', '_')}-{one.version}.dist-info"
            folder.mkdir()
            lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {one.version}"]
            lines += [f"Provides-Extra: {extra}" for extra in one.metadata.get_all("Provides-Extra") or ()]
            lines += [f"Requires-Dist: {requirement}" for requirement in one.requires or ()]
            files = {"METADATA": "\n".join([*lines, ""]), _STAND_IN: ""}
            files["RECORD"] = "".join(f"{folder.name}/{file},,\n" for file in [*files, "RECORD"])
            for file, text in files.items():
                (folder / file).write_text(text, encoding="utf-8")
    yield
    for mark in list(site.glob(f"*.dist-info/{_STAND_IN}")):
        shutil.rmtree(mark.parent)


def versions(own: dict[str, Distribution], below: dict[str, Distribution], asked: list[str]) -> dict[str, str]:
    """Of all that was installed, and of those below that were asked for or that these need."""
    everything, found = {**below, **own}, {}
    pending = [*own, *asked]
    while pending:
        name = _plain(pending.pop())
        if name in everything and name not in found:
            one = everything[name]
            commit = json.loads(one.read_text("direct_url.json") or "{}").get("vcs_info", {}).get("commit_id")
            found[name] = f"{one.version} @ {commit}" if commit else one.version
            pending += [line for line in one.requires or () if not re.search(r"\bextra\s*==", line)]
    return dict(sorted(found.items()))


def forget_secrets(site: Path, variables: list[str]) -> None:
    """Installers note the URL that a package came from, and leave out only a password."""
    for path in site.glob("*.dist-info/direct_url.json"):
        origin = json.loads(path.read_text(encoding="utf-8"))
        origin["url"] = origin["url"].partition("?")[0]
        for name in filter(os.environ.get, variables):
            origin["url"] = origin["url"].replace(os.environ[name], f"${{{name}}}")
        path.write_text(json.dumps(origin), encoding="utf-8")


def make_programs_movable(venv: Path) -> None:
    """Installers write the environment's path into each program's first line, or into its second if that is long."""
    for path in (venv / "bin").iterdir():
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                lines = [file.readline(4096) for _ in range(3)]
                if lines[0].startswith(b"#!") and bytes(venv) in lines[0] + lines[1]:
                    start = b"".join(lines[1:]) if bytes(venv) in lines[0] else b""
                    path.write_bytes(_SHEBANG + start + file.read())


def add_programs_from_below(below: dict[str, Distribution], own: dict[str, Distribution], venv: Path) -> None:
    """The image's `torchrun` or `pip` would start the image's Python, which does not see the environment."""
    for point in (point for name in below.keys() - own.keys() for point in below[name].entry_points):
        path = venv / "bin" / point.name
        module, _, function = (part.strip() for part in point.value.partition("[")[0].partition(":"))
        if point.group == "console_scripts" and function and "/" not in point.name and not path.exists():
            text = _PROGRAM.format(module=module, top=function.partition(".")[0], function=function)
            path.write_bytes(_SHEBANG + text.encode())
            path.chmod(0o755)


def _plain(requirement: str) -> str:
    name = _NAME.match(requirement.strip())
    return re.sub(r"[-_.]+", "-", name[0]).lower() if name else ""
