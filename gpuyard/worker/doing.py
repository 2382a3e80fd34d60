"""How a step of a worker's preparation reports what it is doing."""

from collections.abc import Callable

from gpuyard import wording

Doing = Callable[[str], None]  # says what the worker is busy with, and shows that it makes progress


def byte_progress(activity: str, total_bytes: int, doing: Doing) -> Callable[[int], None]:
    """Takes the size of each piece, and reports at the start and after every 4 MiB."""
    done = 0

    def advance(size: int) -> None:
        nonlocal done
        if not done or (done + size) >> 22 > done >> 22:
            doing(f"{activity}: {wording.size(done + size)} of {wording.size(total_bytes)}")
        done += size

    return advance
