"""The order in which a worker's processes get TERM: the trainer first, and its helpers once it has ended.

A trainer that saves on TERM needs its data loaders, and the `tee` behind it, until it has saved. It is known by having
a handler for TERM, with no such process above it but shells, launchers and wrappers.
"""

import os
from collections.abc import Collection, Iterator, Sequence

from gpuyard.engines import signs
from gpuyard.frozen import frozen

_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh")
_WRAPPERS = ("uv", "uvx", "pixi", "pdm", "hatch", "conda", "mamba", "micromamba", "make", "parallel", "tini")
_SMALL_BYTES = 100 * 1024**2  # less than any process that has loaded a framework
_PATIENCE = 1 / 3  # of the grace
_LINGER_S = 0.2  # for `tee` to pass on the trainer's last words


@frozen
class Process:
    pid: int
    parent: int
    name: str
    arguments: tuple[str, ...]
    handles_term: bool
    memory_bytes: int = 0
    output: str = ""  # what its standard output is, as in `pipe:[1234]`
    reads: frozenset[str] | None = frozenset()  # its other open files, or None if they cannot be seen

    @property
    def programs(self) -> list[str]:
        """Its own name and, in case that is an interpreter, the next."""
        return [os.path.basename(word) for word in self.arguments[:5] if not word.startswith("-")][:2]

    @property
    def is_shell(self) -> bool:
        return bool(self.arguments) and os.path.basename(self.arguments[0]).lstrip("-") in _SHELLS

    @property
    def is_launcher(self) -> bool:
        """It passes TERM on to a whole process group, and so to the loaders."""
        return self.programs[:1] == ["timeout"] or any(map(signs.LAUNCHER.fullmatch, self.programs))


class Termination:
    def __init__(self, processes: Sequence[Process], grace_s: float) -> None:
        self._by_pid = {one.pid: one for one in processes}
        self._grace_s = grace_s
        self._told = {one.parent for one in processes} - set(self._by_pid)  # these are no part of the job
        self._told |= {one.pid for one in processes if any(map(signs.OPEN_MPI.fullmatch, one.programs[:1]))}
        self._saved_at_s: float | None = None
        self._is_over = False
        savers = self._possible_savers(processes)
        self._trainers = {pid for pid in savers if savers.isdisjoint(self._above(pid))}
        above = {other for pid in self._trainers for other in self._above(pid)}
        # Or a shell, or a script that runs trials, would start the next step when the trainer ends.
        self._drivers = {pid for pid in above if self._may_end_first(pid)}
        # A wrapper that looks like a trainer may not pass TERM on. A mere fork has only inherited its parent's handler.
        handling = savers | {one.pid for one in processes if one.is_shell and one.handles_term}
        self._wrapped = {pid for pid in handling if not self._is_fork(pid)} - self._trainers - above
        self._savers = self._trainers | (savers & self._wrapped)

    def due(self, alive: Collection[int], elapsed_s: float) -> list[int]:
        """The processes to send TERM to now, each only once. Shells come first, so that they start no next line."""
        if self._is_over:  # what starts from here on is most likely a shell's own saving
            return []
        due = self._trainers | self._drivers
        if self._trainers.isdisjoint(alive) or elapsed_s >= self._grace_s * _PATIENCE:
            due |= self._wrapped
        if self._savers.isdisjoint(alive):
            self._saved_at_s = elapsed_s if self._saved_at_s is None else self._saved_at_s
            if not self._savers or elapsed_s >= self._saved_at_s + _LINGER_S:
                self._is_over = True
                due |= {pid for pid in alive if pid in self._by_pid or self._may_tell_newcomers(alive)}
        due = due.intersection(alive) - self._told
        self._told |= due
        return sorted(due, key=lambda pid: (not (pid in self._by_pid and self._by_pid[pid].is_shell), pid))

    def _may_tell_newcomers(self, alive: Collection[int]) -> bool:
        """They are a driver's next trial, unless a shell has outlived its TERM and is running its trap."""
        return not any(self._by_pid[pid].is_shell for pid in self._drivers.intersection(alive))

    def _may_end_first(self, pid: int) -> bool:
        """Whether the trainers below a process can save without it, and get no second TERM from it."""
        process = self._by_pid[pid]
        if process.is_launcher or any(self._by_pid[other].is_launcher for other in self._above(pid)):
            return False
        if process.is_shell:
            return True
        below = [self._by_pid[trainer] for trainer in self._trainers if pid in self._above(trainer)]
        relays_output = process.reads is None or any(one.output in process.reads for one in below)
        # Python's multiprocessing may have its children interrupted when their parent dies.
        is_their_parent = any(self._is_fork(one.pid) or "multiprocessing" in " ".join(one.arguments) for one in below)
        return not (process.handles_term or relays_output or is_their_parent)

    def _possible_savers(self, processes: Sequence[Process]) -> set[int]:
        found = {
            one.pid: one
            for one in processes
            if one.handles_term and not (one.is_shell or one.is_launcher or one.name == signs.LOADER)
            if set(one.programs).isdisjoint(_WRAPPERS)
        }
        # A small program above a much larger one is a wrapper too, whatever its name.
        wrappers = {
            pid
            for one in found.values()
            if not self._is_fork(one.pid)
            for pid in self._above(one.pid)
            if self._by_pid[pid].memory_bytes < min(_SMALL_BYTES, one.memory_bytes / 3)
        }
        return set(found) - wrappers

    def _above(self, pid: int) -> Iterator[int]:
        for _ in self._by_pid:  # bounded, since the table was not read in one instant
            if (pid := self._by_pid[pid].parent) not in self._by_pid:
                return
            yield pid

    def _is_fork(self, pid: int) -> bool:
        process = self._by_pid[pid]
        return process.parent in self._by_pid and self._by_pid[process.parent].arguments == process.arguments
