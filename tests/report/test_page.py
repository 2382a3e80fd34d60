"""`report` and `compare` on real runs, and the page in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from gpuyard.plan.value import Plan
from gpuyard.report.gather import Details
from gpuyard.report.page import render
from gpuyard.report.ranking import rank
from gpuyard.runs.state import Cost, RunState
from tests.support.gpus import FakeGpus

MARKUP = "\"'></pre></svg><img src=x onerror=f()> {{ 7*7 }}"

FLAKY = """
    import json, os, sys
    text, attempt = os.environ["NOTE"], int(os.environ["GPUYARD_ATTEMPT"])
    with open(os.environ["GPUYARD_METRICS"], "a") as file:
        for step in range(attempt, attempt + 3):
            print(json.dumps({"step": step, "loss": 8 - step, text: float("nan") if step == 1 else step}), file=file)
        file.write("not JSON\\n")
    with open(os.path.join(os.environ["GPUYARD_OUTPUT"], "<b>model.bin"), "wb") as file:
        file.write(bytes(2048))
    sys.stdout.buffer.write(b"\\x1b[31mred\\x1b[0m \\xff " + (text + os.environ["TOKEN"]).encode())
    sys.exit(attempt == 1)
"""


def in_browser(folder, width=1200):
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    (folder / "probe.html").write_text(Path(__file__).with_name("probe.html").read_text().replace("WIDTH", str(width)))
    offline = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags = ["--headless", "--disable-gpu", "--allow-file-access-from-files", f"--user-data-dir={folder / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [browser, *offline, *flags, "--dump-dom", (folder / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=240, check=True).stdout
    return json.loads(html.unescape(re.search(r'<pre id="result">(.*?)</pre>', dom, re.S)[1]))


def test_a_page_shows_a_retried_run_on_an_ssh_host_and_its_users_text_stays_text(project, lab, tmp_path):
    gpus = FakeGpus(project.scratch / "gpus", 1)
    lab.add(env={"PATH": f"{gpus.folder}:{os.environ['PATH']}"})
    lab.declare(runtime="host")
    project.job(python=FLAKY, name=MARKUP, retries=1, env={"NOTE": MARKUP}, secrets=["TOKEN"])
    project.run("train", env={"TOKEN": "marker-5f3e9a", "GPUYARD_USER": "<i>ada</i>"})
    project.run("report", "last", "--out", tmp_path / "report.html")

    assert "marker-5f3e9a" not in (tmp_path / "report.html").read_text()
    page = in_browser(tmp_path)
    assert page["charts"]["loss by step"] == ["2,6 3,5 4,4", "1,7 2,6 3,5"]
    assert page["charts"][f"{MARKUP} by step"] == ["2,2 3,3 4,4", "2,2 3,3"]
    assert {point.split(",")[1] for point in page["charts"]["GPU busy, % by seconds"][0].split()} == {"87"}
    assert page["charts"]["GPU memory, GiB by seconds"][0].endswith(",2")
    assert page["tip"].endswith(", attempt 2\nstep 4: 4")
    for text in [f"red \ufffd {MARKUP}", "<i>ada</i>", "output/<b>model.bin\t2 KiB", "1 value not finite"]:
        assert text in page["text"]
    assert re.search(r"attempt 1\nqueued.* running \w+ failed \(exit\)\nattempt 2\n.* succeeded", page["text"])
    assert "img" not in page["tags"]
    assert page["tags"].count("script") == 1
    assert not {"src", "onerror"} & set(page["attributes"])
    assert (page["links"], page["overflows"]) == ([], False)


def test_a_sweep_is_ranked_alike_by_compare_and_by_its_page(project):
    command = 'for s in 1 2; do echo "{\\"step\\": $s, \\"score\\": $((X * s))}"; done >> "$GPUYARD_METRICS"'
    project.job(command, sweep={"X": [2, 3, 1]}, env={"SAME": "everywhere"})
    sweep = project.json("train")[0]["sweep"]
    assert "--metric with one of: step, score" in project.run("compare", sweep, status=2).stderr

    order = ["--metric", "score", "--highest"]
    result = project.json("compare", sweep, f"{sweep}-1", *order)
    assert (result["metric"], result["order"]) == ("score", "highest")
    assert [(run["place"], run["value"], run["settings"]) for run in result["runs"]] == [
        (1, 6, {"env.X": "3"}),
        (2, 4, {"env.X": "2"}),
        (3, 2, {"env.X": "1"}),
    ]
    table = project.run("compare", "last", "-m", "score", "--lowest").stdout.splitlines()
    assert table[1].split() == ["#", "RUN", "STATE", "SCORE", "RAN", "ENV.X"]
    assert table[2].split()[:4] == ["1", f"{sweep}-3", "succeeded", "2"]

    path = Path(project.json("report", sweep, *order)["report"])
    assert path == project.root / "artifacts" / sweep / "report.html"
    assert re.findall(r'href="#run-(.*?)"', path.read_text()) == [run["id"] for run in result["runs"]]
    assert re.findall(r'data-values="(.*?) "', path.read_text()) == ["1,1 2,2", "1,2 2,4", "1,3 2,6"]
    assert "is a folder" in project.run("report", sweep, "--out", "artifacts", status=2).stderr


def test_artifacts_are_listed_where_fetch_puts_them(project, tmp_path):
    project.job('echo 1 > kept.txt; echo 2 > "$GPUYARD_OUTPUT/model.txt"')
    fetched = Path(project.json("train")["artifacts"])
    project.run("report", "last", "--out", tmp_path / "report.html")
    listed = re.findall(r"<tr><td><code>(.*?)</code>", (tmp_path / "report.html").read_text())
    assert sorted(listed) == ["output/model.txt", "workdir/kept.txt"]
    assert all((fetched / path).is_file() for path in listed)


def test_a_sweeps_page_fits_a_phone(project, tmp_path):
    command = """printf '{"step": 1, "loss": 2}\\n{"step": 2, "loss": 1}\\n' >> "$GPUYARD_METRICS" """
    project.job(command, name="resnet50-imagenet-finetune", sweep={"X": [1, 2]})
    project.run("train")
    project.run("report", "last", "--out", tmp_path / "report.html")
    page = in_browser(tmp_path, width=375)
    assert not page["overflows"]
    assert page["tallest_caption"] < 50  # two lines, and not a column of letters


def test_the_cost_is_that_of_all_runs_though_only_the_first_have_details():
    plans = [Plan(f"run-{number}", "run", "true") for number in range(3)]
    states = [RunState(plan.id, "run", "succeeded", ran_s=1800, usd_per_hour=3) for plan in plans]
    states[0] = replace(states[0], cost=Cost(2, boot_usd=0.5, work_usd=1.25, idle_usd=0.25))
    page = render("3 runs", None, rank(plans, states, None), {"run-0": Details({}, {}, {}, [], [], 0, [])})
    assert "<dd>5.00 USD</dd>" in page
    assert (page.count(">2.00 USD"), page.count(">1.50 USD")) == (1, 2)
    assert "0.50 boot, 1.25 work, 0.25 idle" in page
    assert "shown for the first 1." in page
