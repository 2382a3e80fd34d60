"""Find uv or pip, and give uv the settings that the user made for pip."""

from __future__ import annotations

import ast
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

# pip's setting, the variable for uv, and others of uv's that mean the same.
_SETTINGS = {
    "index-url": ("UV_INDEX_URL", "UV_DEFAULT_INDEX"),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", "UV_INDEX"),
    "find-links": ("UV_FIND_LINKS",),
    "trusted-host": ("UV_INSECURE_HOST",),
    "constraint": ("UV_CONSTRAINT",),
    "cert": ("SSL_CERT_FILE",),
    "client-cert": ("SSL_CLIENT_CERT",),
    "proxy": ("ALL_PROXY",),
    "timeout": ("UV_HTTP_TIMEOUT",),
}


def find_pip(python: str) -> list[str] | None:
    if importlib.util.find_spec("pip"):
        return [python, "-m", "pip"]
    wheels = sorted(Path(sysconfig.get_path("stdlib")).glob("ensurepip/_bundled/pip-*.whl"))
    return [python, f"{wheels[-1]}/pip"] if wheels else None


def find_uv(pip: list[str] | None) -> str | None:
    """The job's own, else the node's, else one from the job's index, which then stays in the node's cache."""
    fetched = Path(os.environ["GPUYARD_CACHE"], f"installer-{platform.machine()}-{platform.libc_ver()[0] or 'other'}")
    for path in (shutil.which("uv"), str(Path(__file__).with_name("uv")), f"{fetched}/bin/uv"):
        if path and _runs(path):
            return path
    if not pip:
        return None
    with tempfile.TemporaryDirectory(dir=fetched.parent) as scratch:
        options = ["--only-binary=:all:", "--retries=0", "--timeout=15", f"--target={scratch}/uv"]
        subprocess.run([*pip, "install", *options, "uv"], capture_output=True)
        if _runs(f"{scratch}/uv/bin/uv") and not fetched.exists():
            shutil.move(f"{scratch}/uv", fetched)
    return f"{fetched}/bin/uv" if _runs(f"{fetched}/bin/uv") else None


def pip_settings(pip: list[str] | None) -> dict[str, str]:
    """From its files, which pip reads itself, and from its variables."""
    listing = subprocess.run([*pip, "config", "list"], capture_output=True, text=True).stdout if pip else ""
    pairs = dict(line.split("=", 1) for line in listing.splitlines() if "=" in line)
    settings = {
        key[len(section) :]: ast.literal_eval(value)
        for section in ("global.", "install.")
        for key, value in pairs.items()
        if key.startswith(section)
    }
    variables = {name[4:].lower().replace("_", "-"): os.environ[name] for name in os.environ if name[:4] == "PIP_"}
    return {name.replace("default-timeout", "timeout"): value for name, value in {**settings, **variables}.items()}


def environment_for_uv(settings: dict[str, str], job_variables: list[str]) -> dict[str, str]:
    """uv's own variables win, unless they are the node's and pip's is the job's."""
    environment = dict(os.environ)
    for setting, names in _SETTINGS.items():
        values = settings.get(setting, "").split()
        if setting == "find-links":  # pip passes over a folder that is not there, and uv fails
            values = [value for value in values if "://" in value or os.path.exists(value)]
        is_the_jobs = f"PIP_{setting.upper().replace('-', '_')}" in job_variables
        if values and not any(name in (job_variables if is_the_jobs else environment) for name in names):
            for name in names:
                environment.pop(name, None)
            environment[names[0]] = ("," if setting == "find-links" else " ").join(values)
    for name in ("UV_SYSTEM_PYTHON", "UV_COMPILE_BYTECODE", "UV_PYTHON", "VIRTUAL_ENV"):
        environment.pop(name, None)
    environment["UV_LINK_MODE"] = "copy"  # a layer must not depend on uv's cache
    return environment


def _runs(uv: str) -> bool:
    try:
        return subprocess.run([uv, "--version"], capture_output=True).returncode == 0
    except OSError:  # it is not there, or was built for another system than the image
        return False


def say(text: str) -> None:
    sys.stdout.write(f"[gpuyard] {text}\n")
    sys.stdout.flush()
