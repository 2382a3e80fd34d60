"""Where a `run:` input is found, and what a worker gets of it."""

import os
import threading
from pathlib import Path

import pytest

from gpuyard.node.home import Home
from gpuyard.plan.value import Plan, Shape
from gpuyard.runs.journal import Attempt, Outcome, Step
from gpuyard.runs.kept import KeptIndex
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare, open_up
from gpuyard.share.protocol import Entry
from gpuyard.share.records import seal
from gpuyard.worker.failure import SetupFailure
from gpuyard.worker.staging import run_inputs

RUN = "prepare-5d41402a"
PATHS = layout.RunPaths(RUN)


def put(folder, files):
    """A text like `-> target` is a link."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if text.startswith("-> "):
            (folder / name).symlink_to(text[3:])
        else:
            (folder / name).write_text(text)


def contents(folder):
    return {
        str(path.relative_to(folder)): f"-> {os.readlink(path)}" if path.is_symlink() else path.read_text()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


class Earlier:
    """The run whose results are asked for, and a node that asks."""

    def __init__(self, folder):
        self.share, self.home = DiskShare(folder / "share"), Home(folder / "home")
        self.share.root.mkdir()
        self.home.root.mkdir()
        self.attempts, self.said = [], []

    def attempt(self, output=None, kept=(), checkpoints=None, folders=()):
        number = len(self.attempts) + 1
        put(self.share.make_folder(PATHS.output(number)), output or {})
        put(self.share.make_folder(PATHS.checkpoints), checkpoints or {})
        counts = [self._keep(number, rank, files) for rank, files in enumerate(kept)]
        outputs = len(self.share.names(PATHS.output(number)))
        self.attempts.append(Attempt(number, ["a"], Outcome("succeeded"), outputs=outputs, kept=counts))
        plan = Plan(RUN, "prepare", "true", shape=Shape(workers=2), checkpoints=list(folders))
        step = Step("ended", number, attempts=self.attempts)
        self.share.write({PATHS.plan: seal(plan), PATHS.record(layout.step_record(number)): seal(step)})

    def _keep(self, number, rank, files):
        entries = []
        for name, text in files.items():
            if text.startswith("-> "):
                entries.append(Entry(name, "link", target=text[3:]))
            else:
                entries.append(Entry(name, "file", len(text), 0o755 if name.endswith(".sh") else 0o644, 10**18))
                self.share.write({PATHS.kept_file(number, rank, name): text.encode()})
        self.share.write({PATHS.kept_index(number, rank): seal(KeptIndex(entries))})
        return len(self.share.names(PATHS.kept(number, rank)))

    def get(self, path="", in_container=True):
        place = f"{RUN}/{path}".rstrip("/")
        return Path(run_inputs.run_input("data", place, self.share, self.home, in_container, self.said.append))

    def refusal(self, path=""):
        with pytest.raises(SetupFailure) as failure:
            self.get(path)
        return str(failure.value).removeprefix("cannot find input data: ")


@pytest.fixture
def earlier(tmp_path, monkeypatch):
    monkeypatch.setattr(run_inputs, "CACHED_S", -1)
    yield Earlier(tmp_path)
    open_up(tmp_path)


def test_a_container_gets_the_last_attempts_output_where_it_lies(earlier):
    earlier.attempt({"tokens/a": "old"})
    earlier.attempt({"tokens/a": "new", "tokens/last": "-> a"}, kept=[{"notes": "n"}])
    assert earlier.get() == earlier.share.root / PATHS.output(2)
    assert earlier.get("tokens") == earlier.share.root / PATHS.output(2) / "tokens"


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("both", "output"),
        ("data/train.bin", "kept"),
        ("out/ckpt.pt", "checkpoint"),
        ("ckpt.pt", "checkpoint"),
        ("output/both", "output"),
        ("workdir/both", "kept too"),
        ("workdir/out/ckpt.pt", "checkpoint"),
        ("workdir-1/shard", "rank 1"),
        ("checkpoints/ckpt.pt", "checkpoint"),
        ("output/literal", "kept under output/"),
    ],
)
def test_a_path_is_sought_in_the_output_the_kept_files_the_checkpoints_and_a_fetched_folder(earlier, path, text):
    kept = {"both": "kept too", "data/train.bin": "kept", "output/literal": "kept under output/"}
    output = {"both": "output", "literal": "no"}
    earlier.attempt(output, [kept, {"shard": "rank 1"}], {"ckpt.pt": "checkpoint"}, folders=["out"])
    found = earlier.get(path)
    assert (found.name, found.read_text()) == (Path(path).name, text)


def test_an_empty_output_gives_way_to_the_working_folder_with_its_checkpoint_folders(earlier):
    earlier.attempt(kept=[{"out/log": "l"}], checkpoints={"out/a/1": "one", "b/2": "two"}, folders=["out/a", "b"])
    assert contents(earlier.get()) == {"out/log": "l", "out/a/1": "one", "b/2": "two"}


def test_an_attempt_that_kept_nothing_gives_way_to_the_last_that_did(earlier):
    earlier.attempt(kept=[{"model": "first"}])
    earlier.attempt()
    assert earlier.get("model").read_text() == "first"


def test_kept_files_are_copied_once_read_only_and_with_their_modes_times_and_links(earlier):
    files = {"12:00 Ü": "x", "run.sh": "true", "deep/last": "-> ../run.sh", "system": "-> /etc/hosts"}
    earlier.attempt(kept=[{"other": "o", **{f"data/{name}": text for name, text in files.items()}}])
    copy = earlier.get("data")
    assert contents(copy) == files
    assert [(copy / name).stat().st_mode & 0o777 for name in (".", "deep", "run.sh", "12:00 Ü")] == [0o555] * 3 + [
        0o444
    ]
    assert (copy / "run.sh").stat().st_mtime_ns == 10**18
    assert "copying input data: 1 B of 5 B" in earlier.said
    earlier.said.clear()
    assert earlier.get("data") == copy
    assert not any(text.startswith("copying") for text in earlier.said)


@pytest.mark.parametrize("seen_as", ["/gpuyard/output", f"/mnt/elsewhere/{PATHS.output(1)}"])
def test_links_by_the_path_that_the_job_saw_still_lead_to_their_files(earlier, seen_as):
    earlier.attempt({"epoch9/w": "9", "best": f"-> {seen_as}/epoch9"})
    assert earlier.get("best/w").read_text() == "9"
    assert contents(earlier.get()) == {"epoch9/w": "9", "best": "-> epoch9"}


def test_a_link_that_leaves_the_input_is_replaced_by_what_it_leads_to(earlier):
    links = {"model/w": "-> ../blobs/1", "model/c": "-> /gpuyard/code/config", "model/all": "-> ..", "model/x": "-> x"}
    earlier.attempt({"blobs/1": "weights", **links}, kept=[{"config": "c", "link": "-> ../output/blobs"}])
    copy = earlier.get("model")
    assert [(copy / name).read_text() for name in ("w", "c", "all/blobs/1")] == ["weights", "c", "weights"]
    assert not (copy / "w").is_symlink()
    assert contents(earlier.get("link")) == {"1": "weights"}


def test_a_job_on_the_host_gets_a_copy_unless_that_is_large(earlier, monkeypatch):
    monkeypatch.setattr(run_inputs, "GUARDED_BYTES", 5)
    earlier.attempt({"small": "12345", "large": "123456"})
    assert earlier.get("small", in_container=False).is_relative_to(earlier.home.cache)
    assert earlier.get("large", in_container=False).is_relative_to(earlier.share.root)


def test_a_missing_path_is_refused_with_what_the_run_has(earlier):
    earlier.attempt({"tokens/a": "12", "away": "-> /data/x"}, kept=[{"data/train.bin": "123"}])
    assert earlier.refusal("token") == (
        f"{RUN} has no token. Its output/ has 2 files, 2 B in all: tokens/a (2 B), away (0 B). "
        "Its workdir/ has data/train.bin (3 B)."
    )
    assert earlier.refusal("tokens/a/b").startswith(f"{RUN} has no tokens/a/b.")
    assert earlier.refusal("away") == f"output/away of {RUN} is a link to /data/x, outside its results."


def test_a_run_that_left_nothing_is_refused_as_is_one_that_is_gone(earlier):
    assert earlier.refusal() == f"{RUN} has been removed."
    earlier.attempt()
    assert earlier.refusal() == f"{RUN} has no results. It wrote nothing to $GPUYARD_OUTPUT, and kept no files."


def test_a_folder_of_which_a_file_was_not_saved_is_refused(earlier):
    earlier.attempt(kept=[{"data/a": "1", "data/b": "22"}])
    earlier.share.remove([PATHS.kept_file(1, 0, "data/b")])
    assert earlier.refusal("data") == f"{RUN} did not save data/b (2 B). Its warnings say why."
    assert earlier.get("data/a").read_text() == "1"


@pytest.mark.parametrize("late", [f"{PATHS.output(1)}/a", PATHS.kept_index(1, 0), PATHS.record(layout.step_record(1))])
def test_what_this_node_does_not_see_yet_is_waited_for(earlier, monkeypatch, late):
    monkeypatch.setattr(run_inputs, "CACHED_S", 60)
    earlier.attempt({"a": "output"}, kept=[{"a": "kept", "b": "kept"}], checkpoints={"b": "checkpoint"})
    path, hidden = earlier.share.root / late, earlier.share.root / "hidden"
    path.rename(hidden)
    threading.Timer(0.1, hidden.rename, [path]).start()
    assert [earlier.get(name).read_text() for name in "ab"] == ["output", "kept"]
