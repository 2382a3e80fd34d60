"""From a job file to plans. A dry run stops here; a real one submits exactly these."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuyard.client.caller import caller_name, project_name
from gpuyard.client.git import revision
from gpuyard.client.snapshot.dockerfile import files_read_by
from gpuyard.client.snapshot.packer import Pack, Packer
from gpuyard.client.stack import Selection, StackClient, read_plans
from gpuyard.client.states import read_run
from gpuyard.engines.registry import BLANK_FIELDS, ENGINES
from gpuyard.errors import Refused
from gpuyard.plan.build import Submission, choose_pool, make_plans
from gpuyard.plan.value import Origin, Plan
from gpuyard.providers.data_folder import data_folder
from gpuyard.share import layout
from gpuyard.share.secrets import MIN_MASKED
from gpuyard.spec.job import JobFile, check_pool, load_job
from gpuyard.spec.project import job_file

SAMPLE_JOB = Path(__file__).parents[2] / "payload" / "jobs" / "sample.yaml"


@dataclass(frozen=True)
class Prepared:
    selection: Selection
    packs: dict[str, Pack]


def prepare(
    client: StackClient,
    path: Path | None,
    settings: Sequence[str] = (),
    key: str | None = None,
    resume: str | None = None,
) -> Prepared:
    if path is None and not job_file(Path()).exists():
        client.listener.warn("There is no job.yaml here, so this is the bundled MNIST sample.")
        path = SAMPLE_JOB
    return prepare_job(client, load_job(job_file(path or Path()), settings), key, resume)


def prepare_job(client: StackClient, file: JobFile, key: str | None = None, resume: str | None = None) -> Prepared:
    job, engine = file.job, ENGINES[file.job.engine]
    if key is not None and not key.strip():
        raise Refused("The key is empty.", next_step="Check the variable that `--key` is given.")
    check_pool(file, list(client.pools))
    resumed = _ended_run(client, resume) if resume else None
    pools = [client.pools[job.pool]] if job.pool else list(client.pools.values())
    if resumed and not (pools := [pool for pool in pools if read_plans(pool, [resumed.id])]):
        raise Refused(
            f"The checkpoints of {resumed.id} are on the share of pool {resumed.pool.name}, not of {job.pool}."
        )
    pools[0].connect_ahead()

    client.listener.phase("Reading the code")
    packer, code = Packer(client.listener), Path(job.code)
    local = {name: place for name, place in job.inputs.items() if os.path.isabs(place)}
    leave_out = {*local.values(), str(data_folder().resolve())}
    snapshot = packer.code(code, leave_out)
    origin = Origin(time.time(), caller_name(), *revision(code), project=project_name(client.target))

    client.listener.phase("Looking at the pool")  # before the inputs, which can take long to read
    offer = choose_pool(job, engine, (pool.offer() for pool in pools))
    for fault in offer.faults:
        client.listener.warn(fault)

    client.listener.phase("Reading the inputs")
    dockerfile = Path(job.build) if job.build and offer.runtime == "docker" else None
    submission = Submission(
        client.target.name,
        token=layout.key_digest(key)[:10] if key else os.urandom(4).hex(),  # a repeat then has the same ids
        origin=origin,
        code=snapshot,
        uploads={name: packer.input(name, Path(place)) for name, place in local.items()},
        build_context=packer.code(dockerfile.parent, leave_out, files_read_by(dockerfile)) if dockerfile else None,
        key=key,
        resumes=resumed.id if resumed else None,
        ignored=packer.ignored,
    )
    plans = [replace(plan, extra=BLANK_FIELDS | plan.extra) for plan in make_plans(file, engine, offer, submission)]
    if resumed:
        _check_checkpoint_folders(resumed.plans[0], plans[0])
    return Prepared(Selection(client.pools[offer.pool], plans, plans[0].sweep), packer.packs)


def read_secrets(plan: Plan, client: StackClient) -> dict[str, str]:
    if absent := [name for name in plan.secret_names if not os.environ.get(name)]:
        secrets = "secrets" if len(absent) > 1 else "secret"
        raise Refused(
            f"The job needs the {secrets} {', '.join(absent)}, which your environment lacks.",
            next_step=f"Run `export {absent[0]}=...` first.",
        )
    for name in plan.secret_names:
        if len(os.environ[name]) < MIN_MASKED:
            client.listener.warn(f"The secret {name} is too short to be masked in logs.")
    return {name: os.environ[name] for name in plan.secret_names}


def _ended_run(client: StackClient, name: str) -> Selection:
    selection = client.find(name)
    if selection.sweep:
        raise Refused(
            f"{selection.id} is a sweep.", next_step=f"Resume one of its runs, such as {selection.plans[0].id}."
        )
    if not read_run(selection.pool, selection.id).has_ended:
        raise Refused(
            f"{selection.id} has not ended, so its checkpoints may still change.", next_step="Wait, or cancel it."
        )
    top, places = layout.RunPaths(selection.id).checkpoints, selection.plans[0].checkpoint_places.values()
    if not any(selection.pool.share.names(f"{top}/{place}".rstrip("/")) for place in places or [""]):
        raise Refused(
            f"{selection.id} wrote no checkpoints, so there is nothing to resume.",
            next_step=""
            if selection.plans[0].checkpoints
            else "Name the script's own folder in the job's `checkpoints`.",
        )
    return selection


def _check_checkpoint_folders(earlier: Plan, plan: Plan) -> None:
    """One folder is stored in another way than several, and the script would start afresh without a word."""
    before, now = earlier.checkpoint_places, plan.checkpoint_places
    if before and now and set(before.values()).isdisjoint(now.values()):
        raise Refused(
            f"{earlier.id} had the checkpoint folders {', '.join(before)}, and this job has {', '.join(now)}.",
            next_step="Give `checkpoints` the same folders, or the script would not find them.",
        )
