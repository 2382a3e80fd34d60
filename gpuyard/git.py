"""Ask git about a folder. Everything works without git too."""

import os
import subprocess
from pathlib import Path


def repository_of(folder: Path) -> Path | None:
    return next((one for one in (folder, *folder.parents) if (one / ".git").exists()), None)


def git(folder: Path, *arguments: str, timeout_s: float = 60) -> str | None:
    """What git prints, or None if it fails."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", "-C", str(folder), *arguments], capture_output=True, timeout=timeout_s
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return os.fsdecode(done.stdout).removesuffix("\n") if done.returncode == 0 else None


def revision(folder: Path) -> tuple[str | None, bool | None]:
    """The commit that is checked out, and whether anything below `folder` differs from it."""
    status = git(folder, "status", "--porcelain=v2", "--branch", "--", ".") if repository_of(folder) else None
    if status is None:
        return None, None
    lines = status.split("\n")
    commit = next((line.split()[2] for line in lines if line.startswith("# branch.oid ")), "(initial)")
    return None if commit == "(initial)" else commit, any(not line.startswith("#") for line in lines)
