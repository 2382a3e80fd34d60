import contextlib
import os
from types import SimpleNamespace

from gpuyard.node.home import NodeConfig
from gpuyard.plan.value import Plan
from gpuyard.runs.journal import Held
from gpuyard.share.disk import DiskShare
from gpuyard.share.layout import RunPaths
from gpuyard.worker.folder import Assignment, WorkerFolder
from gpuyard.worker.recording import recorder

LINES_A_SECOND = 20


def test_on_azure_a_minute_of_a_progress_bar_takes_few_writes_and_its_end_is_flushed(tmp_path, monkeypatch):
    paths, writes, said = RunPaths("run"), [], []
    DiskShare(tmp_path).write({paths.plan: b""})
    (folder := WorkerFolder(tmp_path / "run.1.0")).root.mkdir()
    config = NodeConfig(str(tmp_path), "gpu", "a", "", azure={"size": "any"})
    recording = recorder.Recorder(folder, Assignment("id", config, Plan("run", "run", "true"), 1, Held("", [], []), []))

    def chatter(seconds):
        for _ in range(round(seconds * LINES_A_SECOND)):
            said.append(f"[gpuyard] {len(said)}\n")
            recording.say(str(len(said) - 1))
        if len(said) >= 60 * LINES_A_SECOND:
            raise InterruptedError

    write_at = DiskShare.write_at
    monkeypatch.setattr(DiskShare, "write_at", lambda *arguments: writes.append(write_at(*arguments)))
    monkeypatch.setattr(recorder, "time", SimpleNamespace(sleep=chatter, monotonic=lambda: 0))
    chatter(1)
    with contextlib.suppress(InterruptedError):
        recording.keep_copying()
    recording.flush()
    assert len(writes) == 21
    assert (tmp_path / paths.log(1, 0)).read_text() == "".join(said)


def test_a_folder_in_place_of_the_metrics_file_uses_up_no_descriptors(tmp_path):
    folder, config = WorkerFolder(tmp_path / "run.1.0"), NodeConfig(str(tmp_path), "gpu", "a", "")
    (folder.control / "metrics.jsonl").mkdir(parents=True)
    recording = recorder.Recorder(folder, Assignment("id", config, Plan("run", "run", "true"), 1, Held("", [], []), []))
    before = len(os.listdir("/dev/fd"))
    for _ in range(10):
        recording.read_metrics()
    assert len(os.listdir("/dev/fd")) <= before
