"""Real MPI libraries, which .ci/install/mpi.sh installs, and an image that has Open MPI but neither Python nor bash."""

import contextlib
import ctypes
import io
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support.engines import environment_of

SUM = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **words) {
    int rank, size, sum;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("rank %d of %d on %s as %d: sum %d\n", rank, size, getenv("GPUYARD_NODE"), getuid(), sum);
    return MPI_Finalize();
}
"""


def path_with_open_mpi(version):
    if version == 5:
        return f"{environment_of('openmpi')}/bin:/usr/bin:/bin"
    if not (shutil.which("mpicc.openmpi") and Path("/usr/lib/python3/dist-packages/mpi4py").is_dir()):
        pytest.skip("needs Open MPI 4 (Debian 12: openmpi-bin, libopenmpi-dev and python3-mpi4py)")
    return "/usr/bin:/bin"


@contextlib.contextmanager
def network_with_an_interface():
    """The daemons of Open MPI 5 refuse `lo`. So this thread and what it starts get a network with one more."""
    libc, new_network = ctypes.CDLL(None), 0x40000000
    with open("/proc/thread-self/ns/net") as before:
        if os.geteuid() or libc.unshare(new_network):
            pytest.skip("needs root, for a network namespace")
        try:
            steps = (
                "link set lo up",
                "link add test0 type bridge",
                "addr add 127.9.0.1/24 dev test0",
                "link set test0 up",
            )
            subprocess.run(["ip", "-batch", "-"], input="\n".join([*steps, ""]), text=True, check=True)
            yield
        finally:
            libc.setns(before.fileno(), new_network)


def image_files(scratch):
    """As a tar file. Its program `sum` adds up the ranks."""
    path_with_open_mpi(4)
    subprocess.run(["mpicc.openmpi", "-x", "c", "-o", scratch / "sum", "-"], input=SUM, text=True, check=True)
    tools = ["sh", "cat", "chmod", "env", "id", "mkdir", "mv", "rm", "sleep", "true", "mpirun", "orted", "ompi_info"]
    files = {f"/bin/{tool}": shutil.which(tool, path="/usr/bin:/bin") for tool in tools} | {"/bin/sum": scratch / "sum"}
    plugins = [*Path("/usr/lib").glob("*/openmpi/lib/openmpi3/*.so"), *Path("/usr/lib").glob("*/pmix2/lib/pmix/*.so")]
    texts = [*Path("/usr/share/openmpi").glob("help-*"), *Path("/etc/openmpi").iterdir()]
    linked = subprocess.run(["ldd", *files.values(), *plugins], capture_output=True, text=True).stdout
    files |= {str(path): path for path in (*plugins, *texts, *re.findall(r"(/\S+) \(0x", linked))}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", dereference=True) as archive:
        scratch_folder = tarfile.TarInfo("tmp")
        scratch_folder.type, scratch_folder.mode = tarfile.DIRTYPE, 0o1777
        archive.addfile(scratch_folder)
        for name, path in files.items():
            archive.add(path, name.lstrip("/"))
    return buffer.getvalue()
