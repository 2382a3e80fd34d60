"""Metrics from event files and from the log, of jobs that know nothing of gpuyard."""

import json

from tests.support.project import until

EVENTS = """
    import os, time, sys
    sys.modules["tensorflow"] = None  # TensorBoard would import it, which takes seconds, and writes the same without
    from tensorboard.summary import Writer

    def log(folder, step, **values):
        writer = writers[folder] = writers.get(folder) or Writer(os.path.expandvars(folder))
        for name, value in values.items():
            writer.add_scalar(name, value, step)
        writer.flush()

    writers = {}
"""


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_scalars_in_the_output_the_checkpoints_and_the_working_folder_are_seen_while_the_job_runs(project):
    body = """
    log("$GPUYARD_OUTPUT/tb", 1, a=0.1)
    log("$GPUYARD_CHECKPOINTS/tb", 1, b=2)
    log("logs/train", 1, loss=0.5)
    log("logs/validation", 1, loss=0.7)
    while not os.path.exists(os.environ["GO"]):
        time.sleep(0.1)
    log("logs/validation", 2, loss=0.3)
    """
    go = project.scratch / "go"
    project.job(python=EVENTS + body, env={"GO": str(go)}, require={"validation/loss": "<= 0.3", "a": "<= 0.1"})
    run = project.submit()
    live = {"step": 1, "a": 0.1, "b": 2, "loss": 0.5, "validation/loss": 0.7}
    until(lambda: project.json("status", run)["metrics"] == live)
    go.touch()
    assert project.json("wait", run)["metrics"] == live | {"step": 2, "validation/loss": 0.3}
    project.run("fetch", run, "--out=../results")
    assert rows_of(project.scratch / "results" / "metrics.jsonl")[-1] == {"step": 2, "validation/loss": 0.3}
    project.run("report", run, "--out=../report.html")
    assert "validation/loss" in (project.scratch / "report.html").read_text()


def test_the_jobs_own_metrics_win_and_its_file_stays_as_it_wrote_it(project):
    body = """
    log("logs", 7, loss=9, accuracy=0.5)
    open(os.environ["GPUYARD_METRICS"], "a").write('{"step": 1, "loss": 0.25}\\n')
    log("logs", 8, loss=8, lr=3)
    print("loss 7 lr 4")
    """
    project.job(python=EVENTS + body, metrics={"loss": r"loss (\d)", "lr": r"lr (\d)"})
    run = project.json("train", "--out=../results")
    assert run["metrics"] == {"step": 1, "loss": 0.25, "accuracy": 0.5, "lr": 4}
    assert rows_of(project.scratch / "results" / "metrics.jsonl") == [{"step": 1, "loss": 0.25}]
    assert {"step": 7, "accuracy": 0.5} in rows_of(project.scratch / "results" / "logs" / "rank-0.scalars.jsonl")


def test_events_that_came_with_the_code_or_from_an_earlier_run_are_not_this_runs(project):
    project.job(python=EVENTS + "    log('logs', 1, shipped=1); log('ckpt', 1, early=1)", checkpoints="ckpt")
    first = project.json("train", "--out=../results")
    assert first["metrics"] == {"step": 1, "shipped": 1, "early": 1}
    for name in ("logs", "ckpt"):
        (project.scratch / "results" / "workdir" / name).rename(project.root / name)
    project.job(python=EVENTS + "    log('ckpt', 2, late=1)", checkpoints="ckpt")
    for arguments in ([], ["--resume", first["id"]]):
        assert project.json("train", *arguments)["metrics"] == {"step": 2, "late": 1}


def test_folders_tell_curves_apart_and_a_copy_adds_none(project):
    body = """
    for number, folder in enumerate(["a/version_0", "b/version_0", "c/version_0", "smoke_test"]):
        log(folder, 100, **{"acc" if number == 3 else "loss": number})
    log("a/version_0", 0, score=7)
    shutil.copytree("a", os.environ["GPUYARD_OUTPUT"] + "/copy")
    """
    project.job(python=EVENTS.replace("os, time", "os, shutil") + body)
    expected = {"step": 100, "loss": 0, "version_0/loss": 1, "c/version_0/loss": 2, "acc": 3, "score": 7}
    assert project.json("train")["metrics"] == expected


def test_a_value_is_read_with_its_exponent_and_up_to_a_bars_backspaces(project):
    script = r"print('loss 2.5e-05 acc: 0.5\b\b\b\b')"
    project.job(python=script, metrics={"loss": "loss ([0-9.]+)", "acc": r"acc: (\S+)"})
    run = project.json("train")
    assert (run["metrics"], run["warnings"]) == ({"loss": 2.5e-05, "acc": 0.5}, [])


def test_patterns_read_lines_and_progress_bars_and_rank_a_sweep(project):
    script = r"""
        import os
        print("iter 1,000: \x1b[1mloss\x1b[0m 4.25.")
        for step in (2, 2, 3):
            print(f"\riter {step}: loss {float(os.environ['LR']) / step:.2e}", end="")
    """
    patterns = {"loss": "loss ([0-9.e+-]+)", "step": r"iter ([\d,]+)"}
    project.job(python=script, metrics=patterns, sweep={"LR": [6, 3]})
    runs = project.json("train", "--out=../results")
    assert rows_of(project.scratch / "results" / runs[0]["id"] / "metrics.jsonl") == [
        {"step": 1000, "loss": 4.25},
        {"step": 2, "loss": 3},
        {"step": 3, "loss": 2},
    ]
    table = project.run("compare", "last").stdout
    assert table.index(runs[1]["id"]) < table.index(runs[0]["id"])


def test_a_pattern_that_runs_for_ever_or_finds_no_number_costs_a_warning_and_nothing_else(project):
    patterns = {"endless": "^(a+)+$", "loss": r"loss (\S+)", "word": r"(l\w+)", "absent": r"acc (\d)"}
    project.job(python="print('a' * 100 + 'b'); print('loss 0.5')", metrics=patterns)
    run = project.json("train")
    assert (run["state"], run["metrics"]) == ("succeeded", {"loss": 0.5})
    assert [warning.removeprefix("The pattern of the metric ")[:29] for warning in run["warnings"]] == [
        "endless took too long on some",
        "word matched `loss`, which is",
        "absent matched no line.",
    ]
