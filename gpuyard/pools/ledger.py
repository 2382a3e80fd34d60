"""What a cloud node's time went to. Each node keeps one page a day, which outlives it and the runs."""

import time
from dataclasses import field

from gpuyard.frozen import frozen

NO_RUN = ""


@frozen
class Spent:
    person: str = ""
    boot_s: float = 0
    work_s: float = 0
    idle_s: float = 0


@frozen
class Page:
    node: str
    pool: str
    size: str
    spot: bool
    runs: dict[str, Spent] = field(default_factory=dict)  # by id, or NO_RUN


def day_of(seconds: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(seconds))
