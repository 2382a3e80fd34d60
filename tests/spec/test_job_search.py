import pytest

from gpuyard.plan.search import search_notes, search_of
from gpuyard.plan.value import Search
from gpuyard.spec.job import load_job
from gpuyard.spec.job_search import Range
from gpuyard.spec.problems import SpecError


@pytest.fixture
def read(tmp_path):
    def read(values="[1, 2]", search="{trials: 2}", more=""):
        (tmp_path / "job.yaml").write_text(f"command: train\nsweep:\n  X: {values}\nsearch: {search}\n{more}")
        return load_job(tmp_path / "job.yaml")

    return read


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("{log_uniform: [1e-5, 1e-2]}", Range("log_uniform", 1e-5, 1e-2)),
        ("{Log-Uniform: ['1', 2.]}", Range("log_uniform", 1, 2)),
        ("{uniform: [-1, 0]}", Range("uniform", -1, 0)),
        ("[1e-5, 010, no]", ["1e-5", "010", "no"]),
        ("7", ["7"]),
    ],
)
def test_a_variable_has_a_range_or_values_that_stay_as_typed(read, typed, values):
    assert read(typed).job.sweep == {"X": values}


@pytest.mark.parametrize(
    ("values", "search", "message"),
    [
        ("{uniform: [0, 1]}", "{}", "a range needs a number of trials"),
        ("{loguniform: [1, 2]}", "{trials: 2}", "Did you mean `log_uniform`"),
        ("{min: 1, max: 2}", "{trials: 2}", "or a range, like"),
        ("{uniform: [1, 2, 3]}", "{trials: 2}", "expected two numbers"),
        ("{uniform: '12'}", "{trials: 2}", "expected two numbers"),
        ("{uniform: [2, 2]}", "{trials: 2}", "must be below the second"),
        ("{uniform: [0, inf]}", "{trials: 2}", "finite"),
        ("{log_uniform: [-5, -2]}", "{trials: 2}", "Give the values themselves"),
        ("[]", "{}", "must not be empty"),
        ("[[1, 2]]", "{}", "found a list"),
        ("[1, 2]", "{trials: 1001}", "search.trials"),
        ("[1, 2]", "{stop_early: true, metric: score}", "Add `goal: min` or `goal: max`"),
        ("[1, 2]", "{stop_early: true, goal: max}", "does not suit the default metric, `loss`"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(read, values, search, message):
    with pytest.raises(SpecError, match=message):
        search_of(read(values, search))


@pytest.mark.parametrize(
    ("search", "more", "expected"),
    [
        ("{parallel: 3}", "", Search(parallel=3)),
        ("{stop_early: true}", "", Search(0, "loss", True, True)),
        ("{stop_early: true}", "require: {speed: '> 5', loss: '< 1'}", Search(0, "speed", False, True)),
        ("{metric: val/accuracy}", "", Search(0, "val/accuracy", False)),
        ("{metric: loss, goal: max}", "", Search(0, "loss", False)),
        ("{metric: score}", "", Search(0, "score", None)),
    ],
)
def test_the_metric_and_its_goal_default_to_what_require_and_the_name_say(read, search, more, expected):
    assert search_of(read(search=search, more=more)) == expected


@pytest.mark.parametrize(
    ("search", "note"),
    [("{trials: 5}", "only 2 of the 5 trials"), ("{seed: 1}", "`search.seed`"), ("{min_step: 5}", "`search.min_step`")],
)
def test_a_setting_that_has_no_effect_is_noted(read, search, note):
    assert [note in one for one in search_notes(read(search=search).job)] == [True]
    assert search_notes(read("{uniform: [0, 1]}", "{trials: 5, seed: 1, min_step: 5, stop_early: true}").job) == []
