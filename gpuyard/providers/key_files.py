"""The files that a stack's `ssh` names."""

from pathlib import Path

from gpuyard.errors import Refused


def existing_file(root: Path, key: str, typed: str | None) -> str | None:
    if typed is None:
        return None
    path = root / Path(typed).expanduser()
    if not path.is_file():
        raise Refused(f"The stack's `ssh.{key}` is {path}, which is not a file.")
    return str(path)
