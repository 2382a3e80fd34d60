from dataclasses import replace

import pytest

from gpuyard.errors import Refused
from gpuyard.plan.value import Plan, Search, Shape, Snapshot
from gpuyard.report.ranking import Goal, choose_goal, rank
from gpuyard.runs.state import RunState


def run(name, metrics, state="succeeded", **plan):
    return Plan(name, name, "python train.py", **plan), RunState(name, name, state, metrics=metrics)


def goal_of(metrics, *asked, **plan):
    return choose_goal(*zip(run("a", dict.fromkeys(metrics, 1.0), **plan), strict=True), *asked)


def test_of_the_two_names_that_keras_gives_a_score_the_plain_one_is_chosen():
    assert goal_of(["validation/evaluation_loss_vs_iterations", "validation/loss"]).metric == "validation/loss"


def test_the_default_metric_is_a_required_one_then_a_held_out_score_then_any_score():
    names = ["step", "loss", "val/accuracy", "speed"]
    assert goal_of(names, require={"speed": ">= 5"}) == Goal("speed", lowest=False)
    assert goal_of(names) == Goal("val/accuracy", lowest=False)
    assert goal_of(["step", "loss"]) == Goal("loss", lowest=True)
    assert goal_of(["step", "speed"]) is None


@pytest.mark.parametrize("name", ["score", "accuracy_loss", "glossiness"])
def test_a_direction_is_never_guessed(name):
    with pytest.raises(Refused, match="--lowest or --highest"):
        goal_of([name], name)
    assert goal_of([name], name, True) == Goal(name, lowest=True)


def test_a_misspelt_metric_gets_a_suggestion():
    with pytest.raises(Refused, match="Did you mean `accuracy`"):
        goal_of(["accuracy"], "acuracy")


def test_ties_share_a_place_and_neither_a_crash_nor_a_nan_wins():
    runs = [
        run("nan", {"loss": None}),
        run("crashed", {"loss": 0.0}, "failed"),
        run("worse", {"loss": 0.5}),
        run("silent", {}),
        run("best", {"loss": 0.0}),
        run("twin", {"loss": 0.0}),
    ]
    ranked = rank(*zip(*runs, strict=True), Goal("loss", lowest=True))
    assert [(one.plan.id, one.place) for one in ranked] == [
        ("best", 1),
        ("twin", 1),
        ("worse", 3),
        ("crashed", 4),
        ("nan", None),
        ("silent", None),
    ]


def test_only_the_settings_that_differ_are_shown():
    same = {"env": {"SEED": "1", "LR": "1"}, "timeout_s": 60}
    runs = [
        run("a", {}, **same, code=Snapshot(["x"], 1, 5)),
        run("b", {}, **same, code=Snapshot(["y"], 1, 5), sweep_values={"LR": "2", "NOTE": ""}, shape=Shape(workers=2)),
    ]
    first, second = (one.settings for one in rank(*zip(*runs, strict=True), None))
    assert first.pop("code") != second.pop("code")
    assert first == {"env.LR": "1", "workers": "1", "env.NOTE": None}
    assert second == {"env.LR": "2", "workers": "2", "env.NOTE": ""}


def test_a_searchs_metric_and_goal_come_before_all_that_is_not_typed():
    plan = {"search": Search(metric="loss", lowest=False), "require": {"speed": ">= 5", "loss": "< 9"}}
    assert goal_of(["speed", "loss"], **plan) == Goal("loss", lowest=False)
    assert goal_of(["speed", "loss"], None, True, **plan) == Goal("loss", lowest=True)
    assert goal_of(["speed"], **plan) == Goal("speed", lowest=False)


def test_a_best_value_is_shown_only_for_the_direction_in_which_it_was_recorded():
    plan, state = run("a", {"loss": 2.0})
    states = [replace(state, best={"loss": 1.0})]
    assert [rank([plan], states, Goal("loss", lowest))[0].best for lowest in (True, False)] == [1.0, None]
