from gpuyard.report.savings import Savings, savings_of
from gpuyard.runs.state import RunState


def trial(ran_s, state="succeeded", sweep="a", gpus=2):
    state, reason = ("cancelled", "pruned") if state == "pruned" else (state, None)
    return RunState("id", "name", state, reason, ran_s=ran_s, sweep=sweep, gpus=gpus)


def test_a_pruned_trial_saves_what_the_median_success_of_its_own_sweep_ran_longer():
    whole = [trial(100), trial(110), trial(900), trial(5, "failed"), trial(5, "cancelled"), trial(9999, sweep="b")]
    savings = savings_of([*whole, trial(20, "pruned"), trial(500, "pruned")])
    assert savings == Savings(pruned=2, ran_s=90, gpu_s=180)
    assert str(savings) == "Pruning 2 trials saved an estimated 3m of GPU time."


def test_without_gpus_it_is_running_time():
    savings = savings_of([trial(60, gpus=0), trial(15, "pruned", gpus=0)])
    assert str(savings) == "Pruning 1 trial saved an estimated 45s of running time."


def test_there_is_no_estimate_until_one_trial_has_succeeded_and_one_is_pruned():
    assert (savings_of([trial(1)]), savings_of([trial(9, "running"), trial(1, "pruned")])) == (None, None)
