import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest

from gpuyard.remote.dialer import Dialer
from gpuyard.remote.route import find_route
from tests.remote.site import Site


@pytest.fixture(scope="package")
def site():
    """Not under `tmp_path`, which only its owner can enter."""
    folder = Path(tempfile.mkdtemp(prefix="gpuyard-site-"))
    folder.chmod(0o755)
    try:
        with contextlib.closing(Site(folder)) as site:
            site.start()
            yield site
    finally:
        shutil.rmtree(folder)


@pytest.fixture(params=["fabric", "openssh"])
def dial(request, here, lab):
    """Makes a Dialer for a host of the lab, once for each client."""
    return lambda host: Dialer(lambda: find_route(host), request.param)
