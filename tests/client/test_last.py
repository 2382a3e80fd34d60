"""`last` on a share that several people and projects use."""

import json
from dataclasses import replace

import pytest

from gpuyard.client import stack
from gpuyard.plan.value import Plan
from gpuyard.share import layout
from gpuyard.share.protocol import read_one
from gpuyard.share.records import seal, unseal


def last(idle):
    found = idle.json("status", "last")
    return found[0]["sweep"] if isinstance(found, list) else found["id"]


def rewrite(idle, run, change):
    path = layout.RunPaths(run).plan
    idle.share.write({path: seal(change(unseal(Plan, read_one(idle.share, path))))})


def test_last_is_the_callers_own_and_a_newcomer_may_only_read_the_newest(idle):
    mine = idle.by("ada").submit("--set", "sweep={N: [1, 2]}")
    ended, theirs = idle.by("bob").finished(), idle.submit()

    read = idle.by("eve").cli("status", "last", "--json")
    assert json.loads(read.out)["id"] == theirs
    assert f"`last` is the newest: {theirs}, by bob" in read.err
    for verb in ("cancel", "rm"):
        assert f"If you mean {theirs}, give that id" in idle.cli(verb, "last", status=2).err
    assert len(idle.queued()) == 3

    assert idle.by("ada").cli("status", "last").err == ""
    assert [(run["sweep"], run["state"]) for run in idle.json("cancel", "last")] == [(mine, "cancelled")] * 2
    assert idle.json("rm", "last") == {"removed": [f"{mine}-1", f"{mine}-2"]}
    assert (sorted(idle.share.names("runs")), idle.queued()) == (sorted([ended, theirs]), [theirs])


@pytest.mark.parametrize("borrows_stacks", [True, False])
def test_each_repository_has_its_own_last(idle, monkeypatch, borrows_stacks):
    if borrows_stacks:
        monkeypatch.setenv("GPUYARD_PROJECT", str(idle.project.root))
    runs = {}
    for name in ("vision", "speech"):
        folder = idle.project.scratch / name
        for inner in (".git", "src"):
            (folder / inner).mkdir(parents=True)
        (folder / "job.yaml").write_text("command: 'true'\n")
        monkeypatch.chdir(folder)
        runs[name] = idle.submit()
    assert sorted(idle.share.names("runs")) == (sorted(runs.values()) if borrows_stacks else [])

    monkeypatch.chdir(idle.project.scratch / "vision" / "src")
    cancelled = idle.json("cancel", "last")
    assert (cancelled["id"], cancelled["project"]) == (runs["vision"], "test/vision" if borrows_stacks else "vision")
    assert idle.json("status", runs["speech"])["state"] == "queued"


def test_a_run_of_an_earlier_release_counts_but_not_one_of_another_stack_or_project(idle):
    earlier, other_stack, other_project = idle.submit(), idle.submit(), idle.submit()
    rewrite(idle, earlier, lambda plan: replace(plan, origin=replace(plan.origin, project=None)))
    rewrite(idle, other_stack, lambda plan: replace(plan, stack="prod"))
    rewrite(idle, other_project, lambda plan: replace(plan, origin=replace(plan.origin, project="other")))
    assert idle.json("cancel", "last")["id"] == earlier


def test_rm_does_not_reach_past_a_damaged_plan_to_an_earlier_run(idle):
    good, damaged = idle.finished(), idle.finished()
    idle.share.write({layout.RunPaths(damaged).plan: b""})
    assert f"may be {damaged}" in idle.cli("rm", "last", status=2).err
    assert good in idle.share.names("runs")


def test_the_search_reads_one_plan_of_a_sweep_and_is_bounded(idle, monkeypatch):
    mine = idle.by("ada").submit()
    idle.by("bob").submit("--set", f"sweep={{N: {list(range(120))}}}")
    newest = [idle.submit() for _ in range(2)][-1]
    read = []
    idle.before = lambda call, spans: read.extend(span.path for span in spans) if call == "read" else None

    assert idle.by("ada").json("logs", "last") == []
    assert (len(read), read[-1]) == (4, layout.RunPaths(mine).plan)

    monkeypatch.setattr(stack, "LOOK_BACK", 3)
    assert last(idle) == newest
    assert "among the last 3 submissions" in idle.cli("cancel", "last", status=2).err


@pytest.mark.parametrize("verb", ["runs", "validate", "train", "preview", "up", "destroy", "nodes"])
def test_a_project_variable_that_names_no_project_is_refused(cli, here, monkeypatch, verb):
    for folder, fault in {here.home: "has no Pulumi.yaml", here.home / "typo": "does not exist"}.items():
        monkeypatch.setenv("GPUYARD_PROJECT", str(folder))
        assert f"$GPUYARD_PROJECT names no project: {folder} {fault}." in cli(verb, status=2).err
