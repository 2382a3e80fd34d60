"""The fields of a job that say where its code, packages and inputs come from. Paths become absolute."""

import os
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationInfo

_RELATIVE = {
    "share": "is not a place on a share. Write it like `share:work/datasets/mnist`.",
    "run": "is not in a run's output. Write it like `run:prepare-5d41402a/tokens`.",
}


def _existing(text: str, info: ValidationInfo, kind: str) -> str:
    path = Path((info.context or {}).get("folder", "."), os.path.expanduser(text)).resolve()
    if not path.exists():
        raise ValueError(f"{path} does not exist.")
    if not ((path.is_dir() and "folder" in kind) or (path.is_file() and "file" in kind)):
        raise ValueError(f"{path} is not a {kind}.")
    return str(path)


def existing_folder(text: str, info: ValidationInfo) -> str:
    return _existing(text, info, "folder")


def existing_file(text: str, info: ValidationInfo) -> str:
    return _existing(text, info, "file")


def packages_source(value: Any, info: ValidationInfo) -> str | list[str]:
    if isinstance(value, str) and "\n" in value.strip():
        value = value.split("\n")
    if isinstance(value, list) and all(isinstance(line, str) and "\0" not in line for line in value):
        return [line.strip() for line in value if line.strip()]
    if not isinstance(value, str):
        raise ValueError('expected a file, like `requirements.txt`, or a list, like `[numpy, "torch>=2"]`.')
    try:
        path = Path(existing_file(value, info))
    except ValueError as error:
        advice = "" if value.endswith((".txt", ".toml", ".in")) else f" For packages by name, write `[{value}]`."
        raise ValueError(f"{error}{advice}") from None
    if path.name in ("setup.py", "setup.cfg"):
        raise ValueError('a project with a setup.py is installed by the list `["-e ."]`.')
    if path.suffix in (".yml", ".yaml") or path.name in ("Pipfile", "Pipfile.lock", "poetry.lock", "pdm.lock"):
        raise ValueError(f"neither pip nor uv reads {path.name}. Export it as a requirements file, or use an image.")
    return str(path.with_name("pyproject.toml") if path.name == "uv.lock" else path)


def input_source(text: str, info: ValidationInfo) -> str:
    scheme, _, rest = text.partition(":")
    if advice := _RELATIVE.get(scheme.lower()):
        parts = PurePosixPath(rest.strip()).parts
        if not parts or parts[0] == "/" or ".." in parts:
            raise ValueError(f"`{text}` {advice}")
        return f"{scheme.lower()}:{'/'.join(parts)}"
    if scheme.lower() == "node":
        if not rest.startswith("/"):
            raise ValueError(f"`{text}` needs an absolute path, like `node:/data/imagenet`.")
        return f"node:{rest}"
    if rest.startswith("//"):
        raise ValueError("an input cannot be a URL. Download it in `setup`, or put it on a share.")
    if not text.strip():
        raise ValueError("needs a path.")
    return _existing(text, info, "file or folder")
