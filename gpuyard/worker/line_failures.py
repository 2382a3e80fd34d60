"""Read what failures.sh noted: the lines and pipeline members that failed while the script went on."""

import contextlib
import mmap
import re

from gpuyard import wording
from gpuyard.frozen import frozen
from gpuyard.plan.scripts import command_script
from gpuyard.plan.value import Plan
from gpuyard.worker.folder import WorkerFolder
from gpuyard.worker.job import describe_status
from gpuyard.worker.job_files import open_job_file

MAX_NAMED = 5
_MAX_BYTES = 1024 * 1024  # a loop may note the same line again and again
_NOTE = re.compile(rb"^(setup|command) (line|pipeline|doubtful) (\d{1,9}) (\d{1,3}) ([01])$", re.MULTILINE)


@frozen
class LineFailure:
    part: str  # setup or command
    in_pipeline: bool
    line: int
    text: str
    status: int
    is_fatal: bool

    def __str__(self) -> str:
        where = f"line {self.line} of the {self.part} (`{self.text}`)"
        return f"{'a member of the pipeline on ' if self.in_pipeline else ''}{where} {describe_status(self.status)}"


def read_failures(folder: WorkerFolder, plan: Plan) -> list[LineFailure]:
    """In the order in which they happened, each once."""
    notes, whole_setup = _read(folder, "failures"), _read(folder, "setup.sh").decode(errors="surrogateescape")
    texts = {"setup": plan.setup.split("\n"), "command": command_script(plan.command).split("\n")}
    before = {"setup": whole_setup.partition(plan.setup or "\0")[0].count("\n"), "command": 0}  # gpuyard's own lines
    failures = []
    for raw_part, kind, number, status, fatal in dict.fromkeys(_NOTE.findall(notes)):
        part = raw_part.decode()
        # Python ignores SIGPIPE, and exits with one of these statuses instead.
        if kind == b"doubtful" and status in (b"1", b"120") and _has_broken_pipe(folder):
            continue
        if 1 <= (line := int(number) - before[part]) <= len(texts[part]):
            text = _whole_line(texts[part], line)
            is_fatal = fatal == b"1" or (kind == b"doubtful" and part == "command" and plan.strict)
            failures.append(LineFailure(part, kind != b"line", line, text, int(status), is_fatal))
    return failures


def warnings_of(failures: list[LineFailure]) -> list[str]:
    unnoticed = [failure for failure in failures if not failure.is_fatal]
    warnings = [f"{str(one)[0].upper()}{str(one)[1:]}, and the {one.part} went on." for one in unnoticed[:MAX_NAMED]]
    if len(unnoticed) > MAX_NAMED:
        warnings.append(f"{wording.count(len(unnoticed) - MAX_NAMED, 'more line')} failed.")
    if any(failure.part == "command" for failure in unnoticed):
        warnings[-1] += " Set `strict: true` to fail the run on that."
    return warnings


def _has_broken_pipe(folder: WorkerFolder) -> bool:
    with contextlib.suppress(OSError, ValueError), folder.spool("log").open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ).find(b"Broken pipe") >= 0
    return False


def _whole_line(lines: list[str], number: int) -> str:
    """With the lines that lead up to it, so that a long pipeline is shown from its start."""
    first = number - 1
    while first and lines[first - 1].rstrip().endswith(("\\", "|")):
        first -= 1
    text = wording.printable(" ".join(line.strip().removesuffix("\\").strip() for line in lines[first:number]))
    return text if len(text) <= 120 else f"{text[:80]} ... {text[-35:]}"


def _read(folder: WorkerFolder, name: str) -> bytes:
    with contextlib.suppress(OSError), open_job_file(folder.control / name) as file:
        return file.read(_MAX_BYTES) or b""
    return b""
