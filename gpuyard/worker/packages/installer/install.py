"""Install a job's packages into an environment that is ready for them. The current folder is the job's code."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from . import distributions, tools

_HERE = Path(__file__).parent
_LINES = Path(".gpuyard-packages.txt")  # in the code, since the paths in a requirements file start from its folder
_NEWS_S = 300.0


def main() -> None:
    request = json.loads((_HERE / "request.json").read_text())
    venv = Path(request["venv"])
    python, site = str(venv / "bin" / "python"), venv / request["interpreter"]["site"]
    below = distributions.installed_in(request["interpreter"]["folders"])
    os.environ.update(PIP_USER="0", PIP_NO_INPUT="1", PIP_DISABLE_PIP_VERSION_CHECK="1", GIT_TERMINAL_PROMPT="0")
    for name in ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT"):
        os.environ.pop(name, None)
    pip = tools.find_pip(python)
    uv = None if request["needs_pip"] else tools.find_uv(pip)
    _LINES.write_text("".join(f"{line}\n" for line in request["lines"]), encoding="utf-8")
    try:
        if uv:
            with distributions.shown_to_uv(below, site):
                _with_uv(uv, pip, python, request)
        elif request["lock"]:
            sys.exit("uv.lock needs uv, which is neither installed here nor to be had from the job's index.")
        elif pip:
            tools.say("Installing packages with pip")
            _run([*pip, "install", "--no-compile", "--no-warn-script-location", "-r", str(_LINES), *_pins(request)])
        else:
            sys.exit(f"{sys.executable} has no pip. Install {'pip' if request['needs_pip'] else 'pip or uv'} there.")
    finally:
        _LINES.unlink()
    own = distributions.installed_in([str(site)])
    distributions.forget_secrets(site, request["variables"])
    distributions.make_programs_movable(venv)
    distributions.add_programs_from_below(below, own, venv)
    tools.say("Compiling them")
    # Checked by content and not by time, so that compiled files hold on another node. Some files never compile.
    options = ["-qq", "-j0", "--invalidation-mode=checked-hash"]
    subprocess.run([python, "-W", "ignore", "-m", "compileall", *options, str(site)], cwd=venv)
    (_HERE / "answer.json").write_text(json.dumps(distributions.versions(own, below, request["names"])))


def _with_uv(uv: str, pip: list[str] | None, python: str, request: dict[str, Any]) -> None:
    tools.say("Installing packages with uv")
    settings = tools.pip_settings(pip)
    environment = tools.environment_for_uv(settings, request["job_variables"])
    options = [f"--python={python}"]
    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        options.append("--no-index")
    if request["lock"]:
        environment["UV_PROJECT_ENVIRONMENT"] = request["venv"]
        lock = Path(request["lock"])
        locked = lock.read_bytes()
        _run([uv, "sync", "--inexact", *options], environment, request["project"])
        if lock.read_bytes() != locked:
            tools.say(f"uv had to update {lock}: it does not match its pyproject.toml, or was made for another index.")
            lock.write_bytes(locked)
    elif request["project"]:
        editable = ["-e", "."] if request["lines"][:1] == [f"-e ./{request['project']}"] else []
        _run(
            [uv, "pip", "install", *options, "-r", "pyproject.toml", *editable, *_pins(request)],
            environment,
            request["project"],
        )
    else:  # requirements files are written for pip, which takes the best version of all indexes
        environment.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")
        constraints = [f"--constraint={path}" for path in environment.pop("UV_CONSTRAINT", "").split()]
        _run([uv, "pip", "install", *options, "-r", str(_LINES), *constraints, *_pins(request)], environment)


def _pins(request: dict[str, Any]) -> list[str]:
    """A file with hashes is exact already, and may not be mixed with lines that have none."""
    pins = [f"{name}=={version}\n" for name, version in request["wanted"].items() if " @ " not in version]
    if not pins or request["has_hashes"]:
        return []
    (_HERE / "pins.txt").write_text("".join(pins))
    return [f"--constraint={(_HERE / 'pins.txt').as_uri()}"]


def _run(command: list[str], environment: dict[str, str] | None = None, folder: str | None = None) -> None:
    """A compiler may be silent for an hour, and a silent worker is taken for stuck. So this speaks while it works."""
    process = subprocess.Popen(command, env=environment, cwd=folder)
    began, used = time.monotonic(), 0
    while process.poll() is None:
        try:
            process.wait(_NEWS_S)
        except subprocess.TimeoutExpired:
            before, used = used, _ticks_used()
            if abs(used - before) > os.sysconf("SC_CLK_TCK"):
                tools.say(f"Still installing packages, after {(time.monotonic() - began) / 60:.0f} minutes")
    if process.returncode:
        sys.exit(1)


def _ticks_used() -> int:
    """By the processes of this group, and by their children that have ended."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = path.read_bytes().rpartition(b")")[2].split()
            ticks += sum(map(int, fields[11:15])) if int(fields[2]) == os.getpgrp() else 0
    return ticks
