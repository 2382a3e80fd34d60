"""What a job waits for in Slurm's queue besides nodes, and how `sbatch` is told so."""

from collections.abc import Sequence
from dataclasses import field

from gpuyard.frozen import frozen

_DEPENDENCY = ("--dependency=", "-d")
_FIRST_PAUSE_S = 15
_LONGEST_PAUSE_S = 900


@frozen
class JobWait:
    jobs: list[str] = field(default_factory=list)  # which must have ended, in whatever way
    pause_s: int = 0

    @property
    def dependency(self) -> str:
        """Not `afterok`: a job may end while its run goes on, and one that Slurm cancels can record nothing."""
        return ":".join(["afterany", *self.jobs]) if self.jobs else ""

    def added_to(self, options: Sequence[str]) -> list[str]:
        """Of each option `sbatch` keeps only the last. So a pool's dependency is joined, and its `--begin` wins."""
        own = [f"--begin=now+{self.pause_s}"] if self.pause_s else []
        if not self.jobs:
            return [*own, *options]
        theirs = [one.removeprefix(name) for one in options for name in _DEPENDENCY if one.startswith(name)]
        others = [one for one in options if not one.startswith(_DEPENDENCY)]
        return [*own, *others, f"--dependency={','.join([*theirs[-1:], self.dependency])}"]


def pause_s(earlier_waits: int) -> int:
    """Before a job looks again at a run whose end Slurm may not be able to tell it of."""
    return min(_LONGEST_PAUSE_S, _FIRST_PAUSE_S << min(earlier_waits, 16))


def jobs_ahead(earlier: Sequence[tuple[str, int]], members: int, parallel: int) -> list[str]:
    """Which of a sweep's jobs and arrays the next must follow, since a throttle holds only within one array.

    `earlier` has their ids and sizes, oldest first. The latest run beside it, as far as `parallel` has room for them,
    and it takes the place of those just before.
    """
    width = min(members, parallel)
    beside, replaced, ahead = parallel - width, 0, list[str]()
    for job, size in reversed(earlier if parallel else ()):
        beside -= min(size, parallel)
        if beside < 0:
            ahead.insert(0, job)
            if (replaced := replaced + size) >= width:
                break
    return ahead
