"""`init`: make a project."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from gpuyard.cli import options
from gpuyard.cli.output import Output
from gpuyard.errors import Refused


def init(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: here.")] = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="Default: the folder's name.")] = None,
    region: Annotated[str | None, typer.Option(metavar="NAME", help="Azure's region. Default: eastus.")] = None,
    size: Annotated[str | None, typer.Option(metavar="NAME", help="The VM size. Default: one T4.")] = None,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="RANGE", help="An address or range that may reach SSH. Repeatable.")
    ] = None,
    subscription: Annotated[str | None, typer.Option(metavar="ID", help="The Azure subscription.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Your object id, for the roles to submit.")] = None,
    ssh_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: ~/.ssh/id_ed25519.pub, else id_rsa.pub.")
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The git URL or wheel that pipelines install. Default: this gpuyard's own."),
    ] = None,
    minimal: Annotated[
        bool, typer.Option("--minimal", help="Only a job file and the local stack, for code that you already have.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Ask nothing, and take the defaults.")] = False,
    as_json: options.Json = False,
) -> None:
    """Make a project: stacks, a job, a training script and pipelines. Files that exist are kept."""
    from gpuyard.cli.views.confirm import can_ask
    from gpuyard.cli.views.questions import ask
    from gpuyard.providers.registry import has_runs_outside_projects
    from gpuyard.scaffold.azure import Answers, left_to_do, public_key
    from gpuyard.scaffold.project import minimal_files, project_files, project_name, write_project
    from gpuyard.scaffold.source import REQUIREMENTS, installed_source, named_source
    from gpuyard.spec.project import PROJECT_VARIABLE, named_project_folder

    if minimal and source is not None:
        raise Refused("--source is for the pipelines, which --minimal leaves out.")
    output, root = Output(as_json), Path(os.path.abspath(folder or "."))
    name, origin = project_name(root, name), installed_source() if source is None else named_source(source)
    typed = {"region": region, "size": size, "allow": allow and " ".join(allow), "subscription": subscription}
    given = {field: value for field, value in (typed | {"user": user}).items() if isinstance(value, str)}
    answers = Answers(**given, key=public_key(ssh_key))
    answers.stack()  # a bad option is refused before any question
    has_stacks, for_azure = (root / "stacks" / "Pulumi.dev.yaml").exists(), bool(given or ssh_key)
    may_ask = can_ask(output) and not (yes or minimal or as_json or has_stacks)
    if may_ask and (for_azure := for_azure or typer.confirm("Fill in the Azure stacks now?")):
        answers = ask(output, answers, given)
    elsewhere = None if (named := named_project_folder()) == root.resolve() else named
    contents = project_files(name, answers.stack(), origin, minimal)
    written = write_project(root, minimal_files(contents, root, for_azure, bool(elsewhere)) if minimal else contents)

    warnings = list(written.warnings)
    if elsewhere and "Pulumi.yaml" in written.created + written.kept:
        warnings.append(f"While ${PROJECT_VARIABLE} is set, commands use the stacks in {elsewhere}, and not these.")
    if origin.caution and REQUIREMENTS in written.created:
        warnings.append(origin.caution)
    if source is not None and REQUIREMENTS in written.kept:
        warnings.append(f"{REQUIREMENTS} exists, so --source did not reach it. Delete it first, or edit it.")
    if for_azure and has_stacks:
        warnings.append("stacks/Pulumi.dev.yaml exists, so the Azure options did not reach it. Edit it.")
    to_do = left_to_do(answers.stack()) if for_azure and not has_stacks else []
    for path in sorted(written.created + written.kept):
        output.line(f"  {'kept' if path in written.kept else 'created':<8}{path}", "dim")
    for warning in warnings:
        output.warn(warning)
    if to_do:
        output.line("\n  ".join(["Before `gpuyard up -s dev`, see to these in stacks/:", *to_do]))
    if "Pulumi.yaml" in written.created and root == Path.cwd() and has_runs_outside_projects():
        output.line("Your earlier local runs belong to no project. To reach them, use gpuyard outside any project.")
    there = f"cd {shlex.quote(str(folder))} && " if root != Path.cwd() else ""
    ready = f"The project {name}" if "Pulumi.yaml" in written.created + written.kept else "The job"
    output.line(f"{ready} is ready. Next: {there}gpuyard train", "bold")
    if for_azure:
        output.line("For Azure: gpuyard up -s dev, and then gpuyard train -s dev")
    files = {"created": written.created, "kept": written.kept}
    output.document({"project": name, "folder": str(root), **files, "warnings": [*warnings, *to_do]})


def register(app: typer.Typer) -> None:
    examples = options.examples(
        "init vision", "init --minimal", "init vision --region westeurope --size NC24ads_A100_v4 --allow 203.0.113.0/24"
    )
    app.command(rich_help_panel=options.STACKS, epilog=examples)(init)
