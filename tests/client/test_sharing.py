"""Places in line, chains and fallback, as a client shows and submits them."""

import json

import pytest

from gpuyard import api
from gpuyard.pools.markers import may_move_to
from gpuyard.runs.journal import Exit
from gpuyard.share import layout


def test_status_gives_the_place_in_line_and_what_is_ahead(idle):
    sweep = idle.by("ada").submit("--set=sweep.N=[1,2,3]", "--set=priority=high")
    other = idle.by("cyd").submit()
    state = idle.json("status", idle.by("bob").submit())
    assert state["place_in_line"] == 5
    assert f"number 5 in line, behind 3 trials of {sweep} (ada, high priority), {other} (cyd)." in state["message"]


def test_trials_beyond_parallel_say_so(idle):
    states = idle.json("status", idle.submit("--set=sweep.N=[1,2,3]", "--set=search.parallel=2"))
    assert [state["place_in_line"] for state in states] == [1, 2, None]
    assert "its search runs 2 trials at a time" in states[2]["message"]


def test_a_run_input_implies_after_and_names_are_stored_as_whole_ids(idle):
    first, second = idle.submit("--set=name=first"), idle.submit("--set=name=second")
    plan = idle.json("train", "--dry-run", "--set=after=first", "--set=inputs.data=run:last/a b/./c")
    assert (plan["after"], plan["inputs"]["data"]["path"]) == ([first, second], f"{second}/a b/c")
    assert "after" in plan["features"]
    assert f"inputs.data=run:{second}/a b/c" in plan["invocation"]["settings"]
    assert api.submit(settings={"after": [api.find(first)]}).status().after == [first]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("after=nothing", "after: The stack `local` has no run `nothing`"),
        ("inputs.data=run:last/x", "is a sweep. Name one of its trials"),
        ("inputs.data=run:last/../x", "is not in a run's output"),
        ("priority=10", "expected `low`, `normal` or `high`"),
        ("pool=[default, default]", "is in the list twice"),
    ],
)
def test_what_can_never_work_is_refused(idle, setting, words):
    idle.submit("--set=sweep.N=[1,2]")
    assert words in " ".join(idle.cli("train", "--detach", "--set", setting, status=2).err.split())


def test_a_run_waits_for_another_and_fails_with_it_even_in_a_pool_without_nodes(idle):
    first = idle.submit()
    second = idle.submit("--set=after=last")
    state = idle.json("status", second)
    assert (state["message"], state["place_in_line"]) == (f"Waiting for {first} to succeed.", None)
    idle.start(first)
    idle.end(first, Exit("exit", code=1, began=True))
    state = idle.json("status", second)
    assert (state["state"], state["reason"], idle.queued()) == ("failed", "dependency", [])
    assert idle.json("train", "--detach", "--set=after=last", status=1)["reason"] == "dependency"


def test_a_sweep_has_succeeded_when_each_trial_has_or_was_pruned(idle):
    sweep = idle.submit("--set=sweep.N=[1,2]")
    waiting = idle.submit("--set=after=last")
    for trial, reason in [(f"{sweep}-1", "pruned"), (f"{sweep}-2", "succeeded")]:
        assert idle.json("status", waiting)["place_in_line"] is None
        idle.start(trial)
        idle.end(trial, Exit(reason, began=True))
    assert idle.json("status", waiting)["place_in_line"] == 1
    states = idle.json("wait", sweep)
    assert [(state["state"], state["reason"]) for state in states] == [("cancelled", "pruned"), ("succeeded", None)]


def test_rm_keeps_a_run_for_as_long_as_an_active_one_needs_it(idle):
    awaited, source = idle.finished(), idle.finished()
    reader = idle.submit(f"--set=after={awaited}", f"--set=inputs.data=run:{source}")
    assert f"{reader} is to follow {awaited}" in idle.cli("rm", awaited, status=2).err
    assert idle.json("rm", "--older-than=0s")["removed"] == []
    idle.start(reader)
    idle.cli("rm", awaited)
    assert f"{reader} needs the output of {source}" in idle.cli("rm", source, status=2).err
    idle.end(reader)
    assert idle.json("rerun", reader, "--dry-run")["after"] == [source]
    idle.cli("rm", source)


def test_a_resumed_run_reads_what_the_earlier_one_read_and_does_not_wait_again(idle):
    awaited, source = idle.finished("--set=name=awaited"), idle.finished()
    idle.project.job("true", after="awaited", inputs={"data": "run:last/tokens"})
    idle.start(run := idle.submit())
    idle.share.write({f"{layout.RunPaths(run).checkpoints}/last": b"1"})
    idle.end(run)
    idle.cli("rm", awaited)
    plan = idle.json("train", "--dry-run", "--resume", run)
    assert (plan["after"], plan["inputs"]["data"]["path"]) == ([source], f"{source}/tokens")


def test_a_run_fails_if_the_one_that_it_follows_has_been_removed(idle):
    first, second = idle.submit(), idle.submit("--set=after=last")
    idle.share.remove([layout.RunPaths(first).folder])
    assert idle.json("status", second)["message"] == f"It was to follow {first}, which has been removed."


def test_a_rerun_works_out_each_pool_s_defaults_again(idle):
    pools = {"gpu": {"runtime": "host", "gpus": 1}, "cpu": {"runtime": "host", "gpus": 0}}
    idle.project.stack("local", provider="local", pools=pools)
    plan = idle.json("rerun", idle.submit("--set=pool=[gpu, cpu]"), "--dry-run")
    assert [one["shape"]["gpus"] for one in (plan, *plan["fallbacks"])] == [1, 0]


def test_a_sweep_s_record_lets_a_rerun_draw_anew_and_goes_with_its_last_trial(idle):
    sweep = idle.submit("--set=sweep.LR={log_uniform: [1e-5, 1e-2]}", "--set=search.trials=2")
    record = json.loads((idle.project.share / layout.SweepPaths(sweep).record).read_text())["body"]
    assert record["trials"] == [f"{sweep}-1", f"{sweep}-2"]

    def values(*arguments):
        return [plan["sweep_values"]["LR"] for plan in idle.json("rerun", sweep, "--dry-run", *arguments)]

    assert values() == [state["sweep_values"]["LR"] for state in idle.json("cancel", sweep)]
    assert len({*values(), *values("--set=search.seed=1"), *values("--set=search.trials=5")}) == 9
    idle.cli("rm", f"{sweep}-1")
    assert [state["id"] for state in idle.json("status", sweep)] == [f"{sweep}-2"]
    idle.cli("rm", sweep)
    assert idle.files(layout.SWEEPS) == []


def test_the_dry_run_shows_each_pool_of_the_list_that_fits(idle):
    pools = {name: {"runtime": "host", "gpus": gpus} for name, gpus in {"one": 2, "tiny": 1, "two": 4}.items()}
    idle.project.stack("local", provider="local", pools=pools)
    result = idle.cli("train", "--dry-run", "--set=pool=[one, tiny, two]", "--set=gpus=2")
    assert "pool     local/one (simulated)\nfallback local/two (simulated)\n" in result.out
    assert "Pool tiny is left out" in result.err


def test_an_idle_agent_can_tell_that_a_run_may_yet_move_to_its_pool(idle):
    idle.project.stack("local", provider="local", pools={name: {"runtime": "host"} for name in ("one", "two", "three")})
    run = idle.submit("--set=pool=[one, two]")
    assert [may_move_to(idle.share, pool) for pool in ("one", "two", "three")] == [False, True, False]
    idle.cli("cancel", run)
    assert not may_move_to(idle.share, "two")
