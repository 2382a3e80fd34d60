"""Read what a job's `packages` depends on, so that they are installed again only when one of those files changes.

Resolving is the installer's work, on the node. This only follows the files that name other files.
"""

import glob
import hashlib
import json
import os
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tomllib

from gpuyard.errors import Refused
from gpuyard.plan.value import Packages
from gpuyard.spec.encoding import read_text

_OPTION = re.compile(r"(?:-([rcef])\s*|--(requirement|constraint|editable|find-links)[=\s]+)(.+)")
_LETTERS = {"requirement": "r", "constraint": "c", "editable": "e", "find-links": "f"}
_PATH = re.compile(r"(?:[\w.-]+\s*(?:\[.*?\])?\s*@\s*)?(?:file:)?(\.[^\[;]*|[^\s:@;\[]*(?:/[^\[;]*|\.whl|\.tar\.gz))")
# An editable repository, or a requirement with an option after it.
_ONLY_PIP = re.compile(r"(-e|--editable)[=\s]*(git|hg|svn|bzr)\+|[^-].*\s-(?!-hash)[-\w]")
# What an editable project's install depends on: the files that describe it, and the sources of its extensions.
_DESCRIPTIONS = ("pyproject.toml", "setup.py", "setup.cfg", "uv.toml")
_BUILT = re.compile(
    r".*requirements.*\.(txt|in)"
    r"|.*\.(c|cc|cpp|cxx|cu|cuh|h|hpp|pyx|pxd|rs|cmake)|(.*/)?(CMakeLists\.txt|meson\.build|Cargo\.(toml|lock))"
)


def read_packages(
    packages: str | list[str], code: Path, shipped: Mapping[str, str], warn: Callable[[str], None]
) -> Packages:
    """`shipped` has the sum of each file of the code's snapshot, by its path there."""
    reader = _Reader(code, shipped, warn)
    if isinstance(packages, list):
        return reader.result("", reader.read_lines(packages, code, "packages"))
    path = Path(packages)
    source = os.path.relpath(path, code)
    if path.suffix == ".toml":
        return reader.read_project(path)
    return reader.result(source, reader.read_file(path, "r"))


class _Reader:
    def __init__(self, code: Path, shipped: Mapping[str, str], warn: Callable[[str], None]) -> None:
        self._code = code
        self._shipped = shipped
        self._warn = warn
        self._lines: list[str] = []  # of all files
        self._sums: dict[str, str] = {}
        self._read: set[Path] = set()

    def result(self, source: str, lines: list[str], project: str = "", lock: str = "") -> Packages:
        deciding = json.dumps([lines, project, self._lines, self._sums], sort_keys=True)
        return Packages(
            hashlib.sha256(deciding.encode()).hexdigest()[:32],
            source,
            lines,
            sorted({name[0] for line in self._lines if (name := re.match(r"[A-Za-z0-9][\w.-]*", line))}),
            project,
            lock,
            has_hashes=any("--hash" in line for line in self._lines),
            needs_pip=any(map(_ONLY_PIP.match, self._lines)),
            variables=sorted(set(re.findall(r"\$\{(\w+)\}", "\n".join(self._lines)))),
        )

    def read_file(self, path: Path, letter: str) -> list[str]:
        """The lines that have it installed. A file that is not among the code goes along as its own lines."""
        name, is_new = os.path.relpath(path, self._code), path not in self._read
        self._read.add(path)
        text = read_text(path, os.path.relpath(path)).replace("\\\n", " ") if is_new else ""
        lines = self.read_lines(text.split("\n"), path.parent, name)
        if name in self._shipped:
            return [f"-{letter} {shlex.quote(name)}"]
        if letter == "c":
            raise self._not_shipped(name, "packages")
        return lines

    def read_lines(self, typed: list[str], folder: Path, where: str) -> list[str]:
        lines = []
        for line in filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in typed)):
            self._lines.append(line)
            option = _OPTION.fullmatch(line)
            letter, value = (option[1] or _LETTERS[option[2]], option[3].strip("\"'")) if option else ("", line)
            if "://" in value or value.startswith(("/", "~", "$", "-")):  # the installer finds it, on the node
                lines.append(line)
            elif letter in ("r", "c"):
                lines += self.read_file(Path(os.path.normpath(folder / value)), letter)
            elif letter == "f":
                self._add(folder / value if (folder / value).exists() else self._code / value, where)
                lines.append(line)
            else:
                if local := _PATH.match(f"./{value}" if letter else value):
                    self._add(self._code / local[1].split(" --")[0].strip(), where, is_editable=letter == "e")
                lines.append(line)
        return lines

    def read_project(self, path: Path) -> Packages:
        source, folder = os.path.relpath(path, self._code), os.path.relpath(path.parent, self._code)
        if source not in self._shipped:
            raise self._not_shipped(source, "packages")
        settings, lock = _toml(path), _lock_of(path)
        project, uv = settings.get("project", {}), settings.get("tool", {}).get("uv", {})
        is_package = uv.get("package", "build-system" in settings) or "dependencies" in project.get("dynamic", ())
        if path.name != "pyproject.toml" or not (project or is_package or lock.exists()):
            raise Refused(f"{source} is no pyproject.toml with a [project] table, so it names no packages.")
        is_locked = os.path.relpath(lock, self._code) in self._shipped
        if lock.exists() and not is_locked:
            raise self._not_shipped(os.path.relpath(lock, self._code), source)
        for other in ("poetry.lock", "pdm.lock"):
            if not is_locked and path.with_name(other).exists():
                self._warn(f"{other} is not read, so versions may differ from it. Export it as a requirements file.")
        self._add(path.parent, source, is_editable=True)
        locked = _toml(lock) if is_locked else {}
        self._sums["uv.lock"] = json.dumps(locked, sort_keys=True, default=str)
        origins = [(lock.parent, package.get("source", {})) for package in locked.get("package", ())]
        origins += [(path.parent, one) for one in uv.get("sources", {}).values() if isinstance(one, dict)]
        for start, origin in origins:
            place = next((origin[key] for key in ("path", "directory", "virtual", "editable") if key in origin), "/")
            if isinstance(place, str) and not os.path.isabs(place):
                self._add(start / place, source, is_editable=bool(origin.get("editable") or origin.get("virtual")))
        dependencies = self.read_lines(project.get("dependencies", []), path.parent, source)
        lines = [f"-e ./{folder}"] if is_package else dependencies
        return self.result(source, lines, folder, os.path.relpath(lock, self._code) if is_locked else "")

    def _add(self, path: Path, where: str, is_editable: bool = False) -> None:
        """An editable project runs from each run's own code, so its Python files do not count."""
        name = os.path.relpath(path, self._code)
        prefix = "" if name == "." else f"{name}/"
        inside = {one: content for one, content in self._shipped.items() if one == name or one.startswith(prefix)}
        if not inside:
            raise self._not_shipped(name, where)
        descriptions = [f"{prefix}{file}" for file in _DESCRIPTIONS if f"{prefix}{file}" in inside]
        text = b"".join((self._code / one).read_bytes() for one in descriptions)
        named = set(map(os.fsdecode, re.findall(rb"[\w.-]+\.(?:txt|in|pip)\b", text)))  # as lists of dependencies are
        for one, content in inside.items():
            within = one.removeprefix(prefix)
            if not is_editable or one in descriptions or os.path.basename(one) in named or _BUILT.fullmatch(within):
                self._sums[one] = content
            elif re.fullmatch(r"(src/)?[^/]+/__init__\.py", within):  # the install notes which packages there are
                self._sums.setdefault(one, "")

    def _not_shipped(self, name: str, where: str) -> Refused:
        needs = f"`{where}` needs {name}"
        if not (self._code / name).exists():
            return Refused(f"{needs}, which does not exist in {self._code}.")
        if name.startswith(".."):
            return Refused(f"{needs}, which is outside the code.", next_step="Set `code` to a folder that holds it.")
        return Refused(
            f"{needs}, which is not sent with the code: an ignore file leaves it out, or it is an input.",
            next_step=f"Add the line `!/{name}` to .gpuyardignore.",
        )


def _lock_of(project: Path) -> Path:
    """Where its uv.lock would be: beside it, or with the workspace that it is a member of."""
    for top in project.parent.parents:
        if (top / "uv.lock").exists() and (top / "pyproject.toml").exists():
            workspace = _toml(top / "pyproject.toml").get("tool", {}).get("uv", {}).get("workspace", {})
            if project.parent in _matching(top, workspace.get("members")) - _matching(top, workspace.get("exclude")):
                return top / "uv.lock"
    return project.with_name("uv.lock")


def _matching(top: Path, patterns: list[str] | None) -> set[Path]:
    return {top / path for pattern in patterns or () for path in glob.glob(pattern, root_dir=top, recursive=True)}


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except ValueError as error:
        raise Refused(f"{os.path.relpath(path)} is not valid TOML in UTF-8: {error}.") from error
