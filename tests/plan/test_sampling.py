import math
from collections import Counter

import pytest

from gpuyard.plan.sampling import combinations
from gpuyard.spec.job_search import Range

SPACE = {"LR": Range("log_uniform", 1e-5, 1e-2), "DROP": Range("uniform", 0, 0.5), "LAYERS": ["2", "4", "8"]}


def shares(row):
    return (math.log10(float(row["LR"])) + 5) / 3, float(row["DROP"]) / 0.5


@pytest.mark.parametrize("trials", [1, 2, 27, 1000])
def test_each_equal_part_of_a_range_gets_one_trial_and_a_lists_values_get_equal_shares(trials):
    rows = combinations(SPACE, trials, seed=trials)
    for column in zip(*map(shares, rows), strict=True):
        assert sorted(int(share * trials) for share in column) == list(range(trials))
    assert set(Counter(row["LAYERS"] for row in rows).values()) <= {trials // 3, trials // 3 + 1}


def test_pairs_of_variables_are_covered_evenly_and_so_are_the_first_trials():
    for seed in range(20):
        rows = combinations(SPACE, 64, seed)
        quarters = Counter(tuple(share < 0.5 for share in shares(row)) for row in rows)
        assert all(13 <= number <= 19 for number in quarters.values())
        assert len({tuple(share < 0.5 for share in shares(row)) for row in rows[:12]}) == 4


def test_a_seed_gives_the_same_values_in_every_release_and_in_any_order_of_the_variables():
    assert combinations(SPACE, 2, 0) == [
        {"LR": "5.375e-05", "DROP": "0.06857", "LAYERS": "8"},
        {"LR": "0.0008", "DROP": "0.471", "LAYERS": "2"},
    ]
    assert combinations(SPACE, 9, 1) != combinations(SPACE, 9, 2)
    for space in (SPACE, {"A": list("123"), "B": list("1234")}):
        assert combinations(dict(reversed(space.items())), 11, 1) == combinations(space, 11, 1)


def test_values_in_a_narrow_range_get_the_digits_that_keep_them_apart():
    values = [float(row["X"]) for row in combinations({"X": Range("uniform", 0.99999, 1)}, 50, 0)]
    assert (len(set(values)), min(values) > 0.99999, max(values) < 1) == (50, True, True)


@pytest.mark.parametrize("trials", [None, 4, 99])
def test_a_grid_that_fits_is_run_whole_and_in_order(trials):
    rows = combinations({"B": ["1", "2"], "A": ["x", "y"]}, trials, 0)
    assert ["".join(row.values()) for row in rows] == ["1x", "1y", "2x", "2y"]


def test_a_sample_of_a_grid_repeats_no_combination_and_favours_no_value():
    for seed in range(20):
        rows = combinations({"A": list("abcde"), "B": list("abcde")}, 20, seed)
        assert len({tuple(row.values()) for row in rows}) == 20
        assert all(3 <= number <= 5 for number in Counter(item for row in rows for item in row.items()).values())


def test_a_value_that_is_listed_twice_is_drawn_as_two():
    assert combinations({"A": ["1"] * 4}, 3, 0) == [{"A": "1"}] * 3


def test_a_huge_grid_is_sampled_without_being_built():
    assert len(combinations({f"V{number}": list("0123456789") for number in range(30)}, 50, 0)) == 50
