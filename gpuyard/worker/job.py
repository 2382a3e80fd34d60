"""A worker's job: the files that start it, and its process."""

import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpuyard.engines.registry import ENGINES
from gpuyard.node import infiniband
from gpuyard.plan.container import MARK
from gpuyard.plan.scripts import (
    SLURM_BIN,
    activation_script,
    command_script,
    settings_script,
    slurm_script,
    variables_script,
)
from gpuyard.plan.seat import Seat
from gpuyard.plan.value import Plan
from gpuyard.plan.worker import Folders, environment, threads
from gpuyard.share.disk import DiskShare
from gpuyard.worker.folder import Assignment, WorkerFolder
from gpuyard.worker.recording.recorder import Recorder

_FILES = Path(__file__).parent / "files"
LAUNCHER_FOLDER = "launcher"


def write_container_script(folder: WorkerFolder) -> None:
    """What a container needs to start at all, which it may do before the job: to install packages."""
    shutil.copyfile(_FILES / "container.sh", folder.control / "container.sh")


def write_control(
    folder: WorkerFolder, assignment: Assignment, seat: Seat, seen: Folders, secrets: Mapping[str, str]
) -> None:
    plan, engine = assignment.plan, ENGINES[assignment.plan.engine]
    adapters = infiniband.infiniband_adapters()
    if assignment.config.azure:  # elsewhere, those who run the hosts know their adapters better
        seat = replace(seat, fabric=infiniband.azure_fabric(adapters))
    seat = replace(seat, cuda_devices=assignment.cuda_devices)
    variables = environment(plan, engine, seat, seen) | {name: secrets[name] for name in plan.secrets}
    seat = replace(seat, node_cpus=assignment.node_cpus, node_gpus=assignment.node_gpus)
    setup, launcher = setup_script(plan, seat, adapters), engine.launcher(plan, seat)
    program = f"{LAUNCHER_FOLDER}/{launcher.program.name}" if launcher else ""
    exports = variables_script(variables) + (activation_script(seen.control) if plan.packages else "")
    files = {
        "variables.sh": exports + (slurm_script(seen.control, seen.code) if assignment.task_home else ""),
        "settings.sh": settings_script(plan, setup, threads(plan, engine, seat), program),
        "setup.sh": setup if setup.strip() else "",
        "command.sh": command_script(plan.command),
        "metrics.jsonl": "",
        "inherited.sh": "",
        "failures": "",
        "prepared": "",
    }
    if launcher:
        files |= {f"{LAUNCHER_FOLDER}/{name}": text for name, text in launcher.files.items()}
        files[program] = launcher.program.read_text()
    control = DiskShare(folder.control)
    control.write({name: text.encode(errors="surrogateescape") for name, text in files.items()}, private=True)
    control.make_folder("home")
    for name in ("entry.sh", "checkpoints.sh", "failures.sh"):
        shutil.copyfile(_FILES / name, folder.control / name)
    if assignment.task_home:
        shutil.copyfile(_FILES / "srun.sh", srun := control.make_folder(SLURM_BIN) / "srun")
        srun.chmod(0o700)
    wanted = {"hook/stacks": plan.stall_timeout_s, "hook/checkpoints": plan.checkpoints}
    if parts := {name: b"" for name, is_wanted in wanted.items() if is_wanted}:
        control.write({"hook/sitecustomize.py": (_FILES / "sitecustomize.py").read_bytes(), **parts})


def setup_script(plan: Plan, seat: Seat, infiniband_adapters: Sequence[str]) -> str:
    """The job's own lines, between those that keep an image from wasting its GPUs in silence."""
    # Every engine is asked, since a job may name one's image without naming that engine.
    parts = [*filter(None, (engine.setup(plan, seat) for engine in ENGINES.values())), plan.setup]
    has_real_gpus = seat.gpus and not plan.simulated_gpus
    if plan.image and has_real_gpus and infiniband_adapters and len({peer.node for peer in seat.peers}) > 1:
        parts.append((_FILES / "infiniband.sh").read_text())
    return "\n".join([*parts, ""])


class JobProcess:
    """The process that is the job or, with a container, relays it. It holds the lease for as long as it lives."""

    def __init__(
        self,
        command: list[str],
        folder: WorkerFolder,
        assignment: Assignment,
        recorder: Recorder,
        ended: Callable[[], object],
    ) -> None:
        self._folder = folder
        self._process = subprocess.Popen(
            command,
            cwd=folder.code,
            env={**os.environ, MARK: assignment.worker_id},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=assignment.locks,
            start_new_session=True,
        )
        self.pid = self._process.pid
        self._pump = threading.Thread(target=recorder.pump, args=(self._process.stdout,), daemon=True)
        self._pump.start()
        threading.Thread(target=lambda: (self._process.wait(), ended()), daemon=True).start()

    @property
    def status(self) -> int | None:
        """As a shell gives it: 128 plus the number of a signal."""
        code = self._process.returncode
        return 128 - code if code is not None and code < 0 else code

    @property
    def is_past_setup(self) -> bool:
        return self._folder.started.exists()

    def drain(self, timeout_s: float = 10) -> None:
        """Wait for the last of its output."""
        self._pump.join(timeout_s)


def describe_status(status: int) -> str:
    if status - 128 in (signal.SIGKILL, signal.SIGTERM, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL):
        return f"was killed by {signal.Signals(status - 128).name} (status {status})"
    return f"exited with status {status}"
