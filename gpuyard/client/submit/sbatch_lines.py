"""A script for sbatch states its size in `#SBATCH` lines. They have no effect, so name the fields to set."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator

from gpuyard.plan.pipelines import tokens
from gpuyard.spec.job import Job

_HEADER_CHARACTERS = 16_384
_OPTIONS = {
    "workers": r"(--nodes[=\s]|-N)\s*(?!1(\s|$))",  # one is the default
    "gpus": r"(--gres[=\s](?=\s*\S*gpu)|--gpus(-per-\w+)?[=\s]|-G)\s*",
    "cpus": r"(--cpus-per-\w+[=\s]|-c)\s*",
    "memory": r"--mem(-per-\w+)?[=\s]\s*",
    "timeout": r"(--time[=\s]|-t)\s*",
    "sweep": r"(--array[=\s]|-a)\s*",
}


def sbatch_notes(job: Job) -> list[str]:
    notes = []
    for name, text in _scripts(job):
        options = " ".join(_directives(text))
        lacking = [
            f"`{field}` for `{' '.join(found[0].split())}`"
            for field, option in _OPTIONS.items()
            if options and field not in job.model_fields_set and (found := re.search(rf"(?<!\S){option}\S+", options))
        ]
        if lacking:
            notes.append(f"The #SBATCH lines in {name} have no effect. Set the job's {', '.join(lacking)}.")
    return notes


def _scripts(job: Job) -> Iterator[tuple[str, str]]:
    """The command itself, and the start of each file that it names."""
    if isinstance(job.command, str):
        yield "the command", job.command
        words = [token.text.strip("'\"") for token in tokens(job.command)]
    else:
        words = job.command
    for word in dict.fromkeys(words):
        if os.path.isfile(path := os.path.join(job.code, word)):
            with contextlib.suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
                yield word, file.read(_HEADER_CHARACTERS)


def _directives(text: str) -> list[str]:
    """As sbatch does, stop at the first line that is neither blank nor a comment."""
    header = itertools.takewhile(lambda line: line.strip()[:1] in ("", "#"), text.splitlines())
    return [line.split("#")[1].removeprefix("SBATCH") for line in header if line.startswith("#SBATCH")]
