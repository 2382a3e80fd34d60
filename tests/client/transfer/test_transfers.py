"""Packs on their way up, and results on their way down."""

import errno
import os
from dataclasses import replace

import pytest

from gpuyard.client.listener import Listener
from gpuyard.client.snapshot import source_file
from gpuyard.client.snapshot.packer import Packer
from gpuyard.client.transfer.download import Download, Item, items_below
from gpuyard.errors import HostError, Refused
from gpuyard.share import packs
from gpuyard.share.disk import DiskShare
from gpuyard.share.protocol import Entry, Upload


class Warnings(Listener, list):
    warn = list.append


@pytest.fixture
def share(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))
    (tmp_path / "share" / "output").mkdir(parents=True)
    return DiskShare(tmp_path / "share")


def fetch(share, into, listener=None):
    Download(share, into, Listener() if listener is None else listener).get(items_below(share, "output", "output"))


def test_a_fetch_that_was_cut_short_goes_on_where_it_stopped(share, tmp_path):
    data, sent = os.urandom(5 << 20), []
    (share.root / "output" / "model").write_bytes(data)

    class Breaks(DiskShare):
        def download(self, spans):
            for piece in super().download(spans):
                sent.append(len(piece) if isinstance(piece, bytes) else 0)
                yield piece
                if len(sent) == 3:
                    raise HostError("cut")

    with pytest.raises(HostError):
        fetch(Breaks(share.root), tmp_path / "out")
    assert not (tmp_path / "out" / "output" / "model").exists()
    for _ in range(2):
        fetch(Breaks(share.root), tmp_path / "out")
    assert [path.read_bytes() for path in (tmp_path / "out" / "output").iterdir()] == [data]
    assert sum(sent) == len(data)


def test_a_damaged_copy_is_fetched_again_and_damage_on_the_way_is_an_error(share, tmp_path):
    (share.root / "output" / "model").write_bytes(b"right")
    fetch(share, tmp_path / "out")
    copy = tmp_path / "out" / "output" / "model"
    times = (copy.stat().st_mtime_ns,) * 2
    copy.write_bytes(b"wrong")
    os.utime(copy, ns=times)
    fetch(share, tmp_path / "out")
    assert copy.read_bytes() == b"right"

    class Garbles(DiskShare):
        def download(self, spans):
            return (piece.upper() if isinstance(piece, bytes) else piece for piece in super().download(spans))

    with pytest.raises(HostError, match="does not match its checksum"):
        fetch(Garbles(share.root), tmp_path / "other")
    assert list((tmp_path / "other" / "output").iterdir()) == []


def test_a_fetch_writes_nothing_outside_its_folder(share, tmp_path):
    outside, output, out = tmp_path / "outside", share.root / "output", tmp_path / "out"
    outside.mkdir()
    (outside / "precious").write_text("mine")
    (output / "folder").mkdir()
    for name in ("folder/precious", "file"):
        (output / name).write_text("theirs")
    for name, target in {
        "latest": "file",
        "absolute": outside,
        "up": "../../outside",
        "a": "..",
        "b": "a/../outside",
    }.items():
        (output / name).symlink_to(target)
    os.mkfifo(output / "pipe")
    (out / "output").mkdir(parents=True)
    (out / "output" / "folder").symlink_to(outside)
    (out / "output" / "file").symlink_to(outside / "precious")

    fetch(share, out, warnings := Warnings())
    assert [path.read_text() for path in outside.iterdir()] == ["mine"]
    assert sorted(os.listdir(out / "output")) == ["a", "file", "folder", "latest"]
    assert (out / "output" / "latest").read_text() == "theirs"
    assert len(warnings) == 4
    with pytest.raises(HostError, match="outside"):
        Download(share, out, Listener()).get([Item("output/file", "../escaped", Entry("", "file"))])


def test_fetching_another_run_into_a_folder_neither_mixes_nor_loses_results(project):
    project.job('touch "$GPUYARD_OUTPUT/$GPUYARD_RUN"')
    first, second = (project.json("train", "--out", "../out")["id"] for _ in range(2))
    out = project.scratch / "out"
    assert os.listdir(out / "output") == [second]
    assert os.listdir(out / "previous" / first / "output") == [first]
    assert "is not a folder" in project.run("train", "--out", "job.yaml/out", status=2).stderr
    assert len(project.json("runs")) == 2


def test_a_file_that_changes_while_it_is_sent_is_refused_and_a_damaged_pack_is_noticed(share, tmp_path):
    (source := tmp_path / "data").write_text("before")
    packer = Packer(Listener())
    (digest,) = packer.input("data", source).snapshot.packs
    upload = Upload(digest, packer.packs[digest].size, packer.packs[digest].chunks)
    share.upload([upload])
    (share.root / digest).write_bytes((share.root / digest).read_bytes()[:-1] + b"\0")
    with pytest.raises(packs.DamagedPack):
        packs.unpack([share.root / digest], tmp_path / "unpacked", lambda _: None)

    source.write_text("afterwards")
    with pytest.raises(Refused, match="changed while"):
        share.upload([replace(upload, path="output/pack")])
    assert share.names("output") == []


@pytest.mark.parametrize("extra", [-1, 0, 1])
def test_a_large_file_travels_in_parts_and_an_edit_changes_one(share, tmp_path, monkeypatch, extra):
    part = 2 << 20
    monkeypatch.setattr(source_file, "PART_BYTES", part)
    monkeypatch.setattr("gpuyard.client.snapshot.sums.SETTLED_NS", -(10**9))
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))
    (folder := tmp_path / "data").mkdir()
    content = bytes(2 * part) + os.urandom(2 * part + extra)  # the first two parts are one and the same pack
    for name in ("a", "b"):
        (folder / name).write_bytes(content)
    (folder / "a").chmod(0o444)
    (folder / "a small one").write_text("small")
    packer = Packer(Listener())
    first = packer.input("data", folder).snapshot
    share.upload([Upload(digest, pack.size, pack.chunks) for digest, pack in packer.packs.items()])
    packs.unpack([share.root / digest for digest in first.packs], node := tmp_path / "node", lambda _: None)

    assert (first.files, first.size_bytes) == (3, 2 * len(content) + 5)
    assert (node / "a").read_bytes() == (node / "b").read_bytes() == content
    assert (node / "a").stat().st_mode & 0o777 == 0o444
    assert Packer(Listener()).input("data", folder).snapshot == first, "the same from the remembered sums"
    with (folder / "b").open("r+b") as file:
        file.write(b"edit")
    assert len(set(Packer(Listener()).input("data", folder).snapshot.packs) - set(first.packs)) == 1


def test_an_input_follows_links_that_leave_it(share, tmp_path):
    (tmp_path / "blob").write_text("weights")
    (tmp_path / "model" / "empty").mkdir(parents=True)
    (tmp_path / "model" / "file").symlink_to("../blob")
    packer = Packer(Listener())
    packer.input("model", tmp_path / "model")
    share.upload([Upload(digest, pack.size, pack.chunks) for digest, pack in packer.packs.items()])
    packs.unpack([share.root / digest for digest in packer.packs], tmp_path / "deep" / "node", lambda _: None)
    assert (tmp_path / "deep" / "node" / "file").read_text() == "weights"
    assert (tmp_path / "deep" / "node" / "empty").is_dir()


def test_nothing_is_ever_renamed_onto_a_file_that_may_be_open(share, monkeypatch):
    """SMB refuses that, so two clients that send one pack must not need it."""
    replace_file = os.replace

    def like_smb(source, target):
        if os.path.exists(target):
            raise OSError(errno.EBUSY, "sharing violation")
        replace_file(source, target)

    monkeypatch.setattr(os, "replace", like_smb)
    share.upload([Upload("output/pack", 4, lambda: [b"same"])] * 2)
    share.write({"output/beat": b"a long beat"})
    share.write({"output/beat": b"next"})
    assert {path.name: path.read_bytes() for path in (share.root / "output").iterdir()} == {
        "pack": b"same",
        "beat": b"next",
    }


def test_a_key_that_is_used_again_keeps_the_first_results_and_links_by_full_path_come_home(project):
    project.job('cd "$GPUYARD_OUTPUT"; mkdir d; echo $N > model; ln -s "$GPUYARD_OUTPUT/model" d/best')
    for number in "12":
        run = project.json("train", "--key=k", "--out=../out", f"--set=env.N={number}")["id"]
        project.run("rm", run)
    assert (project.scratch / "out" / "output" / "d" / "best").read_text() == "2\n"
    assert (project.scratch / "out" / "previous" / run / "output" / "model").read_text() == "1\n"


def test_data_get_leaves_a_link_that_is_in_its_way(project):
    project.write("set/train/one", "1")
    project.run("data", "put", "set", "work/set")
    (project.root / "back").mkdir()
    (project.root / "back" / "train").symlink_to(project.home)
    assert "back/train" in project.run("data", "get", "work/set", "back", status=2).stderr
