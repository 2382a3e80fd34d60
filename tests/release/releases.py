"""The releases whose promises are held, and a way to run the code of each."""

import contextlib
import copy
import functools
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from gpuyard import __version__
from tests.support.ci import leave_to_ci
from tests.support.project import GUARD, ROOT, Project, end_processes_under, processes_under, until

RELEASES = {
    "0.1.0": "29bdfbc61b19f39e8bf58359f8cec4c62ed31389",
    "0.2.0": "ecac612e912912e4b663405e9fb01fe4cd651597",
    "0.3.0": "59bd1fdea5ba35c172de1e75d56b7b97edacfeb3",
}

PROGRAMS = Path(__file__).parent / "programs"


@dataclass(frozen=True)
class Code:
    """A checkout of gpuyard: a release's, or today's."""

    version: str
    tree: Path

    def program(self, script):
        """The command that runs a script with this gpuyard, and fails if any of another was imported."""
        return [sys.executable, str(PROGRAMS / "launch.py"), str(self.tree), str(script)]

    def client(self, project):
        """The same project, driven through this code's command line."""
        client = copy.copy(project)
        client.program = self.program(self.tree / "cli.py")
        return client

    @functools.cache  # noqa: B019
    def ask(self, script, *arguments):
        """The JSON that one of `programs` prints about this code."""
        command = [*self.program(PROGRAMS / script), *arguments]
        env = os.environ | {"PYTHONPATH": str(GUARD), "PYTHONDONTWRITEBYTECODE": ""}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def agent_on(self, share):
        """The name of this code's agent on a share, after a check that each file in it is this code's."""
        (path,) = share.glob(f"agents/*-{self.version}-*.zip")
        with zipfile.ZipFile(path) as archive:
            assert f'"{self.version}"' in archive.read("gpuyard/__init__.py").decode()
            names = [name for name in archive.namelist() if name.startswith("gpuyard/")]
            assert [name for name in names if archive.read(name) != (self.tree / name).read_bytes()] == []
        return path.stem


TODAY = Code(__version__, ROOT.resolve())


def side_by_side(release, question):
    """The answers of `question(code)` for the release and for today's code, both asked at once."""
    with ThreadPoolExecutor(2) as threads:
        return tuple(threads.map(question, (release, TODAY)))


def newest_unless_in_ci(release):
    """For tests of what a release offers. Each release passed them against the one before, and neither can change."""
    if release.version != list(RELEASES)[-1]:
        leave_to_ci("a later release offers all that this one does")
    return release


def unpack(version, folder):
    git = ["git", "-C", str(ROOT)]
    commit = RELEASES[version]
    if not shutil.which("git") or subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode:
        pytest.skip(f"needs git and a history that holds commit {commit[:7]}, which is release {version}")
    archive = subprocess.run([*git, "archive", commit], stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)  # Python has filters from 3.11.4 on
        files.extractall(folder)
    return Code(version, folder.resolve())


@contextlib.contextmanager
def scratch_project():
    """For fixtures that outlive one test."""
    with (
        tempfile.TemporaryDirectory(prefix="gpuyard-test-", ignore_cleanup_errors=True) as scratch,
        contextlib.closing(Project(Path(scratch).resolve(), forks=True)) as project,
    ):
        yield project


def agents_of(project, role):
    """The name of the agent from which each `agent` or `supervise` process was started."""
    commands = [command for command in processes_under(project.scratch).values() if f" {role} " in command]
    return sorted(Path(command.partition(f" {role} ")[0]).name for command in commands)


def stop_agents(project):
    def none_is_left():
        end_processes_under(project.scratch)
        return not processes_under(project.scratch)

    until(none_is_left)
