import threading

import pytest

from gpuyard.plan.value import Packages
from gpuyard.share.disk import DiskShare
from gpuyard.worker.packages import saved
from gpuyard.worker.packages.saved import SavedLayers
from tests.support.project import until

CLAIM = "images/packages-d/building-a-"


@pytest.fixture
def share(tmp_path):
    (tmp_path / "share").mkdir()
    return DiskShare(tmp_path / "share")


def layers(share, said=None):
    return SavedLayers(share, Packages("d"), (said if said is not None else []).append)


def test_a_layer_comes_back_with_its_modes_and_links_and_is_not_found_while_it_is_being_saved(share, tmp_path):
    (layer := tmp_path / "layer" / "bin").mkdir(parents=True)
    (layer / "tool").write_text("run")
    (layer / "tool").chmod(0o750)
    (layer / "other").symlink_to("tool")
    share.write({"images/packages-d/a-1/0123.abcd.part": b"half"})
    assert layers(share).find("a-") is None
    layers(share).save("a-2", layer.parent)
    layers(share).load(layers(share).find("a-"), tmp_path / "loaded")
    other = tmp_path / "loaded" / "bin" / "other"
    assert (other.is_symlink(), other.read_text(), other.stat().st_mode & 0o777) == (True, "run", 0o750)


def test_a_node_waits_for_as_long_as_another_builds(share, monkeypatch):
    monkeypatch.setattr(saved, "_LOOK_S", 0.01)
    said, order = [], []

    def second():
        with layers(share, said).turn_to_build("a-", "two"):
            order.append("two")

    with layers(share).turn_to_build("a-", "one"):
        (waiting := threading.Thread(target=second)).start()
        until(lambda: "waiting for its packages, which one is installing" in said)
        order.append("one")
    waiting.join()
    assert (order, share.missing([CLAIM])) == (["one", "two"], [CLAIM])


@pytest.mark.parametrize(("builder", "patience_s"), [("gone", 0), ("here", 3600)])
def test_a_claim_is_taken_over_when_its_node_is_silent_and_at_once_by_its_own_node(
    share, monkeypatch, builder, patience_s
):
    monkeypatch.setattr(saved, "PATIENCE_S", patience_s)
    share.write({f"{CLAIM}/beat": f"{builder} 00".encode()})
    with layers(share).turn_to_build("a-", "here"):
        assert not share.missing([CLAIM])
    assert share.missing([CLAIM])
