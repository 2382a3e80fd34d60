"""Searches on `local`: one that stops trials early by itself, and one that Optuna drives."""

import json
import os
import signal
import sys

import pytest

from tests.support.project import GUARD, ROOT, until

# It only prints. A poor trial never ends by itself, and starts once the good one has ended.
TRIAL = """
    [ "$GPUYARD_RANK" = 0 ] || { [ "$SCORE" = 9 ] || sleep 600; exit; }
    echo kept > model.txt
    if [ "$SCORE" = 9 ]; then
        for step in 1 2 3 4; do echo "iter $step score $((SCORE - step % 3))"; done
    else
        until ls "$SWEEPS"/*/scores/*_end > /dev/null 2>&1; do sleep 0.1; done
        echo "iter 1 score $SCORE"
        sleep 600
    fi
"""


def test_with_the_client_gone_a_poor_trial_is_pruned_whole_and_every_view_says_so(project, cli):
    project.local(nodes=1, gpus=4)
    project.job(
        TRIAL,
        workers=2,
        retries=2,
        env={"SWEEPS": str(project.share / "pools" / ".sweeps")},
        metrics={"step": r"iter (\d+)", "score": r"score (\d+)"},
        sweep={"SCORE": [9, 1]},
        search={"metric": "score", "goal": "max", "stop_early": True},
    )
    sweep = project.json("train", "--detach")[0]["sweep"]
    until(lambda: not any(project.share.glob("pools/*/active/*")))

    good, poor = json.loads(cli("wait", sweep, "--json").out)
    assert (good["state"], good["metrics"]["score"], good["best"]) == ("succeeded", 8, {"score": 9})
    assert (poor["state"], poor["reason"], poor["attempts"]) == ("cancelled", "pruned", 1)
    assert poor["message"] == "It had score 1 at step 1, where 1 of 2 trials did better."
    assert good["warnings"] == poor["warnings"] == []
    cli("fetch", poor["id"], "--out", out := project.scratch / "out")
    assert ((out / "workdir" / "model.txt").read_text(), "iter 1" in project.log(poor["id"])) == ("kept\n", True)

    summary, listing, ranking = (cli(*words).out for words in (["status", sweep], ["runs"], ["compare", sweep]))
    assert all(text in summary for text in ("1 succeeded, 1 pruned", "score 8 (best 9)", "an estimated", "GPU time"))
    assert (listing.splitlines()[1].split()[1], "1 succeeded, 1 pruned" in listing) == ("succeeded", True)
    assert [line.split()[2:5] for line in ranking.splitlines()[1:4]] == [
        ["STATE", "SCORE", "BEST"],
        ["succeeded", "8", "9"],
        ["pruned", "1", "1"],
    ]
    document = json.loads(cli("compare", sweep, "--best", "--json").out)
    assert (document["runs"][0]["best_value"], document["estimated_savings"]["pruned"]) == (9, 1)
    cli("report", sweep, "--out", page := project.scratch / "report.html")
    assert all(text in page.read_text() for text in ("1 pruned", "estimated GPU time saved", "<th>best</th>"))


def test_optuna_is_told_of_results_and_failures_and_ctrl_c_cancels_what_is_in_flight(project, cli):
    if not (optuna := os.environ.get("GPUYARD_TEST_OPTUNA")):
        pytest.skip("needs GPUYARD_TEST_OPTUNA, a folder into which optuna is installed")
    example = ROOT / "examples" / "optuna"
    command = f"""
        mkdir {project.scratch}/first 2> /dev/null && exit 3
        mkdir {project.scratch}/second 2> /dev/null && LR=0.001 exec python3 {example}/descend.py
        sleep 600
    """
    job = project.job(command, metrics={"loss": r"loss (\S+)"})
    project.program = [sys.executable, str(example / "search.py")]
    path = os.pathsep.join(map(str, [GUARD, ROOT, optuna]))
    search = project.start("--job", job, "--trials=9", "--parallel=2", "--poll-s=2", env={"PYTHONPATH": path})
    said = ""
    while "Trial 3 is run" not in said:
        said += search.stdout.readline() or pytest.fail(said + search.stderr.read())
    search.send_signal(signal.SIGINT)
    end = project.finish(search, status=130)
    assert ("failed. Rank 0" in said, "Best: run optuna-" in end.stdout) == (True, True)
    states = sorted(run["state"] for run in json.loads(cli("runs", "--json").out))
    assert states == ["cancelled", "cancelled", "failed", "succeeded"]
