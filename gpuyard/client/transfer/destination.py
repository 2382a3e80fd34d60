"""The folder that a run's results are fetched into."""

import os
from pathlib import Path

from gpuyard.errors import Refused

DEFAULT_PARENT = Path("artifacts")


def check_destination(out: Path | None) -> None:
    """Before a run is started, so that hours of training do not end in a folder that cannot be written."""
    folder = (out or DEFAULT_PARENT).absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        why = "is not writable" if nearest.is_dir() else "is not a folder"
        raise Refused(f"Cannot fetch into {folder}: {nearest} {why}.", next_step="Choose another folder with --out.")


def default_parent() -> Path:
    if not DEFAULT_PARENT.exists():
        DEFAULT_PARENT.mkdir(exist_ok=True)
        (DEFAULT_PARENT / ".gitignore").write_text("# Keeps results out of git, and out of code snapshots.\n*\n")
    return DEFAULT_PARENT
