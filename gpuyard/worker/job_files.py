"""Open a file at a path that the job controls, where it may have put anything."""

import os
from pathlib import Path
from typing import BinaryIO


def open_job_file(path: str | Path, dir_fd: int | None = None, buffering: int = -1) -> BinaryIO:
    """For reading. It follows no link, and does not wait for a writer if the path is a named pipe."""

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=dir_fd)

    return open(path, "rb", buffering, opener=opener)
