"""Turn the names in a job's `after` and `run:` inputs into the ids of the runs that it waits for."""

import json
from dataclasses import replace

from gpuyard.client.stack import Selection, StackClient, read_plans, refuse_if_in_doubt
from gpuyard.errors import Refused
from gpuyard.plan.value import Invocation
from gpuyard.providers.base import PoolClient
from gpuyard.spec.job import Job, JobFile
from gpuyard.spec.overrides import field_of
from gpuyard.spec.problems import FieldPath, SpecError


def with_whole_ids(client: StackClient, file: JobFile) -> tuple[JobFile, list[Selection]]:
    """The job, whose `after` now also has the runs that its inputs name, and all those runs."""
    found: dict[str, Selection] = {}

    def find(name: str, field: FieldPath) -> Selection:
        if name not in found:
            try:
                found[name] = client.find(name)
            except Refused as refusal:
                message = " ".join([refusal.message, *refusal.evidence, refusal.next_step]).strip()
                raise SpecError([file.document.problem(field, message)]) from None
            refuse_if_in_doubt(found[name].id, found[name].doubt)
        return found[name]

    for name in file.job.after:
        find(name, ("after",))
    inputs = dict(file.job.inputs)
    for name, place in inputs.items():
        if place.startswith("run:"):
            run, slash, path = place.removeprefix("run:").partition("/")
            if (source := find(run, ("inputs", name))).sweep:
                message = f"{source.id} is a sweep. Name one of its trials, as `gpuyard compare --best` does."
                raise SpecError([file.document.problem(("inputs", name), message)])
            inputs[name] = f"run:{source.id}{slash}{path}"
    awaited = {one.id: one for one in found.values()}
    job = file.job.model_copy(update={"after": list(awaited), "inputs": inputs})
    return replace(file, job=job), list(awaited.values())


def with_ids_in_settings(invocation: Invocation, job: Job) -> Invocation:
    """`--resume` carries these over, and by then `last` is another run."""

    def whole(setting: str) -> str:
        match field_of(setting):
            case ("after",) if job.after:
                return f"after={json.dumps(job.after)}"
            case ("inputs", name) if job.inputs.get(name, "").startswith("run:"):
                return f"inputs.{name}={job.inputs[name]}"
        return setting

    return replace(invocation, settings=[whole(setting) for setting in invocation.settings])


def pools_that_see(awaited: list[Selection], pools: list[PoolClient]) -> list[PoolClient]:
    """A pool learns of a run's end only from its own share."""
    for one in awaited:
        seeing = [pool for pool in pools if pool.share_id == one.pool.share_id or read_plans(pool, [one.plans[0].id])]
        if not seeing:
            raise Refused(
                f"{one.id} is on the share of pool {one.pool.name}, which pool {pools[0].name} does not have.",
                next_step=f"Use pool {one.pool.name}, or fetch that run's results and give them as an input.",
            )
        pools = seeing
    return pools
