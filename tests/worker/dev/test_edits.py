"""A folder here and a working folder, joined by a real socket."""

import os
import py_compile
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from gpuyard.client.attach import sync
from gpuyard.worker.dev.edits import Editor
from gpuyard.worker.folder import WorkerFolder
from gpuyard.worker.visits.visitor import Visit
from gpuyard.worker.visits.wire import VisitRequest, Wire, in_thread

SHIPPED = ["a.py", "pkg/b.py"]


@pytest.fixture
def pair(tmp_path):
    here, folder, warnings = tmp_path / "here", WorkerFolder(tmp_path / "run.1.0"), []
    for name in SHIPPED:
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).write_text("x = 1")
    shutil.copytree(here, folder.code)
    near, far = socket.socketpair()
    editor, wire = Editor(folder, SHIPPED, lambda _: None), Wire.over(far)
    in_thread(lambda: (wire.receive(), editor.serve(wire)))
    sender = sync.FolderSync(here, (), Visit(Wire.over(near), VisitRequest("edit"), print), warnings.append)
    yield SimpleNamespace(here=here, there=folder.code, advance=sender.advance, warnings=warnings)
    near.shutdown(socket.SHUT_RDWR)
    near.close()
    far.close()


def test_files_and_folders_take_each_others_place(pair):
    (pair.here / "a.py").unlink()
    (pair.here / "a.py").mkdir()
    name = "a.py/new\nline é $x"
    (pair.here / name).write_bytes(content := os.urandom(5_000_000))
    shutil.rmtree(pair.here / "pkg")
    (pair.here / "pkg").touch()
    pair.advance()
    assert ((pair.there / name).read_bytes(), (pair.there / "pkg").read_bytes(), pair.warnings) == (content, b"", [])


def test_what_was_made_there_is_set_aside_each_time(pair):
    (pair.there / "out").mkdir()
    (pair.there / "out" / "model.pt").write_text("weights")
    (pair.here / "out").write_text("a file")
    for number in (1, 2):
        (pair.there / "a.py").write_text(f"there {number}")
        (pair.here / "a.py").write_text(f"here {number}")
        pair.advance()
    names = ["a.py", "a.worker-1.py", "a.worker-2.py", "out.worker-1/model.pt"]
    assert [(pair.there / name).read_text() for name in names] == ["here 2", "there 1", "there 2", "weights"]
    assert len(pair.warnings) == 3


def test_nothing_is_written_through_a_link(pair, tmp_path):
    shutil.move(pair.there / "pkg", tmp_path / "outside")
    (pair.there / "pkg").symlink_to(tmp_path / "outside")
    (pair.here / "pkg" / "b.py").write_text("x = 2")
    (pair.here / "c.py").write_text("after the failure")
    pair.advance()
    assert ((tmp_path / "outside" / "b.py").read_text(), (pair.there / "c.py").exists()) == ("x = 1", True)
    assert pair.warnings == ["Your change to pkg/b.py has not reached the worker: pkg is a link or a file there."]


def test_a_folder_that_has_gone_deletes_nothing_and_a_huge_file_is_named(pair, monkeypatch):
    moved = pair.here.rename(pair.here.with_name("moved"))
    pair.advance()
    moved.rename(pair.here)
    monkeypatch.setattr(sync, "MAX_FILE_BYTES", 10)
    (pair.here / "a.py").write_text("x" * 11)
    pair.advance()
    pair.advance()
    assert [(pair.there / name).read_text() for name in SHIPPED] == ["x = 1"] * 2
    assert ["cannot be read" in pair.warnings[0], *pair.warnings[1:]] == [
        True,
        "Changes to a.py are not sent, since it is larger than 10 B.",
    ]


def test_python_sees_an_edit_of_the_same_size_in_the_same_second(pair):
    os.utime(pair.there / "a.py")
    py_compile.compile(pair.there / "a.py")
    (pair.here / "a.py").write_text("x = 2")
    pair.advance()
    assert subprocess.check_output([sys.executable, "-c", "import a; print(a.x)"], cwd=pair.there) == b"2\n"
