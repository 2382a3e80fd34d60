"""From a job file to plans. A dry run stops here; a real one submits exactly these."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuyard.client.caller import caller_name, project_name
from gpuyard.client.snapshot.dockerfile import files_read_by
from gpuyard.client.snapshot.packer import Pack, Packer
from gpuyard.client.stack import Selection, StackClient, read_plans
from gpuyard.client.submit.chain import pools_that_see, with_ids_in_settings, with_whole_ids
from gpuyard.client.submit.resume import (
    carry_over,
    check_checkpoint_folders,
    resumable,
    resume_notes,
    with_earlier_chain,
)
from gpuyard.client.submit.sbatch_lines import sbatch_notes
from gpuyard.engines.registry import BLANK_FIELDS, ENGINES
from gpuyard.errors import Refused
from gpuyard.frozen import frozen
from gpuyard.git import revision
from gpuyard.plan.arguments import with_arguments
from gpuyard.plan.build import Submission, make_plans
from gpuyard.plan.pool_choice import choose_pools
from gpuyard.plan.value import Invocation, Origin, Plan
from gpuyard.providers.base import Delegating
from gpuyard.providers.data_folder import data_folder
from gpuyard.runs.sweeps import Sweep
from gpuyard.share import layout
from gpuyard.share.packs import listed_in
from gpuyard.share.secrets import MIN_MASKED
from gpuyard.spec.job import Job, JobFile, check_pool, job_here, load_job
from gpuyard.spec.job_search import Range, SearchFields
from gpuyard.spec.overrides import field_of, with_absolute_paths
from gpuyard.spec.project import job_file

SAMPLE_JOB = Path(__file__).parents[2] / "payload" / "jobs" / "sample.yaml"


@frozen
class Prepared:
    selection: Selection
    packs: dict[str, Pack]
    sweep: Sweep | None = None

    def files(self) -> dict[str, int]:
        """The size of each file and link that it sends, by its path below `code/`, `inputs/NAME/` or `build/`."""
        plan, sizes = self.selection.plans[0], Counter[str]()
        snapshots = {"code": plan.code} | {f"inputs/{name}": item.snapshot for name, item in plan.inputs.items()}
        if plan.any_build:
            snapshots["build"] = plan.any_build.context
        for top, snapshot in snapshots.items():
            members = (member for digest in snapshot.packs for member in listed_in(self.packs[digest].header))
            for member in sorted(member for member in members if member.kind != "folder"):
                sizes[f"{top}/{member.path}"] += member.size
        return sizes


def prepare(
    client: StackClient,
    path: Path | None,
    settings: Sequence[str] = (),
    key: str | None = None,
    resume: str | None = None,
    arguments: Sequence[str] = (),
    command: str | list[str] | None = None,
) -> Prepared:
    """With a `command` there is no job file, and the code is the current folder."""
    resumed = resumable(client, resume) if resume else None
    typed = [with_absolute_paths(setting) for setting in settings]
    if command is not None and any(field_of(setting) == ("command",) for setting in settings):
        raise Refused("The command is given twice: after `--`, and by `--set`.")
    invocation = Invocation(typed, list(arguments), command, os.path.relpath(path) if path else None)
    if resumed:
        invocation = carry_over(resumed.plans[0], invocation)
        path = path or (Path(invocation.job_file) if invocation.job_file else None)
    if invocation.command is not None:
        file = job_here({"command": invocation.command, "strict": "true"}, invocation.settings)
    elif path or job_file(Path()).exists():
        file = load_job(job_file(path or Path()), invocation.settings)
    elif any(field_of(setting) == ("command",) for setting in invocation.settings):
        file = job_here({}, invocation.settings)
    else:
        client.listener.warn("There is no job.yaml here, so this is the bundled MNIST sample.")
        file = load_job(SAMPLE_JOB, invocation.settings)
    job = file.job.model_copy(update={"command": with_arguments(file.job.command, invocation.arguments)})
    if resumed:
        job = with_earlier_chain(job, resumed.plans[0], settings)
    prepared = prepare_job(client, replace(file, job=job), key, resumed, invocation)
    if not resumed:
        return prepared
    plans = prepared.selection.plans
    check_checkpoint_folders(resumed.plans[0], plans[0])
    notes = [*plans[0].notes, *resume_notes(resumed.plans[0], plans[0], len(invocation.settings) - len(settings))]
    return replace(
        prepared, selection=replace(prepared.selection, plans=[replace(plan, notes=notes) for plan in plans])
    )


def prepare_job(
    client: StackClient,
    file: JobFile,
    key: str | None = None,
    resumed: Selection | None = None,
    invocation: Invocation | None = None,
) -> Prepared:
    token = new_token(key)
    check_pool(file, list(client.pools))
    file, awaited = with_whole_ids(client, file)
    job, engine = file.job, ENGINES[file.job.engine]
    pools = pools_that_see(awaited, [client.pools[name] for name in job.pool or client.pools])
    if resumed:
        first, pools = pools[0], [pool for pool in pools if read_plans(pool, [resumed.id])]
        if not pools:
            raise Refused(
                f"The checkpoints of {resumed.id} are on the share of pool {resumed.pool.name}, not of {first.name}."
            )
    pools[0].connect_ahead()

    client.listener.phase("Reading the code")
    packer, code = Packer(client.listener), Path(job.code)
    local = {name: place for name, place in job.inputs.items() if os.path.isabs(place)}
    leave_out = {*local.values(), str(data_folder().resolve())}
    leave_out |= {os.path.realpath(f"/dev/fd/{stream}") for stream in (1, 2)}  # as with `nohup`: they keep growing
    snapshot = packer.code(code, leave_out)
    packages = None
    if job.packages:
        from gpuyard.client.snapshot.packages import read_packages

        packages = read_packages(job.packages, code, packer.sums(snapshot), client.listener.warn)
    origin = Origin(time.time(), caller_name(), *revision(code), project=project_name(client.target))

    client.listener.phase("Looking at the pool")  # before the inputs, which can take long to read
    offers = choose_pools(job, engine, (pool.offer() for pool in pools), client.listener.warn)
    for fault in offers[0].faults:
        client.listener.warn(fault)

    client.listener.phase("Reading the inputs")
    dockerfile = Path(job.build) if job.build and any(offer.runtime == "docker" for offer in offers) else None
    submission = Submission(
        client.target.name,
        token=token,
        origin=origin,
        code=snapshot,
        uploads={name: packer.input(name, Path(place)) for name, place in local.items()},
        build_context=packer.code(dockerfile.parent, leave_out, files_read_by(dockerfile)) if dockerfile else None,
        key=key,
        resumes=resumed.id if resumed else None,
        ignored=packer.ignored,
        packages=packages,
        invocation=invocation and with_ids_in_settings(invocation, job),
        notes=sbatch_notes(job),
    )
    return prepared_for(client, job, make_plans(file, engine, offers, submission), packer.packs)


def prepared_for(client: StackClient, job: Job, plans: list[Plan], packs: dict[str, Pack]) -> Prepared:
    plans = [replace(plan, extra=BLANK_FIELDS | plan.extra) for plan in plans]
    first = plans[0]
    for name in first.pools:
        if isinstance(pool := client.pools[name], Delegating):
            pool.check(first.on(name))
    selection = client.select(client.pools[first.pool], plans, first.sweep)
    if not first.sweep:
        return Prepared(selection, packs)
    space = {name: values.as_typed() if isinstance(values, Range) else values for name, values in job.sweep.items()}
    search = job.search or SearchFields()
    return Prepared(
        selection, packs, Sweep(first.sweep, [plan.id for plan in plans], space, search.trials, search.seed)
    )


def new_token(key: str | None) -> str:
    """What makes a run's id unique. It comes from the key, if there is one, so that a repeat has the same ids."""
    if key is not None and not key.strip():
        raise Refused("The key is empty.", next_step="Check the variable that `--key` is given.")
    return layout.key_digest(key)[:10] if key else os.urandom(4).hex()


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
