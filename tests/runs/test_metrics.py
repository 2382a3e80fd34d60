import functools
import json

from gpuyard.plan.value import Plan, Search
from gpuyard.runs.metrics import MAX_NAMES, MetricsParser, best_of, lowest_is_best

PLAN = Plan("run", "run", "true", require={"speed": ">= 1"}, search=Search(metric="score", lowest=True))


def parsed(rows):
    parser = MetricsParser(["score"], functools.partial(lowest_is_best, PLAN))
    parser.feed("".join(json.dumps(row) + "\n" for row in rows).encode())
    return parser


def test_the_best_is_kept_of_each_metric_whose_goal_is_known():
    rows = [dict.fromkeys(["step", "loss", "accuracy", "speed", "score"], one) for one in (2, 0, 3, float("nan"), 1)]
    assert parsed(rows).best == {"loss": 0, "accuracy": 3, "speed": 3, "score": 0}


def test_there_are_no_more_best_values_than_last_ones():
    parser = parsed([*({f"loss/{number}": 1} for number in range(2 * MAX_NAMES)), {"score": 1}])
    assert parser.best.keys() == parser.last.keys()
    assert (len(parser.best), parser.best["score"]) == (MAX_NAMES + 1, 1)


def test_the_best_holds_across_attempts_and_a_searchs_metric_comes_first():
    best = best_of(PLAN, {"loss": 1, "speed": 5}, {"loss": 2, "speed": 6, "score": 3})
    assert list(best.items()) == [("score", 3), ("loss", 1), ("speed", 6)]
