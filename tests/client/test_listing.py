"""`runs` with its filters, and `rm --older-than`."""

import re
import time
from dataclasses import replace

import pytest

from gpuyard.cli.output import Output
from gpuyard.client import listing
from gpuyard.client.listener import Listener
from gpuyard.client.stack import StackClient
from gpuyard.pools.markers import move_markers
from gpuyard.runs.journal import Exit, Move
from gpuyard.runs.reader import RunReader
from gpuyard.spec.project import select_target


def ids(idle, *arguments):
    return [run["id"] for run in idle.json("runs", *arguments)]


def rows(idle, *arguments):
    lines = re.sub(r"\x1b\[[0-9;]*m", "", idle.cli("runs", *arguments).out).splitlines()
    return [re.split(r"  +", line.strip()) for line in lines[1:] if "older runs" not in line]


def sweep_of(idle, size):
    return idle.submit("--set", f"sweep={{N: {list(range(size))}}}", "--set", "name=grid")


def test_filters_come_before_the_limit_and_only_the_table_folds_a_sweep(idle):
    ended = idle.by("ada@desk").finished("--set", "name=Vision")
    queued = idle.by("ada@laptop").submit()
    sweep = sweep_of(idle.by("bob"), 3)
    idle.start(f"{sweep}-1")
    idle.end(f"{sweep}-1", Exit("exit", began=True))
    idle.start(f"{sweep}-2")

    assert ids(idle, "-n", 4) == [f"{sweep}-3", f"{sweep}-2", f"{sweep}-1", queued]
    assert ids(idle, "--user", "Ada") == [queued, ended]
    assert ids(idle.by("ada@desk"), "--mine", "-n", 1) == ids(idle, "--name", "vis*", "-n", 1) == [ended]
    assert ids(idle, "--state", "succeeded,failed", "--state", "running") == [f"{sweep}-2", f"{sweep}-1", ended]
    assert ids(idle, "--state", "queued", "--user", "ada") == [queued]
    assert ids(idle, "--user", "ad") == []
    assert "Did you mean `failed`?" in idle.cli("runs", "--state", "faild", status=2).err

    folded, single = rows(idle, "-n", 2)
    assert (folded[:3], folded[-2:]) == ([sweep, "running", "exit"], ["bob", "1 running, 1 queued, 1 failed"])
    assert (single[:2], single[-1]) == ([queued, "queued"], "ada@laptop")
    assert [(row[0], row[-1]) for row in rows(idle, "--state", "failed")] == [(sweep, "1 failed")]
    assert "No run on the stack `local` matches" in idle.cli("runs", "--name", "other").out


def test_only_a_terminal_has_a_running_run_first_however_old_it_is(idle, monkeypatch):
    idle.start(running := idle.submit())
    ended = [idle.finished() for _ in range(3)][::-1]
    assert [row[0] for row in rows(idle, "-n", 2)] == ended[:2]
    monkeypatch.setattr(Output, "is_terminal", True)
    assert [row[0] for row in rows(idle, "-n", 2)] == [running, ended[0]]
    assert ids(idle, "-n", 2) == ended[:2]


def test_a_large_sweep_is_counted_without_reading_each_run(idle, monkeypatch):
    monkeypatch.setattr(listing, "READ_WHOLE", 10)
    sweep = sweep_of(idle, 60)
    for run in (f"{sweep}-01", f"{sweep}-02"):
        idle.start(run)
    idle.end(f"{sweep}-01")
    listed = []
    idle.before = lambda call, folder: listed.append(folder) if call == "names" else None
    assert rows(idle)[0][-1] == "1 running, 58 queued, 1 ended"
    assert f"runs/{sweep}-60/records" not in listed
    assert rows(idle, "--state", "succeeded")[0][-1] == "1 succeeded"


@pytest.fixture
def long_ago(monkeypatch):
    def call(function, *arguments):
        then = time.time() - 10 * 86400
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: then)
            return function(*arguments)

    return call


def test_rm_by_age_takes_the_callers_own_that_ended_long_ago_and_others_only_with_a_yes(idle, long_ago):
    theirs = long_ago(idle.by("bob").finished)
    old, resumed = long_ago(idle.by("ada").finished), long_ago(idle.finished)
    idle.share.write({f"runs/{resumed}/checkpoints/step": b"1"})
    idle.submit("--resume", resumed)
    just_ended, sweep = long_ago(idle.submit), long_ago(sweep_of, idle, 2)
    idle.start(just_ended)
    idle.end(just_ended)
    idle.start(f"{sweep}-1")
    long_ago(idle.end, f"{sweep}-1")
    before = set(idle.share.names("runs"))

    assert idle.json("rm", "--older-than", "1w", "--dry-run") == {"removed": [], "would_remove": [old]}
    assert idle.json("rm", "--older-than", "2w") == {"removed": []}
    assert "Pass --yes" in idle.cli("rm", "--older-than", "1w", "--everyone", status=2).err
    assert "has no unit" in idle.cli("rm", "--older-than", "7", status=2).err
    for arguments in ([], [old, "--older-than", "1w"], [old, "--everyone"], ["--older-than", "1w", "--user", ""]):
        idle.cli("rm", *arguments, status=2)
    assert set(idle.share.names("runs")) == before

    assert "1 old run of other people" in idle.cli("rm", "--older-than", "1w").out
    assert before - set(idle.share.names("runs")) == {old}
    assert idle.json("rm", "--older-than", "1w", "--user", "bob", "--yes") == {"removed": [theirs]}


def test_a_trial_that_has_moved_is_listed_as_its_present_pool_sees_it(idle):
    idle.project.stack("local", provider="local", pools={name: {"runtime": "host"} for name in ("first", "second")})
    trial = idle.submit("--set=sweep={N: [1]}", "--set=pool=[first, second]") + "-1"
    reader = RunReader(idle.share, trial)
    run = reader.read()
    assert reader.append(run, replace(run.step, moves=[Move("first", "second", "It waited too long.")]))
    move_markers(idle.share, "first", [trial], "second")

    (sweep,) = listing.find_submissions(StackClient(select_target(None), Listener()), listing.RunFilter(), 5)
    assert [(state.pool, state.place_in_line) for state in sweep.states] == [("second", 1)]
