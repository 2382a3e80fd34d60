import os
import subprocess
import zipfile
from dataclasses import replace

import pytest

from gpuyard import __version__
from gpuyard.agent import loader
from gpuyard.agent.bundle import Bundle, bundle
from gpuyard.providers import agent_upload
from gpuyard.providers.agent_stamp import AgentStamp, changed_at
from gpuyard.share.disk import DiskShare

OLD, NEW = AgentStamp("laptop", 100, ["keep"]), AgentStamp("desktop", 200, ["keep"])


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """As a checkout with that agent would. Returns the digest of the one that nodes then run."""

    def publish(digest, stamp, version=__version__):
        monkeypatch.setattr(agent_upload, "bundle", lambda: Bundle({"__main__.py": digest.encode()}, digest))
        monkeypatch.setattr(agent_upload, "own_stamp", lambda: stamp)
        monkeypatch.setattr(agent_upload, "__version__", version)
        agent_upload.publish_agent(DiskShare(tmp_path), publish.warnings.append)
        return (loader.unpack_newest(tmp_path, tmp_path / "node") / "__main__.py").read_text()

    publish.warnings = []
    return publish


def test_of_two_checkouts_with_one_version_the_newer_stays_and_the_other_is_told(publish, tmp_path):
    assert [publish(*one) for one in [("aa", OLD), ("bb", NEW)] * 2] == ["aa", "bb", "bb", "bb"]
    assert len(os.listdir(tmp_path / "agents")) == 2
    assert ["newer checkout" in warning for warning in publish.warnings] == [True]


def test_a_checkout_can_go_back_on_its_own_change(publish):
    publish("bb", NEW)
    assert publish("aa", replace(NEW, changed_at=50)) == "aa"


def test_an_agent_that_can_do_more_and_a_higher_version_both_count_before_any_time(publish):
    publish("bb", NEW)
    assert publish("aa", replace(OLD, features=["keep", "strict"])) == publish("bb", NEW) == "aa"
    assert publish("cc", OLD, "99.0") == publish("bb", NEW) == "cc"


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:-2000], lambda data: bytes(len(data)), lambda data: bytes(4096) + data[4096:]],
    ids=["emptied", "cut", "zeros", "one block"],
)
def test_a_damaged_agent_is_sent_again(tmp_path, damage):
    share, warnings = DiskShare(tmp_path), []
    agent_upload.publish_agent(share)
    (first,) = (tmp_path / "agents").iterdir()
    first.write_bytes(damage(first.read_bytes()))
    for _ in range(2):
        agent_upload.publish_agent(share, warnings.append)
    (second,) = (tmp_path / "agents").iterdir()
    with zipfile.ZipFile(second) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == bundle().files
    assert warnings == [f"The agent {first.name} was damaged on the share, and has been replaced."]


def test_a_later_releases_damaged_agent_does_not_keep_nodes_from_starting(publish, tmp_path):
    publish("cc", NEW, "99.0")
    next((tmp_path / "agents").iterdir()).write_bytes(b"")
    assert publish("aa", OLD) == "aa"


def test_a_fresh_clone_of_an_old_commit_is_old_until_it_is_edited(tmp_path):
    file = tmp_path / "agent.py"
    file.write_text("one")
    os.utime(file, (2e9, 2e9))
    assert changed_at(tmp_path, [file.name]) == 2e9
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm one"
    subprocess.run(
        commit, shell=True, cwd=tmp_path, check=True, env=os.environ | {"GIT_COMMITTER_DATE": "1000000000 +0000"}
    )
    assert changed_at(tmp_path, [file.name]) == 1e9
    file.write_text("other")
    assert changed_at(tmp_path, [file.name]) == file.stat().st_mtime
