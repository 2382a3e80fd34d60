"""What is in a fetch's way is moved to `previous/`, so that it is neither lost nor mixed with the new files."""

import os
from collections.abc import Iterable
from pathlib import Path

from gpuyard.errors import Refused


def move_aside(folder: Path, parts: Iterable[str], name: str) -> Path:
    """Returns the new folder that holds the parts."""
    if (folder / "previous").is_symlink():
        raise Refused(
            f"{folder} holds other results, and its `previous` is a link.", next_step="Choose another folder."
        )
    candidates = (folder / "previous" / (f"{name}.{number}" if number else name) for number in range(10**6))
    aside = next(path for path in candidates if not os.path.lexists(path))
    aside.mkdir(parents=True)
    for part in parts:
        (folder / part).rename(aside / part)
    return aside
