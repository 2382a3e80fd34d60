"""How long a loop that polls the share waits between two looks."""

import time


def pause_after(changed_at: float, longest_s: float = 1.0) -> float:
    """Short just after a change, since a gang's start takes several rounds. It grows while nothing happens."""
    return min(longest_s, max(0.02, (time.monotonic() - changed_at) / 4))
