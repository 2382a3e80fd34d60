"""A worker in Apptainer. Its processes are the host's, and only see other files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gpuyard.node import commands
from gpuyard.plan import container
from gpuyard.plan.worker import Folders
from gpuyard.share.disk import remove_tree
from gpuyard.worker.failure import SetupFailure
from gpuyard.worker.folder import Assignment
from gpuyard.worker.images.apptainer import program, unpacked_at
from gpuyard.worker.runtimes.host import HostRuntime
from gpuyard.worker.runtimes.termination import Process

_DEADLINE_S = 120.0
_TITLES = ("Apptainer runtime parent", "Singularity runtime parent")
# The node's `fakeroot` program fails in many images, and its daemon would end on TERM before a trainer has saved.
_AS_ROOT = ["--fakeroot", "--ignore-fakeroot-command", "--writable"]
# There may be no second user for apt to become. And `--nv` puts nvidia-smi only where a file is.
_ROOTS_SETUP = """
[ ! -d /etc/apt/apt.conf.d ] || echo 'APT::Sandbox::User "root";' >/etc/apt/apt.conf.d/99gpuyard
[ ! -d /usr/bin ] || : >>/usr/bin/nvidia-smi
"""
# What a site sets for its network. The node's other variables, such as PYTHONPATH, name files that the image lacks.
_PASSED = re.compile(r"(SLURM|SLURMD|NCCL|UCX|FI)_\w+", re.ASCII)


class ApptainerRuntime(HostRuntime):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self._assignment = assignment
        self._words: list[str] = []

    def create(self, folders: Folders, image: str) -> tuple[list[str], Folders]:
        seen, has_gpus = container.inside(folders), bool(self._assignment.cuda_devices or self._assignment.gpu_uuids)
        self._words = self._exec(folders, image, has_gpus)
        passed = [container.MARK, *filter(_PASSED.fullmatch, os.environ)]
        return [*_passing(passed), *self._words, "/bin/sh", container.FIRST_PROCESS, seen.control, "job"], seen

    def script_runner(self, folders: Folders, image: str) -> tuple[list[str], Folders]:
        seen, words = container.inside(folders), self._exec(folders, image, has_gpus=False)
        return [*_passing([container.MARK]), *words, "/bin/sh", container.FIRST_PROCESS, seen.control, "script"], seen

    def enter(self, with_terminal: bool, variables: Sequence[str]) -> list[str]:
        return [*_passing([container.MARK, *variables]), *self._words]

    def begin_stop(self) -> list[Process] | None:
        """Apptainer's own process handles TERM, and would be taken for the trainer."""
        return [one for one in super().begin_stop() or [] if not " ".join(one.arguments).startswith(_TITLES)]

    def image_user(self) -> str:
        return "" if self._assignment.plan.root else "root"

    def destroy(self) -> None:
        super().destroy()
        if self._assignment.plan.root:
            remove_tree(unpacked_at(self._assignment, ""))

    def _exec(self, folders: Folders, image: str, has_gpus: bool) -> list[str]:
        """The words before a command. Without `--no-eval`, Apptainer would run what a value has in `$(...)`."""
        seen, root = container.inside(folders), unpacked_at(self._assignment, image)
        binds = [(folders.code, seen.code, "rw"), (folders.control, seen.control, "rw")]
        binds += [(folders.output, seen.output, "rw"), (folders.checkpoints, seen.checkpoints, "rw")]
        binds += [(folders.cache, seen.cache, "rw"), (folders.packages, seen.packages, "ro")]
        binds += [(path, seen.inputs[name], "ro") for name, path in folders.inputs.items()]
        options = ["--cleanenv", "--no-eval", "--no-mount=home,cwd", f"--pwd={seen.code}"]
        for source, target, mode in binds:
            if source:
                _make_mount_point(root / target.lstrip("/"), source)
                options.append(container.mount(source, target, read_only=mode == "ro"))
        if self._assignment.plan.root:
            _prepare_for_root(root)
            options += _AS_ROOT
        if has_gpus:
            options.append("--nv")
        return [program(), "--silent", "exec", *options, str(root)]


def _passing(names: Sequence[str]) -> list[str]:
    """Words that hand these variables on into the container, with their values on no command line."""
    prefix = "SINGULARITYENV" if os.path.basename(program()) == "singularity" else "APPTAINERENV"
    exports = "".join(f'[ -z "${{{name}+set}}" ] || export {prefix}_{name}="${name}"; ' for name in names)
    return ["/bin/sh", "-c", f'{exports}exec "$@"', "sh"]


def _make_mount_point(place: Path, source: str) -> None:
    """Apptainer makes them itself only for a read-only image, and only where the kernel lets it."""
    place.parent.mkdir(parents=True, exist_ok=True)
    if os.path.isdir(source):
        place.mkdir(exist_ok=True)
    else:
        place.touch()


def _prepare_for_root(root: Path) -> None:
    trial = [program(), "exec", *_AS_ROOT, "--no-mount=home,cwd", str(root), "/bin/sh", "-c"]
    answer = commands.run([*trial, _ROOTS_SETUP], _DEADLINE_S)
    if answer.status:
        raise SetupFailure(
            f"cannot run as root, since Apptainer's --fakeroot does not work on its node: {answer.complaint} "
            "Leave out `root: true`, and put what needs root into the image."
        )
