"""A worker in a Docker container."""

import json
import os
import signal
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuyard.node import commands, docker_info, hardware, infiniband
from gpuyard.plan import container
from gpuyard.plan.seat import Seat
from gpuyard.plan.worker import Folders
from gpuyard.worker.failure import SetupFailure
from gpuyard.worker.folder import Assignment
from gpuyard.worker.runtimes import docker_fit, processes
from gpuyard.worker.runtimes.host import HostRuntime
from gpuyard.worker.runtimes.termination import Process

_DEADLINE_S = 60.0
_RECLAIM_S = 600.0
_NEVER_TYPED = "ctrl-^,ctrl-^,ctrl-],ctrl-^"


class DockerRuntime:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._name = f"gpuyard-{assignment.worker_id}"
        self._control = Path()
        self._image_user = ""
        self._warnings: list[str] = []
        # Asked while the worker's files are unpacked, since each call to Docker delays the start.
        self._info = ThreadPoolExecutor(1).submit(docker_info.ask, _DEADLINE_S)

    def adapt(self, seat: Seat) -> Seat:
        seat, self._warnings = docker_fit.fit(self._assignment.plan, seat, self._info.result())
        return seat

    def create(self, folders: Folders, image: str) -> tuple[list[str], Folders]:
        node, info = hardware.simulate(0), self._info.result()
        machine = container.ContainerHost(
            self._user,
            node.memory_bytes,
            node.cpus,
            self._assignment.gpu_uuids,
            infiniband=os.path.isdir("/dev/infiniband"),
            nccl_files=infiniband.nccl_files(infiniband.infiniband_adapters()),
            groups=[] if info.is_rootless else sorted(set(os.getgroups()) - {os.getgid()}),
            is_rootless=info.is_rootless,
            limits_cpus=info.limits_cpus,
            limits_memory=info.limits_memory,
        )
        self._write_accounts(folders)
        arguments = container.create_arguments(
            self._assignment.plan, self._assignment.worker_id, image, folders, machine
        )
        with ThreadPoolExecutor(1) as thread:
            inspected = thread.submit(_user_of, image)
            answer = _docker("create", *arguments)
        if answer.status:
            raise SetupFailure(f"could not create its container: {answer.complaint}")
        self._control, self._image_user = Path(folders.control), inspected.result()
        if not _is_root(self._image_user):
            (self._control / "image-has-user").touch()
        return ["docker", "start", "--attach", self._name], container.inside(folders)

    def script_runner(self, folders: Folders, image: str) -> tuple[list[str], Folders]:
        accounts, user = self._write_accounts(folders), "0:0" if self._assignment.plan.root else self._user
        if not _is_root(_user_of(image)):
            Path(folders.control, "image-has-user").touch()
        arguments = container.script_arguments(self._assignment.worker_id, image, folders, user, accounts)
        return ["docker", "run", *arguments], container.inside(folders)

    def enter(self, with_terminal: bool, variables: Sequence[str]) -> list[str]:
        # Docker's own keys for leaving begin with Ctrl-P, which it would hold back from the shell.
        terminal = ["--tty", f"--detach-keys={_NEVER_TYPED}"] if with_terminal else []
        return ["docker", "exec", "--interactive", *terminal, *(f"--env={name}" for name in variables), self._name]

    def pids(self) -> list[int]:
        if self._info.result().cgroup_driver == "none":  # `docker top` reads the container's cgroup
            first = _docker("container", "inspect", "--format={{.State.Pid}}", self._name).out.strip()
            return [int(first), *processes.descendants(int(first))] if first.isdecimal() and int(first) else []
        return [int(word) for word in _docker("top", self._name, "-o", "pid").out.split() if word.isdecimal()]

    def send(self, pids: Sequence[int], number: signal.Signals) -> None:
        of_root = []
        for pid in pids:
            try:
                os.kill(pid, number)
            except PermissionError:
                of_root.append(processes.inner_pid(pid))
            except ProcessLookupError:
                pass
        if of_root:
            _docker("exec", self._name, "/bin/sh", "-c", f"kill -{number.value} {' '.join(of_root)}")

    def begin_stop(self) -> list[Process] | None:
        pids = self.pids()
        found = processes.describe(pids)
        # An engine in a virtual machine, as Docker Desktop's is, gives ids that mean other processes here.
        first = [one for one in found if container.FIRST_PROCESS in one.arguments and one.parent not in pids]
        if pids and not first:
            return None
        try:
            (self._control / "stopping").touch()
        except OSError:  # then the container would end with its shell
            return None
        return [one for one in found if one not in first]

    def image_user(self) -> str:
        runs_as_root = self._assignment.plan.root or self._user.startswith("0:")
        if _is_root(self._image_user):
            return "" if runs_as_root else "root"
        return self._image_user

    def warnings(self) -> list[str]:
        return self._warnings

    def terminate(self) -> bool:
        return commands.run(["docker", "kill", "--signal=TERM", self._name], 3).status == 0

    def ran_out_of_memory(self) -> bool:
        answer = _docker("container", "inspect", "--format={{json .State}}", self._name)
        return answer.status == 0 and bool(json.loads(answer.out).get("OOMKilled"))

    def reap(self, job_pid: int) -> None:
        """The container's first process does."""

    def give_back(self, folders: Folders, image: str) -> None:
        """On SMB this fails, but there the mount decides the owner.

        In a rootless engine every job is root, and can give files away, as `tar` does with an archive's owners.
        """
        if image and os.getuid() and (self._assignment.plan.root or self._info.result().is_rootless):
            arguments = container.reclaim_arguments(self._assignment.worker_id, image, folders, self._user)
            commands.run(["docker", "run", *arguments], _RECLAIM_S)

    def destroy(self) -> None:
        HostRuntime(self._assignment).destroy()  # this works even if Docker hangs
        remove_containers(self._assignment.worker_id)

    def _write_accounts(self, folders: Folders) -> list[str]:
        """Returns the files' names."""
        accounts = container.accounts(self._assignment.plan, self._user)
        for name, text in accounts.items():
            Path(folders.control, name).write_text(text)
        return list(accounts)

    @property
    def _user(self) -> str:
        return "0:0" if self._info.result().is_rootless else f"{os.getuid()}:{os.getgid()}"


def remove_containers(worker_id: str) -> bool:
    """True if none is left for certain."""
    listed = _docker("ps", "--all", "--quiet", f"--filter=label={container.LABEL}={worker_id}")
    found = listed.out.split()
    return (_docker("rm", "--force", "--volumes", *found) if found else listed).status == 0


def _user_of(image: str) -> str:
    return _docker("image", "inspect", "--format={{.Config.User}}", image).out.strip()


def _is_root(user: str) -> bool:
    return user.partition(":")[0] in ("", "root", "0")


def _docker(*arguments: str) -> commands.Result:
    return commands.run(["docker", *arguments], _DEADLINE_S)
