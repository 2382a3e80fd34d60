"""Check job and stack files without touching a host."""

import os
from collections.abc import Sequence
from pathlib import Path

from gpuyard.client.listener import Listener
from gpuyard.client.submit.sbatch_lines import sbatch_notes
from gpuyard.engines.registry import ENGINES
from gpuyard.plan.build import engine_fields, job_warnings
from gpuyard.plan.pool_choice import choose_pools
from gpuyard.plan.search import search_notes, search_of
from gpuyard.providers.base import Warn
from gpuyard.providers.registry import open_pools
from gpuyard.spec.job import check_pool, load_job
from gpuyard.spec.problems import Problem, SpecError
from gpuyard.spec.project import Target, find_project, job_file, select_target
from gpuyard.spec.stack import load_stack


def validate_files(jobs: Sequence[Path], stack: str | None, warn: Warn) -> list[str]:
    """The files that were checked. Raises one SpecError with the problems of all of them.

    With a stack named, only that one is checked, and the jobs are checked against it. Otherwise all stacks are.
    """
    project = find_project(Path.cwd())
    stacks = project.stack_files() if project else {}
    jobs = [job_file(path) for path in jobs] or [path for path in [job_file(Path())] if path.exists()]
    problems: list[Problem] = []
    target: Target | None = None
    if name := stack or os.environ.get("GPUYARD_STACK"):
        stacks = {name: stacks[name]} if name in stacks else {}
    for path in stacks.values():
        try:
            load_stack(path)
        except SpecError as error:
            problems += error.problems
    if name and not problems:
        target = select_target(name)

    files = []
    for path in jobs:
        try:
            files.append(load_job(path))
            search_of(files[-1])
            if target:
                check_pool(files[-1], list(target.stack.pools))
        except SpecError as error:
            problems += error.problems
    if problems:
        raise SpecError(problems)
    for file in files:
        for warning in [*job_warnings(file.job), *search_notes(file.job), *sbatch_notes(file.job)]:
            warn(f"{file.document.file}: {warning}")
    if target and files and target.stack.knows_its_nodes:
        pools = open_pools(target, Listener().warn)
        for file in files:
            engine, offers = ENGINES[file.job.engine], (pools[name].offer() for name in file.job.pool or pools)
            for offer in choose_pools(file.job, engine, offers, warn):
                engine_fields(file, engine, offer)
    return [os.path.relpath(path) for path in [*stacks.values(), *jobs]]
