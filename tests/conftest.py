import gc
import os
import runpy
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from gpuyard.share.disk import open_up
from tests.support.docker import Dockerd, add_ordinary_user
from tests.support.in_process import cli, here  # noqa: F401
from tests.support.project import GUARD, Project
from tests.support.slurm import Cluster, Site
from tests.support.sshd import Lab, find_sshd

runpy.run_path(str(GUARD / "sitecustomize.py"))
os.environ["NO_GCE_CHECK"] = "true"  # or TensorFlow asks a metadata address whether it is in a cloud
# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # likewise under nohup
gc.set_threshold(100_000)  # as in the command line: most objects come from imports, and are never garbage


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


def fail_if_skipped(report):
    """CI installs every part, so there a skip means that something went untested."""
    if report.skipped and os.environ.get("GPUYARD_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"Skipped, which is a failure here: {report.longrepr}"
    return report


@pytest.fixture
def project():
    """Not under `tmp_path`, which only its owner can enter: some hosts in the tests are another user."""
    scratch = Path(tempfile.mkdtemp(prefix="gpuyard-test-")).resolve()
    scratch.chmod(0o755)
    project = Project(scratch, forks=True)
    yield project
    project.close()
    open_up(scratch)
    shutil.rmtree(scratch, ignore_errors=True)


@pytest.fixture(scope="session")
def bundles(tmp_path_factory):
    return tmp_path_factory.mktemp("bundles")


@pytest.fixture
def lab(project, bundles):
    find_sshd()
    lab = Lab(project, bundles)
    yield lab
    lab.close()


@pytest.fixture(scope="session")
def dockerd():
    engine = Dockerd()
    yield engine
    engine.stop()


@pytest.fixture
def ordinary_user(project, lab, dockerd):
    add_ordinary_user(project, lab, dockerd)


@pytest.fixture(scope="session")
def cluster():
    cluster = Cluster()
    yield cluster
    cluster.stop()


@pytest.fixture
def site(cluster, project, lab):
    """The project's default stack is the Slurm cluster, by SSH to its login node."""
    site = Site(project, lab, cluster)
    site.declare()
    yield site
    cluster.clear()


@pytest.fixture(params=["local", "slurm"])
def provider(request, project):
    """The test runs on each. On Slurm, `project.local` declares a part of the cluster of that size."""
    if request.param == "slurm":
        project.local = request.getfixturevalue("site").stand_in_for_local
    return request.param
