"""A job's `sweep` and `search` as trials."""

import math
from collections.abc import Sequence
from dataclasses import replace

from gpuyard.plan import goals, sampling
from gpuyard.plan.value import Plan, Search
from gpuyard.spec.job import Job, JobFile
from gpuyard.spec.job_search import SearchFields
from gpuyard.spec.problems import SpecError


def values_of(job: Job) -> list[dict[str, str]]:
    fields = job.search or SearchFields()
    return sampling.combinations(job.sweep, fields.trials, fields.seed)


def trials(plan: Plan, combinations: Sequence[dict[str, str]]) -> list[Plan]:
    return [
        replace(plan, id=f"{plan.id}-{number:0{len(str(len(combinations)))}d}", sweep=plan.id, sweep_values=values)
        for number, values in enumerate(combinations, 1)
    ]


def search_of(file: JobFile) -> Search | None:
    """A direction is never guessed, since a wrong one would stop the best trials."""
    job, fields = file.job, file.job.search
    if fields is None or not job.sweep:
        return None
    bounds = goals.lowest_by_bounds(job.require)
    metric = fields.metric or (next(iter(bounds), "loss") if fields.stop_early or fields.goal else "")
    implied = bounds.get(metric, goals.lowest_by_name(metric))
    lowest = fields.goal == "min" if fields.goal else implied
    if lowest != implied and not fields.metric:
        message = f"`{fields.goal}` does not suit the default metric, `{metric}`. Name the metric with `metric`."
        raise SpecError([file.document.problem(("search", "goal"), message)])
    if fields.stop_early and lowest is None:
        message = f"is a low `{metric}` best, or a high one? Add `goal: min` or `goal: max`."
        raise SpecError([file.document.problem(("search", "metric"), message)])
    return Search(fields.parallel or 0, metric, lowest, fields.stop_early, fields.min_step)


def search_notes(job: Job) -> list[str]:
    if job.search is None:
        return []
    if not job.sweep:
        return ["`search` has no effect, since the job has no `sweep`."]
    fields, notes = job.search, []
    size = math.prod(len(values) if isinstance(values, list) else math.inf for values in job.sweep.values())
    if fields.trials and fields.trials > size:
        notes.append(f"The sweep's values make only {size:,} of the {fields.trials:,} trials.")
    if fields.seed and (fields.trials or size) >= size:
        notes.append("`search.seed` has no effect, since every combination is run.")
    if fields.min_step and not fields.stop_early:
        notes.append("`search.min_step` has no effect without `stop_early: true`.")
    return notes
