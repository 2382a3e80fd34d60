import io
from dataclasses import replace

from rich.console import Console

from gpuyard.cli.output import Output
from gpuyard.cli.views.live import LiveView
from gpuyard.cli.views.plain import PlainView
from gpuyard.cli.views.runs import show_summary
from gpuyard.runs.state import RunState

WHOLE = RunState("s-1", "s", "succeeded", sweep="s", gpus=2, ran_s=100, metrics={"step": 9, "loss": 3, "f1": 0.5})
WHOLE = replace(WHOLE, best={"f1": 0.75, "loss": 3})
PRUNED = replace(WHOLE, id="s-2", state="cancelled", reason="pruned", message="It had f1 0.5.", ran_s=10)


def test_the_live_view_counts_pruned_trials_apart_and_leads_with_the_searchs_metric():
    view, console = LiveView(Output()), Console(file=io.StringIO(), width=100)
    view.states([PRUNED, replace(PRUNED, id="s-3", reason=None), WHOLE], {})
    console.print(view)
    headline, _, *rows, saved = (" ".join(line.split()) for line in console.file.getvalue().splitlines())
    assert "1 pruned 1 cancelled 1 succeeded" in headline
    assert rows[:2] == ["s-1 succeeded f1 0.5 (best 0.75) loss 3", "s-2 pruned f1 0.5 (best 0.75) step 9"]
    assert saved == "Pruning 1 trial saved an estimated 3m of GPU time."


def test_the_plain_view_says_why_a_trial_was_pruned(capsys):
    PlainView(Output()).states([WHOLE, PRUNED], {})
    assert "s-2: pruned. It had f1 0.5." in capsys.readouterr().out


def test_one_trials_summary_has_the_best_values_that_are_not_the_last(capsys):
    show_summary(Output(), [WHOLE], None)
    assert capsys.readouterr().out.endswith("  Best: f1 0.75\n")


def test_a_sweeps_summary_gives_the_cause_of_its_first_failure(capsys):
    failed = replace(WHOLE, id="s-3", state="failed", evidence=["No module named 'gym'"], hint="Install it.")
    show_summary(Output(), [WHOLE, failed, replace(failed, id="s-4")], "s")
    assert capsys.readouterr().out.endswith("Why s-3 failed:\n  | No module named 'gym'\n  Install it.\n")
