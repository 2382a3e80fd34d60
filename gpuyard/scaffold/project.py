"""Write a new project's files. A file that exists is never changed."""

import json
import os
import re
import unicodedata
from dataclasses import field
from pathlib import Path

import jinja2

from gpuyard.errors import Refused
from gpuyard.frozen import frozen
from gpuyard.git import repository_of
from gpuyard.scaffold.azure import POOL
from gpuyard.scaffold.source import FOLDER, Source
from gpuyard.spec.json_schema import SCHEMAS
from gpuyard.spec.project import project_in
from gpuyard.spec.stack import Stack

_FILES = Path(__file__).with_name("files")
_STACK_TEMPLATE = "azure-stack.yaml.jinja"
_SCHEMA_LINE = re.compile(rb"\A# yaml-language-server:.*\n")
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"


@frozen
class Written:
    created: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def project_name(folder: Path, typed: str | None) -> str:
    """Refuses a folder that cannot become a project."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise Refused(f"{folder} is not a folder.")
    if existing := project_in(folder):
        if existing.stack_folder != folder / "stacks":
            raise Refused(
                f"{folder} is another Pulumi project, which keeps its stacks elsewhere than in stacks/.",
                next_step="Give `init` a new folder.",
            )
        if typed not in (None, existing.name):
            raise Refused(
                f"--name: this project is already named `{existing.name}`.",
                next_step="Leave --name out, or edit Pulumi.yaml. The names of Azure's resources derive from it.",
            )
        return existing.name
    if typed is None:
        plain = unicodedata.normalize("NFKD", folder.name).encode("ascii", "ignore").decode()
        return re.sub(r"[^a-z0-9]+", "-", plain.lower())[:100].strip("-") or "training"
    if not re.fullmatch(_NAME, typed):
        raise Refused(f"--name: `{typed}` is not allowed: use up to 100 letters, digits and inner `-`, `_` and `.`.")
    return typed


def project_files(name: str, stack: Stack, source: Source, minimal: bool = False) -> dict[str, bytes]:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FILES),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["yaml"] = lambda value: json.dumps(value, ensure_ascii=False)
    values = {"name": name, "stack": stack, "pool": POOL, "source": source, "minimal": minimal}
    files = {}
    for template in templates.list_templates():
        # An installer compiles the Python files that it finds here too.
        if template != _STACK_TEMPLATE and "__pycache__" not in template:
            is_template, path = template.endswith(".jinja"), re.sub(r"^dot-", ".", template).removesuffix(".jinja")
            files[path] = (
                templates.get_template(template).render(values).encode()
                if is_template
                else (_FILES / template).read_bytes()
            )
    for kind, schema in SCHEMAS.items():
        files[f".gpuyard/{kind}.schema.json"] = (json.dumps(schema(), indent=2) + "\n").encode()
    if source.wheel:
        files[f"{FOLDER}/{source.wheel.name}"] = source.wheel.read_bytes()
    return dict(sorted(files.items()))


def minimal_files(
    files: dict[str, bytes], folder: Path, with_azure: bool, has_stacks_elsewhere: bool
) -> dict[str, bytes]:
    """Of a whole project's files, those that a repository needs to run its own code."""
    names = {"job.yaml"}
    if not has_stacks_elsewhere:
        names |= {"Pulumi.yaml", "stacks/Pulumi.local.yaml"}
    if with_azure:
        names |= {name for name in files if name == "Pulumi.yaml" or name.startswith(("stacks/", "infra/"))}
    if not any(not name.startswith(".") for name in (os.listdir(folder) if folder.is_dir() else ())):
        names.add("train.py")  # in an empty folder there is nothing else to run
    return {name: _SCHEMA_LINE.sub(b"", files[name]) for name in sorted(names)}


def write_project(folder: Path, files: dict[str, bytes]) -> Written:
    written = Written()
    for name, content in files.items():
        path = folder / name
        if os.path.lexists(path):
            written.kept.append(name)
            continue
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        except OSError as error:
            raise Refused(
                f"Cannot write {path}: {error.strerror}.", next_step="Mend that, and `init` adds what is missing."
            ) from error
        written.created.append(name)
    if "train.py" in written.kept and "job.yaml" in written.created:
        written.warnings.append("job.yaml runs your own train.py: edit its `env` and `require` to suit.")
    if "job.yaml" in written.created and not (folder / "train.py").exists():
        written.warnings.append("job.yaml runs train.py, which is not here: put your own `command` there.")
    has_workflows = any(name.startswith(".github/") for name in files)
    if has_workflows and (repository := repository_of(folder)) not in (None, folder):
        written.warnings.append(f"GitHub runs only the workflows at the top of a repository, which is {repository}.")
    return written
