"""The files that a stack's `ssh` names."""

from pathlib import Path

from gpuyard.errors import Refused


def key_files(root: Path, identity: str | None, known_hosts: str | None) -> tuple[str | None, str | None]:
    """The same two as paths that start at `root`. Each must exist."""
    return _existing_file(root, "identity", identity), _existing_file(root, "known_hosts", known_hosts)


def _existing_file(root: Path, key: str, typed: str | None) -> str | None:
    if typed is None:
        return None
    path = root / Path(typed).expanduser()
    if not path.is_file():
        raise Refused(f"The stack's `ssh.{key}` is {path}, which is not a file.")
    return str(path)
