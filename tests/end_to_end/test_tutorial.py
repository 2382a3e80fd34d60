"""The tutorial's local steps and the README's first run, taken from the pages, with the output that they show."""

import re
import shlex
import subprocess

from tests.support.project import ROOT

TUTORIAL = (ROOT / "docs" / "tutorial.md").read_text()
LOCAL_STEPS, SSH_STEP, _ = re.split(r"^## [45]\. ", TUTORIAL, flags=re.MULTILINE)


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)


def comparable(output):
    """Its lines, without what differs from run to run: ids, durations, and the padding that follows from them."""
    output = re.sub(r" succeeded after \w+", " succeeded", output)  # said only from a second on
    output = re.sub(r"\b\d+s\b", "TIME", re.sub(r"-[0-9a-f]{8}\b", "-ID", output))
    return [" ".join(line.split()) for line in output.splitlines() if line != "..."]


def follow(project, steps):
    """Save each block that starts with a file's name, and type each `$` line of the others."""
    folder = project.scratch / "line"
    folder.mkdir()
    typed = []
    for language, text in steps:
        if language != "console":
            (folder / text.splitlines()[0].removeprefix("# ")).write_text(text)
            continue
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            command, _, shown = step.partition("\n")
            if command.startswith("gpuyard "):
                done = project.run(*shlex.split(command)[1:], cwd=folder)
            else:
                done = subprocess.run(["sh", "-c", command], cwd=folder, capture_output=True, text=True, check=True)
            printed = comparable(done.stdout + done.stderr)
            assert [line for line in comparable(shown) if line not in printed] == [], done.stdout + done.stderr
            typed.append(command)
    return typed


def test_the_local_steps_print_what_the_tutorial_shows_and_its_ssh_stack_is_valid(project):
    ssh_stack = blocks(SSH_STEP)[0]
    check = ("console", "$ gpuyard validate -s lab\nstacks/Pulumi.lab.yaml: ok\n")
    typed = follow(project, [*blocks(LOCAL_STEPS), ssh_stack, check])
    assert {"gpuyard run -- python train.py", "gpuyard train", "gpuyard compare last"} <= set(typed)


def test_the_readmes_first_run_brings_the_model_home(project):
    script = blocks(LOCAL_STEPS)[0]
    first_run = next(block for block in blocks((ROOT / "README.md").read_text()) if block[0] == "console")
    assert follow(project, [script, first_run])[0] == "gpuyard run -- python train.py"
