"""`rerun`: new plans from stored ones, with the same code, image and packages' versions."""

import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuyard import wording
from gpuyard.client.caller import caller_name, project_name
from gpuyard.client.damage import is_stand_in
from gpuyard.client.snapshot.packages import read_packages
from gpuyard.client.snapshot.packer import Packer
from gpuyard.client.stack import Selection, StackClient
from gpuyard.client.states import read_runs
from gpuyard.client.submit.chain import pools_that_see, with_ids_in_settings, with_whole_ids
from gpuyard.client.submit.prepare import Prepared, new_token, prepared_for
from gpuyard.client.submit.resume import trial_settings
from gpuyard.engines.registry import ENGINES
from gpuyard.errors import Refused
from gpuyard.plan.build import Submission, make_plans
from gpuyard.plan.pool_choice import choose_pools
from gpuyard.plan.repeat import STORED_INPUT, job_fields, search_fields
from gpuyard.plan.search import trials
from gpuyard.plan.value import Invocation, Origin, Packages, Pins, Plan
from gpuyard.providers.base import PoolClient
from gpuyard.runs.journal import Ready, StoredRun
from gpuyard.runs.state import describe
from gpuyard.runs.sweeps import read_sweep
from gpuyard.share import layout
from gpuyard.spec.job import Job, JobFile, check_pool, job_here
from gpuyard.spec.overrides import field_of, with_absolute_paths


def prepare_rerun(
    client: StackClient, name: str, settings: Sequence[str] = (), only_failed: bool = False, key: str | None = None
) -> Prepared:
    selection, token = client.find(name), new_token(key)
    runs = _runs_to_repeat(selection, only_failed)
    first, changed = selection.plans[0], {field_of(setting)[0] for setting in settings}
    _check_repeatable(first, selection, settings, only_failed)
    file = _job_of(runs, selection, settings)
    check_pool(file, list(client.pools))
    file, awaited = with_whole_ids(client, file)
    job, engine, packer = file.job, ENGINES[file.job.engine], Packer(client.listener)
    pools = pools_that_see(awaited, [client.pools[name] for name in job.pool] or [selection.pool])
    client.listener.phase("Looking at the pool")
    offers = [
        replace(offer, host_path=offer.host_path and (first.host_path or offer.host_path))
        for offer in choose_pools(job, engine, (pool.offer() for pool in pools), client.listener.warn)
    ]

    build = None if job.image else first.any_build
    uploads = {name: first.inputs[name] for name, place in job.inputs.items() if place == STORED_INPUT}
    uploads |= {name: packer.input(name, Path(place)) for name, place in job.inputs.items() if os.path.isabs(place)}
    caller = Origin(time.time(), caller_name(), first.origin.commit, first.origin.dirty, project_name(client.target))
    submission = Submission(
        client.target.name,
        token,
        caller,
        first.code,
        uploads,
        build_context=build.context if build else None,
        key=key,
        resumes=first.resumes,
        ignored=first.ignored,
        packages=_new_packages(job.packages) if "packages" in changed else first.packages,
        invocation=_invocation(selection, settings, job),
    )
    if build:
        file = replace(file, job=job.model_copy(update={"build": build.dockerfile}))
    plans = make_plans(file, engine, offers, submission)
    if selection.sweep and not any(map(_draws_anew, settings)):
        plans = trials(replace(plans[0], id=plans[0].sweep or plans[0].id), [run.plan.sweep_values for run in runs])
    else:
        runs = [_nearest(runs, plan) for plan in plans]
    plans = [_repeating(run, plan, changed) for run, plan in zip(runs, plans, strict=True)]
    _check_on_share(client.pools[plans[0].pool], selection, plans[0].packs - packer.packs.keys(), first.resumes)
    return prepared_for(client, job, plans, packer.packs)


def _draws_anew(setting: str) -> bool:
    field = field_of(setting)
    return field[0] == "sweep" or field in (("search",), ("search", "trials"), ("search", "seed"))


def _runs_to_repeat(selection: Selection, only_failed: bool) -> list[StoredRun]:
    runs = [run for _, run in read_runs([selection])]
    if only_failed and not (runs := [run for run in runs if describe(run, {}).state == "failed"]):
        raise Refused(f"No run of {selection.id} has failed." if selection.sweep else f"{selection.id} has not failed.")
    return runs


def _check_repeatable(plan: Plan, selection: Selection, settings: Sequence[str], only_failed: bool) -> None:
    if is_stand_in(plan):
        raise Refused(f"The plan of {plan.id} is damaged on the share, so it cannot be repeated.")
    if not plan.is_understood:
        raise Refused(f"{plan.id} was submitted by a later release.", next_step="Upgrade gpuyard.")
    if plan.dev_idle_s is not None:
        raise Refused(f"{plan.id} was a worker of `gpuyard dev`, and had no command.", next_step="Run `gpuyard dev`.")
    for field in map(field_of, settings):
        if field[0] in ("code", "build"):
            raise Refused(
                f"A rerun has the stored code, so `{field[0]}` cannot be set.",
                next_step=f"Get the code with `gpuyard fetch --code {selection.id}`, change it, and use `train`.",
            )
        if selection.sweep and field[0] == "env" and field[-1] in plan.sweep_values:
            raise Refused(f"{field[-1]} is a variable of the sweep.", next_step=f"Use `--set sweep.{field[-1]}=...`.")
        if only_failed and _draws_anew(".".join(field)):
            raise Refused(f"`--failed` repeats trials with their own values, so `{'.'.join(field)}` cannot be set.")


def _job_of(runs: list[StoredRun], selection: Selection, settings: Sequence[str]) -> JobFile:
    first = selection.plans[0]
    fields = job_fields(first)
    if any(run.step.placement for run in runs):  # they have been met, and those runs may since have been removed
        fields["after"] = []
    if not selection.sweep:  # a trial alone is a plain run
        fields["env"] |= first.sweep_values
        return job_here(fields, settings)
    search = search_fields(first.search) if first.search else {}
    if record := read_sweep(selection.pool.share, selection.sweep):
        fields["sweep"] = record.space
        search |= {"trials": str(record.draws), "seed": str(record.seed)} if record.draws else {}
    else:
        values = [plan.sweep_values for plan in selection.plans]
        fields["sweep"] = {name: list(dict.fromkeys(one[name] for one in values)) for name in first.sweep_values}
    return job_here(fields | ({"search": search} if search else {}), settings)


def _invocation(selection: Selection, settings: Sequence[str], job: Job) -> Invocation | None:
    """All that lies over the job file by now, in case the new run is resumed."""
    first = selection.plans[0]
    if first.invocation is None:
        return None
    trial = [] if selection.sweep else trial_settings(first)
    together = [*first.invocation.settings, *trial, *map(with_absolute_paths, settings)]
    return with_ids_in_settings(replace(first.invocation, settings=together), job)


def _new_packages(packages: str | list[str] | None) -> Packages | None:
    if not packages:
        return None
    if isinstance(packages, list):
        with contextlib.suppress(Refused):  # they name a file
            return read_packages(packages, Path.cwd(), {}, lambda _: None)
    raise Refused(
        "A rerun has the stored code, so new `packages` can only be names or URLs, like `[numpy==2.3]`.",
        next_step="For files, get the code with `gpuyard fetch --code`, and use `train`.",
    )


def _nearest(runs: list[StoredRun], plan: Plan) -> StoredRun:
    """The trial that a run of a changed sweep repeats: the one with its values, or else the first."""
    return next((run for run in runs if run.plan.sweep_values.items() <= plan.sweep_values.items()), runs[0])


def _repeating(run: StoredRun, plan: Plan, changed: set[str]) -> Plan:
    """Another image brings other packages with it, so then nothing is pinned."""
    found, pins = run.settled, Pins()
    if run.plan.pins and not (found.image or found.packages):  # a rerun itself, which never got that far
        found = Ready.pinned(run.plan.pins)
    if plan.image == run.plan.image and "image" not in changed:
        pins = Pins(found.image, found.image_source, {} if "packages" in changed else found.packages)
    is_pinned = pins != Pins()
    return replace(
        plan,
        reruns=run.id,
        inputs_in_code=run.plan.inputs_in_code,
        pins=pins if is_pinned else None,
        features=[*plan.features, "pins"] if is_pinned else plan.features,
    )


def _check_on_share(pool: PoolClient, selection: Selection, packs: set[str], resumes: str | None) -> None:
    if lacking := pool.share.missing(sorted(map(layout.pack, packs))):
        if pool.share_id != selection.pool.share_id:
            why = f"are on the share of pool {selection.pool.name}, not of {pool.name}"
        else:
            why = f"have been cleared from the share ({wording.count(len(lacking), 'pack')})"
        commit = selection.plans[0].origin.commit
        raise Refused(
            f"The code or inputs of {selection.id} {why}.",
            next_step=f"Check out commit {commit[:12]}, and use `train`." if commit else "Submit it with `train`.",
        )
    if resumes and pool.share.missing([layout.RunPaths(resumes).checkpoints]):
        raise Refused(f"{selection.id} started from the checkpoints of {resumes}, which have been removed.")
