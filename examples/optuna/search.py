"""An adaptive search: Optuna chooses each trial's values from the results so far, and gpuyard runs the trials.

    pip install optuna
    python examples/optuna/search.py --trials 20 --parallel 4

Unlike a sweep, it needs this process for as long as it lasts. If the process is stopped, it cancels its runs.
"""

import argparse
import secrets
import signal
import sys
import time
from pathlib import Path

import optuna
from optuna.trial import TrialState

from gpuyard import api

METRIC = "loss"


def suggest(trial: optuna.Trial) -> dict[str, object]:
    """Settings for the job, as for `--set`."""
    return {
        "env.LR": trial.suggest_float("LR", 1e-4, 0.1, log=True),
        "env.MOMENTUM": trial.suggest_float("MOMENTUM", 0, 0.99),
    }


def tell(study: optuna.Study, trial: optuna.Trial, state: api.RunState) -> None:
    value = state.metrics.get(METRIC)
    if state.state == "succeeded" and value is not None:
        study.tell(trial, value)
        print(f"Trial {trial.number}: {METRIC} {value:.4g}", flush=True)
    else:
        study.tell(trial, state=TrialState.FAIL)
        why = state.message or f"It reported no finite {METRIC}."
        print(f"Trial {trial.number} failed. {why}", flush=True)


def search(study: optuna.Study, name: str, options: argparse.Namespace) -> None:
    in_flight: dict[api.Run, optuna.Trial] = {}
    left = options.trials
    while left or in_flight:
        while left and len(in_flight) < options.parallel:
            trial = study.ask()
            run = api.submit(options.job, stack=options.stack, settings={"name": name, **suggest(trial)})
            in_flight[run], left = trial, left - 1
            trial.set_user_attr("run", run.id)
            print(f"Trial {trial.number} is run {run.id}.", flush=True)
        for run in list(in_flight):
            if state := ended(run, options.poll_s / len(in_flight)):
                tell(study, in_flight.pop(run), state)


def ended(run: api.Run, timeout_s: float) -> api.RunState | None:
    """Unlike `status`, `wait` also gets nodes for a run whose pool has lost them."""
    try:
        return run.wait(timeout_s)
    except TimeoutError:
        return None
    except api.HostError as error:  # the run goes on meanwhile
        print(f"{error} Trying again.", file=sys.stderr)
        time.sleep(timeout_s)
        return None


def cancel_the_rest(name: str, stack: str | None) -> None:
    """By name, since an interrupt can come after a run is queued and before `submit` has returned it."""
    option = f" -s {stack}" if stack else ""
    print(f"Cancelling its runs. If that fails, `gpuyard runs --name {name}{option}` lists them.", file=sys.stderr)
    for state in api.runs(stack=stack, name=name, state=["queued", "starting", "running"], limit=None):
        print(f"{state.id} {api.find(state.id, stack=stack).cancel().state}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--job", type=Path, default=Path(__file__).with_name("job.yaml"))
    parser.add_argument("--stack", "-s")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--parallel", type=int, default=4, help="how many runs are in flight")
    parser.add_argument("--poll-s", type=float, default=10, help="how long one round of waiting for them takes")
    options = parser.parse_args()
    if min(options.trials, options.parallel, options.poll_s) <= 0:
        parser.error("--trials, --parallel and --poll-s must be above 0")

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # The constant liar keeps trials that are in flight together from getting much the same values.
    study = optuna.create_study(direction="minimize", sampler=optuna.samplers.TPESampler(constant_liar=True))
    name = f"optuna-{secrets.token_hex(3)}"
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        search(study, name, options)
    except BaseException:
        cancel_the_rest(name, options.stack)
        raise
    finally:
        if has_result := bool(study.get_trials(states=[TrialState.COMPLETE])):
            best = study.best_trial
            print(f"Best: run {best.user_attrs['run']}, with {METRIC} {best.value:.4g} at {best.params}")
    if not has_result:
        sys.exit("No trial has succeeded. `gpuyard status RUN` says why.")


if __name__ == "__main__":
    try:
        main()
    except api.GpuyardError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
