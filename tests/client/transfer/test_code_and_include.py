import os

from gpuyard.client.snapshot import packer
from gpuyard.share import layout


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def test_the_code_comes_as_it_was_submitted_and_an_edited_copy_is_set_aside(idle, tmp_path):
    root = idle.project.root
    idle.project.write("src/ü: x.sh", "first").chmod(0o750)
    weights = idle.project.write("weights", os.urandom(packer._OWN_PACK_BYTES + 1)).read_bytes()
    (root / "outside").symlink_to("/no/such/place")
    submitted, run = files_in(root), idle.finished()
    idle.project.write("src/ü: x.sh", "second")

    code = tmp_path / "code"
    for _ in range(2):
        assert idle.cli("fetch", run, "--code", "--out", tmp_path).err == ""
    script = code / "src" / "ü: x.sh"
    assert (files_in(code), (code / "weights").read_bytes()) == (submitted, weights)
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("first", 0o750)
    assert os.readlink(code / "outside") == "/no/such/place"
    assert sorted(os.listdir(tmp_path)) == ["code", "logs", "metrics.jsonl", "output", "run.json"]

    script.write_text("fixed")
    assert "It is now in" in idle.cli("fetch", run, "--code", "--out", tmp_path).err
    assert (script.read_text(), (tmp_path / "previous/edited/code/src/ü: x.sh").read_text()) == ("first", "fixed")

    idle.cli("fetch", run, "--out", tmp_path)
    idle.cli("fetch", idle.finished(), "--out", tmp_path)
    assert (code.exists(), files_in(tmp_path / "previous" / run / "code")) == (False, submitted)


def test_a_users_own_code_folder_stays_and_damaged_code_leaves_nothing(idle, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "mine.py").touch()
    for run in (idle.finished(), idle.finished()):
        idle.cli("fetch", run, "--out", tmp_path)
    pack = next((idle.project.share / layout.PACKS).iterdir())
    pack.write_bytes(pack.read_bytes()[:-1] + b"?")
    assert "is damaged on the share" in idle.cli("fetch", run, "--code", "--out", tmp_path, status=3).err
    pack.unlink()
    assert "no longer has all the code" in idle.cli("fetch", run, "--code", "--out", tmp_path, status=3).err
    assert (files_in(tmp_path / "code"), list(tmp_path.glob(".code*"))) == (["mine.py"], [])


def test_include_chooses_among_the_results_and_a_later_fetch_adds_the_rest(idle, tmp_path):
    paths = layout.RunPaths(idle.finished())
    names = ["model/9/weights.pt", "model/8/weights.pt", "notes.txt"]
    idle.share.write({f"{paths.output(1)}/{name}": b"x" for name in names} | {paths.log(1, 0): b"log\n"})
    (idle.project.share / paths.output(1) / "best").symlink_to("model/9")
    cases = {
        ("*.pt", "!8/"): ["output/model/9/weights.pt"],
        ("model/8", "./logs/"): ["logs/rank-0.log", "output/model/8/weights.pt"],
        ("output/notes.txt",): ["output/notes.txt"],
        ("!output/",): ["logs/rank-0.log"],
        ("best",): ["output/model/9/weights.pt"],
    }
    for number, (patterns, expected) in enumerate(cases.items()):
        out = tmp_path / str(number)
        assert idle.cli("fetch", paths.run, "--out", out, *(f"--include={one}" for one in patterns)).err == ""
        assert files_in(out) == [*expected, "run.json"]
    assert (out / "output" / "best" / "weights.pt").exists()

    assert "matches `*.onnx`" in idle.cli("fetch", paths.run, "--out", out, "--include", "*.onnx").err
    assert "is not a pattern" in idle.cli("fetch", paths.run, "--include", "", status=2).err
    idle.cli("fetch", paths.run, "--out", out)
    assert ((out / "output" / "notes.txt").exists(), (out / "previous").exists()) == (True, False)
