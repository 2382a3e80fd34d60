import json
import shutil
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from gpuyard.node.docker_info import DockerInfo, image_folders, parse
from gpuyard.node.examine import examine
from gpuyard.node.home import Home
from gpuyard.providers.checks import host_checks
from gpuyard.worker.images.docker import image_cache, make_room_for_images

CONTAINERD_STORE = [["driver-type", "io.containerd.snapshotter.v1"]]


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Docker's root and containerd's, which the real containerd reads from a config of ours."""
    if not (containerd := shutil.which("containerd")):
        pytest.skip("needs containerd (Debian: docker.io)")
    roots = [tmp_path / "docker", tmp_path / "containerd root"]
    for root in roots:
        root.mkdir()
    (tmp_path / "config.toml").write_text(f'version = 2\nroot = "{roots[1]}"\n[grpc]\naddress = "/system.sock"\n')
    (tmp_path / "containerd").write_text(f'#!/bin/sh\nexec {containerd} --config {tmp_path}/config.toml "$@"\n')
    (tmp_path / "containerd").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    return [str(root) for root in roots]


@pytest.mark.parametrize(
    ("store", "socket", "count"),
    [(True, "/system.sock", 2), (True, "", 2), (True, "/dockers-own.sock", 1), (False, "/system.sock", 1)],
)
def test_containerds_folder_is_watched_too_where_it_holds_the_images(folders, store, socket, count):
    status = CONTAINERD_STORE if store else [["Backing Filesystem", "extfs"]]
    said = {
        "ServerVersion": "29",
        "DockerRootDir": folders[0],
        "DriverStatus": status,
        "Containerd": {"Address": socket},
    }
    assert image_folders(parse(said), 60) == folders[:count]


def test_when_only_containerds_disk_is_full_doctor_warns_and_images_are_cleared(folders, tmp_path, monkeypatch):
    """The engine and the disks' figures are stand-ins."""

    class Usage(NamedTuple):
        total: int
        used: int
        free: int

    said = json.dumps({"ServerVersion": "29", "DockerRootDir": folders[0], "DriverStatus": CONTAINERD_STORE})
    (tmp_path / "docker.d").mkdir()
    (tmp_path / "docker.d" / "docker").write_text(f"#!/bin/sh\necho '{said}'\n")
    (tmp_path / "docker.d" / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'docker.d'}:{tmp_path}")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: Usage(2**40, 0, 0 if str(path) == folders[1] else 2**40))

    checks = host_checks("gpu1", examine(tmp_path, tmp_path, True), SimpleNamespace(share_gpus=False), False)
    assert [check.detail for check in checks if check.status != "ok"] == [f"0 B free in {folders[1]}"]

    home = Home(tmp_path / "home")
    image_cache(home).own("unused:1")
    make_room_for_images(home)
    assert not image_cache(home).owns("unused:1")


def test_the_blank_answer_for_an_engine_that_is_down_is_not_read_as_facts():
    assert parse({"ServerVersion": "", "MemoryLimit": False, "ServerErrors": ["Cannot connect"]}) == DockerInfo()
