import json
import re
import socket
import threading

import pytest

from gpuyard import api
from tests.support.project import ROOT, until


def test_the_documented_example_runs_in_a_new_project(cli, project, monkeypatch, capsys):
    cli("init", new := project.scratch / "new")
    monkeypatch.chdir(new)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "api.md").read_text(), re.S):
        exec(block, names)
    assert "step 500: test loss" in capsys.readouterr().out
    assert names["state"].metrics["step"] == 1000
    assert len(json.loads((names["folder"] / "output" / "model.json").read_text())["weights"]) == 5
    assert names["best"].sweep_values.keys() == {"LR"}
    assert [run.id for run in api.find_sweep("last")] == [run.id for run in names["runs"]]
    with pytest.raises(api.Refused, match="find_sweep"):
        api.find("last")


def test_a_run_outlives_a_timeout_and_a_reader_who_leaves_and_can_be_cancelled(here, capsys):
    here.job('echo "$TEXT"; sleep 600')
    run = api.submit(settings={"env.TEXT": "[a, 'b'] $HOME"}, key="once")
    assert api.submit(key="once").id == api.find("last").id == run.id
    lines = run.logs(follow=True)
    assert next(lines) == api.LogLine(run.id, 1, 0, "[a, 'b'] $HOME")
    del lines
    until(lambda: "gpuyard-logs" not in [thread.name for thread in threading.enumerate()])
    with pytest.raises(TimeoutError, match="still running"):
        run.wait(timeout_s=0.1)
    assert run.status().state == "running"
    assert run.cancel().state == run.wait().state == "cancelled"
    with pytest.raises(api.Refused, match="no rank 1"):
        list(run.logs(rank=1))
    assert capsys.readouterr() == ("", "")


def test_a_failed_run_is_a_result_and_its_long_log_arrives_whole(here):
    here.job("seq 400000; exit 3")
    run = api.submit()
    state = run.wait()
    assert (state.state, state.reason, state.exit_code) == ("failed", "exit", 3)
    assert [line.text for line in run.logs()][:400_000] == [str(number) for number in range(1, 400_001)]


def test_a_range_or_an_array_is_swept_by_its_values(here):
    numpy = pytest.importorskip("numpy")
    here.job("true")
    runs = api.submit_sweep(settings={"sweep": {"N": numpy.arange(5, 7)}, "sweep.X": range(1)})
    assert [run.wait().sweep_values for run in runs] == [{"N": "5", "X": "0"}, {"N": "6", "X": "0"}]


def test_a_sweeps_key_does_not_pass_one_of_its_runs_off_as_the_whole(here):
    here.job("true")
    api.submit_sweep(settings={"sweep.LR": [0.1, 0.2]}, key="once")
    with pytest.raises(api.Refused, match="used before, for the sweep"):
        api.submit(key="once")


def test_bad_input_is_refused_before_anything_starts(here):
    with pytest.raises(api.Refused, match="cannot be read"):
        api.submit()
    here.job("true")
    with pytest.raises(api.Refused, match="Did you mean `workers`"):
        api.submit(settings={"wokers": 2})
    with pytest.raises(api.Refused, match="submit_sweep"):
        api.submit(settings={"sweep.LR": [0.1, 0.2]})
    with pytest.raises(api.Refused, match="no runs yet"):
        api.find("last")


def test_a_worker_is_taken_entered_reached_and_given_back(here):
    here.job("false", setup="export FROM_SETUP=yes")
    worker = api.dev()
    done = worker.exec(["sh", "-c", "cat > made; echo $FROM_SETUP; exit 4"], stdin=b"typed")
    assert (done.returncode, done.stdout) == (4, b"yes\n")
    with socket.create_server(("127.0.0.1", 0)) as server, worker.forward(server.getsockname()[1]) as found:
        assert found.url == f"http://127.0.0.1:{server.getsockname()[1]}/"  # on this host it needs no tunnel
    assert worker.give_back().state == "succeeded"
    assert (worker.fetch() / "workdir" / "made").read_text() == "typed"
