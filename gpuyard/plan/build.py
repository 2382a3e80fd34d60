"""A job file and a stack's pools become plans, one for each run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import PurePath
from typing import Any

from gpuyard import wording
from gpuyard.errors import Refused
from gpuyard.frozen import frozen
from gpuyard.plan.engine import Engine
from gpuyard.plan.offer import Offer
from gpuyard.plan.placement import place
from gpuyard.plan.pool_choice import shape_on
from gpuyard.plan.search import search_notes, search_of, trials, values_of
from gpuyard.plan.value import (
    Build,
    Fallback,
    Input,
    Invocation,
    Keep,
    KeepRule,
    Login,
    Origin,
    Packages,
    Plan,
    Shape,
    Snapshot,
)
from gpuyard.spec.job import Job, JobFile
from gpuyard.spec.problems import SpecError, suggest

MAX_IGNORED = 100  # paths that a plan names, for the hint when a job misses one


@frozen
class Submission:
    """What a plan needs besides the job and the pool."""

    stack: str
    token: str  # makes the id unique
    origin: Origin
    code: Snapshot
    uploads: Mapping[str, Input]
    build_context: Snapshot | None = None
    key: str | None = None
    resumes: str | None = None
    ignored: Sequence[str] = ()
    packages: Packages | None = None
    invocation: Invocation | None = None
    notes: Sequence[str] = ()


def make_plans(file: JobFile, engine: Engine, offers: Sequence[Offer], submission: Submission) -> list[Plan]:
    """`offers` are in the order of fallback."""
    plans = [_plan_on(file, engine, offer, submission) for offer in offers]
    notes = [*(note for plan in plans for note in plan.notes), *search_notes(file.job), *submission.notes]
    plan = replace(
        plans[0],
        fallbacks=[Fallback(**{one.name: getattr(plan, one.name) for one in fields(Fallback)}) for plan in plans[1:]],
        notes=list(dict.fromkeys(notes)),
        features=list(dict.fromkeys(name for plan in plans for name in plan.features)),
    )
    if plan.fallbacks:
        plan = replace(plan, features=[*plan.features, "fallback"])
    return trials(plan, values_of(file.job)) if file.job.sweep else [plan]


def _plan_on(file: JobFile, engine: Engine, offer: Offer, submission: Submission) -> Plan:
    job, shape = file.job, shape_on(file.job, engine, offer)
    image, build, notes = _image(job, engine, offer, shape, submission.build_context)
    if job.budget and not offer.node_usd_per_hour:
        notes.append(f"The budget has no effect, since pool {offer.pool} has no price.")
    allowed_gpus = offer.allowed_gpus if shape.gpus else None
    may_wait = bool(job.sweep) or offer.waits_are_long
    in_apptainer = bool(image) and offer.runtime == "apptainer"
    return Plan(
        id=f"{_slug(file.name)}-{submission.token}",
        name=file.name,
        command=job.command,
        stack=submission.stack,
        pool=offer.pool,
        priority=job.priority,
        after=list(job.after),
        shape=shape,
        simulated=offer.simulated,
        simulated_gpus=offer.simulated_gpus,
        allowed_gpus=allowed_gpus,
        setup=job.setup,
        strict=job.strict,
        engine=job.engine,
        image=image,
        runtime="apptainer" if in_apptainer else "docker",
        build=build,
        login=_login(job) if image else None,
        root=job.root and bool(image),
        packages=submission.packages,
        code=submission.code,
        ignored=_worth_naming(submission.ignored),
        inputs_in_code=_inputs_in_code(job),
        inputs={name: submission.uploads.get(name) or _remote_input(file, name, offer) for name in job.inputs},
        env=dict(job.env),
        host_path=offer.host_path,
        secrets=list(job.secrets),
        keep=_keep(job.keep),
        checkpoints=list(job.checkpoints),
        metrics=dict(job.metrics),
        retries=job.retries,
        timeout_s=job.timeout,
        queue_timeout_s=0 if may_wait and "queue_timeout" not in job.model_fields_set else job.queue_timeout,
        stall_timeout_s=default_stall_s(job.workers) if job.stall_timeout is None else job.stall_timeout,
        grace_s=job.grace,
        budget_usd=job.budget or 0,
        usd_per_hour=offer.node_usd_per_hour * len(set(place(shape, offer.per_node) or ())),
        require=dict(job.require),
        search=search_of(file),
        key=submission.key,
        resumes=submission.resumes,
        invocation=submission.invocation,
        origin=submission.origin,
        notes=notes,
        warnings=job_warnings(job),
        features=_features(
            job,
            allowed_gpus=allowed_gpus,
            packages=submission.packages,
            mpi=job.engine == "mpi",
            apptainer=in_apptainer,
        ),
        extra=engine_fields(file, engine, offer),
    )


def default_stall_s(workers: int) -> float:
    return 30 * 60.0 if workers > 1 else 0


def engine_fields(file: JobFile, engine: Engine, offer: Offer) -> dict[str, Any]:
    try:
        return engine.plan_fields(file.job.command, shape_on(file.job, engine, offer), offer.per_node)
    except ValueError as error:
        raise SpecError([file.document.problem(("command",), f"on pool {offer.pool}, {error}")]) from error


def job_warnings(job: Job) -> list[str]:
    """What is valid, but most likely not meant."""
    lists = {name: values for name, values in job.sweep.items() if isinstance(values, list)}
    values = [*job.env.items(), *((name, value) for name, values in lists.items() for value in values)]
    named = {name: found[0] for name, value in values if (found := re.search(r"\$(\{\w+\}|[A-Z_][A-Z0-9_]+)", value))}
    return [
        f"{name} reaches the job as it was typed: {variable} in it is not expanded. "
        f"To expand it, export {name} in `setup`."
        for name, variable in named.items()
    ]


def _features(job: Job, **others: object) -> list[str]:
    used: dict[str, object] = {
        "checkpoints": job.checkpoints,
        "keep": job.keep != [],
        "metrics": job.metrics,
        "strict": job.strict,
    }
    used |= {"after": job.after, "priority": job.priority != "normal", "search": job.search and job.sweep}
    return [name for name, is_used in (used | others).items() if is_used]


def _keep(patterns: list[str] | None) -> Keep:
    if not patterns:
        return Keep(enabled=patterns is None)
    from pathspec import GitIgnoreSpec

    compiled = zip(patterns, GitIgnoreSpec.from_lines(patterns).patterns, strict=True)
    return Keep(rules=[KeepRule(text, pattern.regex.pattern) for text, pattern in compiled if pattern.regex])


def _worth_naming(ignored: Sequence[str]) -> list[str]:
    paths = [path for path in ignored if not path.endswith(("__pycache__/", ".pyc", ".DS_Store"))]
    return sorted(paths, key=lambda path: (path.rstrip("/").count("/"), not path.endswith("/")))[:MAX_IGNORED]


def _inputs_in_code(job: Job) -> dict[str, str]:
    places = {name: PurePath(place) for name, place in job.inputs.items() if place != job.code}
    return {name: str(place.relative_to(job.code)) for name, place in places.items() if place.is_relative_to(job.code)}


def _slug(name: str) -> str:
    """Safe as a name on the share, in Docker and in Key Vault."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:32].strip("-") or "run"


def _image(
    job: Job, engine: Engine, offer: Offer, shape: Shape, context: Snapshot | None
) -> tuple[str | None, Build | None, list[str]]:
    if job.image and job.image.lower() == "host":
        return None, None, []
    if offer.runtime == "host":
        unused = f"The image {job.image}" if job.image else "The Dockerfile" if job.build else ""
        return None, None, [f"{unused} is not used, since pool {offer.pool} runs jobs on the host."] if unused else []
    if job.build and offer.runtime == "apptainer":
        raise Refused(
            f"Pool {offer.pool} runs images with Apptainer, which cannot build a Dockerfile.",
            next_step="Build the image elsewhere, push it to a registry, and name it in `image`.",
        )
    if job.build and context:
        build = Build(PurePath(job.build).name, context)
        return build.tag, build, []
    return job.image or engine.default_image(gpu=bool(shape.gpus) and not offer.simulated_gpus), None, []


def _login(job: Job) -> Login | None:
    """The stack's own registry needs none: Docker on its nodes has a credential helper."""
    if job.registry is None:
        return None
    first, slash, _ = (job.image or "").partition("/")
    named = first if slash and (re.search(r"[.:]", first) or first == "localhost") else "docker.io"  # Docker's rule
    return Login(job.registry.server or named, job.registry.username, job.registry.password_secret)


def _remote_input(file: JobFile, name: str, offer: Offer) -> Input:
    scheme, _, path = file.job.inputs[name].partition(":")
    if scheme == "node":
        return Input("node", path)
    if scheme == "run":
        return Input("run", path)
    share = path.partition("/")[0]
    if share not in offer.shares:
        known = f"pool {offer.pool} has {wording.count(len(offer.shares), 'share')}, and none is `{share}`."
        raise SpecError([file.document.problem(("inputs", name), f"{known} {suggest(share, offer.shares)}")])
    return Input("share", path)
