"""What a worker runs for rank 0's mpirun. On the host each worker has other folders, so paths are translated."""

import re
import shlex
from collections.abc import Mapping

_FOLDER = "_gpuyard_mpi"
_INTERFACE = "_gpuyard_mpi_interface"
_COPIED = "_gpuyard_mpi_copied"  # the names that mpirun's `-x` has
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# These belong to a worker or a shell, or else mpirun sends them itself.
_STAYS = re.compile(r"(?:_gpuyard|GPUYARD|OMPI|ORTE|PRTE|PMIX)_.*|CUDA_VISIBLE_DEVICES|_|PWD|OLDPWD|SHLVL")
_DAEMON = re.compile(r"(^\s*|;\s*)((?:[^\s;=]*/)?(?:orted|prted)\s)")
_NAMES_AN_INTERFACE = ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME")


def host_name(rank: int) -> str:
    """Open MPI would take workers that have one address for one host."""
    return f"gpuyard-worker-{rank}" if rank else "localhost"


def is_wrapped(at_call: Mapping[str, str]) -> bool:
    """Whether mpirun starts its ranks through rank.sh. It does not if it was called by its full path."""
    return _COPIED in at_call


def read_environment(entries: list[str]) -> dict[str, str]:
    """From the output of `env -0`."""
    pairs = (entry.partition("=") for entry in entries)
    return {name: value for name, _, value in pairs if _NAME.fullmatch(name)}


def landmarks(environment: Mapping[str, str]) -> dict[str, str]:
    """What tells one worker's folders and interface from another's. It holds no secret."""
    paths = {
        name: value
        for name, value in environment.items()
        if value.startswith("/") and (name.startswith("GPUYARD_") or name in ("PWD", "VIRTUAL_ENV"))
    }
    control = environment[_FOLDER].rpartition("/")[0]
    return paths | {_FOLDER: control, _INTERFACE: environment.get(_INTERFACE, "")}


def changes(at_start: Mapping[str, str], at_call: Mapping[str, str]) -> dict[str, str | None]:
    """The variables that the command has set or unset for mpirun, and those that it asks to have copied."""
    copied = set(at_call.get(_COPIED, "").split()).difference(_NAMES_AN_INTERFACE).intersection(at_call)
    changed = {name for name in {*at_start, *at_call} if at_start.get(name) != at_call.get(name)}
    return {name: at_call.get(name) for name in sorted(changed | copied) if not _STAYS.fullmatch(name)}


class Translation:
    """From rank 0's landmarks to this worker's."""

    def __init__(self, first: Mapping[str, str], own: Mapping[str, str]) -> None:
        self._interfaces = first[_INTERFACE], own[_INTERFACE]
        names = sorted(first.keys() & own.keys() - {_INTERFACE}, key=lambda name: (-len(first[name]), name))
        self._moves = {first[name]: own[name] for name in names if first[name] != own[name]}

    def places_script(self) -> str:
        """For rank.sh."""
        moves = "".join(f"_mpi_move {shlex.join(pair)}\n" for pair in self._moves.items())
        return f"_mpi_first_interface={shlex.quote(self._interfaces[0])}\n_mpi_move_all() {{\n{moves}:\n}}\n"

    def daemon_script(self, line: str, variables: Mapping[str, str | None]) -> str:
        """`line` is what mpirun would have given to ssh. The script removes itself, as it may hold a secret."""
        lines = [
            f"unset {name}" if value is None else f"export {name}={shlex.quote(self._moved(value))}"
            for name, value in variables.items()
        ]
        first, own = self._interfaces
        if first and own:
            line = re.sub(rf'(_if_include "?){re.escape(first)}(?=["\s]|$)', lambda found: found[1] + own, line)
        line = _DAEMON.sub(r"\1_mpi_daemon \2", self._moved(line), count=1)
        return "\n".join(["{", 'rm "$0"', f'. "${_FOLDER}/common.sh"', *lines, line, "}", ""])

    def _moved(self, text: str) -> str:
        if not self._moves:
            return text
        return re.sub("|".join(map(re.escape, self._moves)), lambda found: self._moves[found[0]], text)
