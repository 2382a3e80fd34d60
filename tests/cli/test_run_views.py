import pytest

from gpuyard.cli.output import Output
from gpuyard.cli.views.plan import submitted
from gpuyard.cli.views.runs import show_summary
from gpuyard.plan.value import Plan
from gpuyard.runs.state import RunState


@pytest.mark.parametrize(("ran_s", "first_line"), [(0.3, "r-1 succeeded"), (65, "r-1 succeeded after 1m5s")])
def test_a_summary_gives_the_running_time_only_from_a_second_on(capsys, ran_s, first_line):
    show_summary(Output(), [RunState("r-1", "r", "succeeded", attempts=1, ran_s=ran_s)], None)
    assert capsys.readouterr().out.splitlines()[0] == first_line


@pytest.mark.parametrize(("pool", "shown"), [("lab", "lab"), ("gpu", "lab/gpu")])
def test_a_pool_that_is_named_like_its_stack_is_named_once(capsys, pool, shown):
    assert submitted([Plan("r-1", "r", "true", stack="lab", pool=pool)]).startswith(f"Submitted r-1 to {shown}: ")
    show_summary(Output(), [RunState("r-1", "r", "queued", stack="lab", pool=pool)], None)
    assert f"  Pool: {shown}\n" in capsys.readouterr().out
