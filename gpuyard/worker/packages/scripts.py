"""Run the installer's scripts with the job's own Python, where the job will run."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuyard.plan.container import MARK, inside
from gpuyard.plan.scripts import variables_script
from gpuyard.plan.worker import Folders
from gpuyard.worker.failure import SetupFailure
from gpuyard.worker.preparation import Preparation
from gpuyard.worker.runtimes.base import Runtime

_PACKAGE = "installer"  # here, and in the control folder
# The current folder is the job's code, whose modules must not stand in for the standard library's.
_START = "import sys; sys.path[0] = sys.argv[1]; __import__(sys.argv[2], fromlist=['main']).main()"
_NO_PYTHON = 99  # a status that neither a shell nor Docker gives


class Scripts:
    def __init__(
        self, preparation: Preparation, runtime: Runtime, folders: Folders, image: str, creating: threading.Lock
    ) -> None:
        self._preparation = preparation
        self._runtime = runtime
        self._folders = folders
        self._image = image
        self._creating = creating
        self.folder = preparation.folder.control / _PACKAGE

    def seen(self, layer: Path) -> Folders:
        """The worker's folders as its job will see them."""
        folders = replace(self._folders, packages=str(layer))
        return inside(folders) if self._image else folders

    def run(self, name: str, request: object, failure: str) -> Any:
        """The script reads its request from a file, and writes its answer to one. What it prints goes to the log."""
        folder, plan = self._preparation.folder, self._preparation.assignment.plan
        shutil.copytree(Path(__file__).with_name(_PACKAGE), self.folder, dirs_exist_ok=True)
        (self.folder / "request.json").write_text(json.dumps(request))
        command, seen = self._runtime.script_runner(self._folders, self._image)
        variables = {"PATH": plan.host_path} if plan.host_path and not plan.image else {}
        variables |= {"GPUYARD_CACHE": seen.cache} | plan.env | plan.sweep_values
        variables |= {secret: self._preparation.secrets[secret] for secret in plan.secrets}
        for own in ("EUID", "UID"):  # setting these restarts the shell
            variables.pop(own, None)
        script = variables_script(variables) + (
            f"python=$(command -v python3 || command -v python) || exit {_NO_PYTHON}\n"
            f'exec "$python" {shlex.join(["-c", _START, seen.control, f"{_PACKAGE}.{name}"])} </dev/null\n'
        )
        with self._creating:
            process = subprocess.Popen(
                command,
                cwd=folder.code,
                env={**os.environ, MARK: self._preparation.assignment.worker_id},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        with process:
            assert process.stdin
            assert process.stdout
            with contextlib.suppress(BrokenPipeError), process.stdin:  # then its output says why
                process.stdin.write(os.fsencode(script))  # on its input, since it holds the secrets
            self._preparation.recorder.pump(process.stdout)
        self._runtime.give_back(self._folders, self._image)
        if process.returncode == _NO_PYTHON:
            where = f"the image {plan.image}" if plan.image else "its node"
            raise SetupFailure(f"cannot install its packages, since {where} has no python3 on the job's PATH.")
        if process.returncode:
            raise SetupFailure(failure)
        return json.loads((self.folder / "answer.json").read_text())
