"""The commands that the README shows, and the links between the pages."""

import json
import os
import re
import subprocess
import sys

from gpuyard.spec.job import load_job
from tests.support.project import ROOT

README = (ROOT / "README.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


def shell(project, script):
    """In a folder that stands for the checkout, with this environment as its .venv."""
    for name in ("cli.py", "payload", "Pulumi.yaml"):
        (project.root / name).unlink(missing_ok=True)
        (project.root / name).symlink_to(ROOT / name)
    project.write("stacks/Pulumi.local.yaml", (ROOT / "stacks" / "Pulumi.local.yaml").read_bytes())
    (project.root / ".venv").symlink_to(sys.prefix)
    env = {name: value for name, value in project.env.items() if not name.startswith("MAKE")}
    done = subprocess.run(["bash", "-ec", script], cwd=project.root, env=env, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_make_demo_trains_on_two_replicas_and_fetches_the_model(project):
    assert blocks("sh")[0].startswith("make demo")
    said = shell(project, f"make --file={ROOT / 'Makefile'} --old-file=setup demo")

    (folder,) = project.root.glob("artifacts/sample-*")
    assert "2 CPU replicas" in said
    assert "simulated" in said
    assert json.loads((folder / "run.json").read_text())["metrics"]["test_error"] <= 0.05
    assert (folder / "output" / "model.keras").stat().st_size > 10**6


def test_a_project_of_ones_own_trains_at_once(project):
    assert re.search(r"^vision-\S+ +succeeded", shell(project, blocks("sh")[1]), re.MULTILINE)


def test_the_job_file_is_valid(project):
    (project.root / "images").mkdir()
    project.write("requirements.txt", "")
    assert load_job(project.write("job.yaml", blocks("yaml")[0])).job.workers == 2


def test_every_link_between_the_pages_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{os.path.relpath(page, ROOT)}: {path}#{anchor}")
    assert broken == []
