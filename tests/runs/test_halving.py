import random
from dataclasses import dataclass, field, replace

import pytest

from gpuyard.plan.value import Search
from gpuyard.runs import halving
from gpuyard.runs.halving import Board, Climb, Clock, Reading

SEARCH = Search(metric="loss", lowest=True, stop_early=True)


def rungs(steps, climb=None):
    return [score.step for score in (climb or Climb()).after([Reading(step, 1.0) for step in steps]).scores]


def verdict(own, others, search=SEARCH, step=3, total_steps=None, names=()):
    scores = [halving.score_name(str(trial), Reading(3, value)) for trial, value in enumerate([own, *others])]
    return halving.reason_to_prune(Board.of([*scores, *names], search), "0", search, step, total_steps)


def test_a_rows_step_is_its_own_or_the_last_one_seen_or_else_its_epoch():
    rows = [{"loss": 9}, {"epoch": 0, "loss": 8}, {"epoch": 1, "loss": 7}, {"step": 50, "total_steps": 99}]
    clock, reports = Clock().read(rows, "loss")
    assert (reports, clock.total_steps) == ([(1, 7)], 99)
    assert clock.read([{"epoch": 2, "loss": None}, {"step": 60, "loss": 5}], "loss")[1] == [(50, None), (60, 5)]


def test_each_rung_is_reached_by_the_first_report_at_or_past_it():
    assert rungs(range(1, 30)) == [1, 3, 9, 27]
    assert rungs(range(49, 500, 50)) == [49, 149, 449]
    assert rungs([1, 100, 200, 300]) == [1, 100, 300]
    assert rungs([0.1, 0.2, 0.3, 0.4]) == [0.1, 0.3]


@pytest.mark.parametrize("start", [1, 7])
def test_a_later_attempt_goes_on_from_the_rungs_of_the_first(start):
    assert rungs(range(start, 30), Climb((Reading(1, 1.0), Reading(3, 1.0)))) == [1, 3, 9, 27]


def test_a_retry_is_not_judged_by_a_score_that_it_has_yet_to_reach_again():
    assert verdict(None, [1], step=2) is None
    again = Climb((Reading(1, 2.0), Reading(3, None))).after([Reading(2, 1.0), Reading(3, 0.5)])
    assert (again.scores, again.has_gone_back) == (((1, 2.0), (3, 0.5)), False)


def test_a_trial_is_pruned_when_more_than_a_third_of_all_at_its_step_did_strictly_better():
    assert verdict(0.5, [0.1, 0.2, 0.9]) == "It had loss 0.5 at step 3, where 2 of 4 trials did better."
    assert [verdict(0.5, others) for others in ([], [0.5, 0.5], [0.1, 0.9], [0.1, 0.8, 0.9])] == [None] * 4
    assert verdict(0.5, [], names=["7_2_0.1", "8_4_0.1"]) is None
    highest = replace(SEARCH, lowest=False)
    assert (verdict(0.5, [0.1], highest), "loss 0.5 at" in verdict(0.5, [0.9], highest)) == (None, True)


def test_a_value_that_is_not_finite_loses_to_any_that_is():
    assert "no finite loss" in verdict(None, [1e300, *[None] * 9])
    assert (verdict(None, [None]), verdict(1e300, [None])) == (None, None)


def test_no_score_from_before_min_step_or_from_the_first_hundredth_stops_a_trial():
    assert verdict(2, [1], replace(SEARCH, min_step=4), step=5) is None
    assert verdict(2, [1], total_steps=301) is None
    assert verdict(2, [1], replace(SEARCH, min_step=3), total_steps=300)


def test_no_trial_is_pruned_at_its_last_step():
    assert verdict(2, [1], step=4, total_steps=4) is verdict(2, [1], step=4, total_steps=5) is None
    assert verdict(2, [1], step=5, names=[halving.end_name("1", 4)]) is None
    ends = [halving.end_name("1", 4), halving.end_name("2", 9)]
    assert (verdict(2, [1], step=4, names=ends), bool(verdict(2, [1], step=5, names=ends))) == (None, True)


def test_only_the_latest_score_counts_and_each_trial_counts_once():
    assert verdict(2, [1], step=9, names=["0_9_0.5"]) is None
    assert verdict(2, [1, 3, 3], names=["1_3_0.9", "1_3.0_0.8"]) is None


def test_names_suit_smb_and_foreign_ones_are_passed_over():
    scores = (Reading(1e-7, -1.5e300), Reading(3, None), Reading(9.0, 0.1 + 0.2))
    names = [halving.score_name("07", score) for score in scores]
    assert not set("".join(names)) & set('<>:"/\\|?* ')
    foreign = [".DS_Store", "a_b_c", "07_nan_1", "07_inf_end", "07_1_2_3"]
    assert Board.of([*names, *foreign], SEARCH) == Board.of(names, SEARCH)
    assert Board.of(names, SEARCH).scores_of("07") == scores


@dataclass
class Trial:
    name: str
    stride: int
    step: int = 0
    climb: Climb = field(default_factory=Climb)
    is_pruned: bool = False


def test_in_any_order_of_events_only_a_better_score_prunes_and_some_trial_finishes():
    assert sum(simulate(random.Random(seed)) for seed in range(300)) > 300


def simulate(draw):
    """Returns how many trials were pruned. Listings are stale, writes are cut short, and retries give other values."""
    search, last = replace(SEARCH, lowest=draw.random() < 0.5, min_step=draw.choice([0, 0, 4])), draw.randint(9, 40)
    total_steps = draw.choice([None, last])
    trials = [Trial(str(number), draw.choice([1, 1, 1, 2])) for number in range(draw.randint(1, 9))]
    share, reported, active = [], [], list(trials)

    def is_better(one, other):
        return one is not None and (other is None or (one < other if search.lowest else one > other))

    while active:
        trial = draw.choice(active)
        steps = range(trial.step + trial.stride, last + 1, trial.stride)[: draw.choice([1, 1, 2, 12])]
        reports = [Reading(step, draw.choice([None, 1.0, 2.0, draw.random()])) for step in steps]
        reported += [(trial.name, *report) for report in reports]
        trial.climb, trial.step = trial.climb.after(reports), steps[-1] if steps else last
        own = [halving.score_name(trial.name, score) for score in trial.climb.scores]
        if draw.random() < 0.05:
            share += own[: draw.randint(0, len(own))]
            trial.step = draw.randint(0, trial.step)
            trial.climb = Climb(Board.of(share, search).scores_of(trial.name))
            continue
        share += [name for name in own if name not in share]
        board = Board.of([*share[: len(share) - draw.choice([0, 0, 3])], *own], search)
        if halving.reason_to_prune(board, trial.name, search, trial.step, total_steps) and draw.random() < 0.9:
            score = trial.climb.scores[-1]
            assert (trial.name, *score) in reported
            assert any(
                by != trial.name and at == score.step and is_better(one, score.value) for by, at, one in reported
            )
            assert search.min_step <= trial.step < (total_steps or last + 1)
            trial.is_pruned = True
            active.remove(trial)
        elif not steps:
            share.append(halving.end_name(trial.name, trial.climb.step))
            active.remove(trial)
    assert not all(trial.is_pruned for trial in trials)
    return sum(trial.is_pruned for trial in trials)
