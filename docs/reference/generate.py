"""Write the reference pages beside this file, from the schemas and the command line."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from typer.main import get_command

from gpuyard.cli import options
from gpuyard.cli.app import build_app
from gpuyard.spec.job import Job
from gpuyard.spec.json_schema import KIND, Schema, model_schema
from gpuyard.spec.stack import NAMESPACE, PROVIDERS, stack_model

_NOTICE = "<!-- Generated. Edit the source, then run: .venv/bin/python docs/reference/generate.py -->"
_TYPES = {"string": "text", "integer": "whole number", "number": "number", "boolean": "true or false"}
_UNITS = (
    "A **duration** is written like `45s`, `90 min` or `2h30m`, a **limit** is a duration or `off`, and a **size** is "
    "written like `512MiB` or `16 GB`. **Text** is taken as it was typed, so `3.10` and `no` need no quotes."
)
_SHARED = ("stack", "as_json")


def pages() -> dict[str, str]:
    parts = {"cli.md": _cli(), "job.md": _job(), "stack.md": _stack()}
    return {name: "\n\n".join([_NOTICE, *filter(None, blocks)]) + "\n" for name, blocks in parts.items()}


def _job() -> Iterator[str]:
    yield "# Job file"
    yield (
        "Only `command` is required, and [Jobs](../jobs.md) has examples. Paths are relative to the job file. "
        "`--set FIELD=VALUE` overrides any field. Keys that start with `x-` are ignored."
    )
    yield _UNITS
    yield _fields_table(model_schema(Job))


def _stack() -> Iterator[str]:
    yield "# Stack file"
    yield (
        "A stack is the file `stacks/Pulumi.NAME.yaml`. Its fields go under `config`, and each top-level field has the "
        f"prefix `{NAMESPACE}:`. The field `provider` is required, and decides which table below applies. "
        "This sets `pools.NAME.hosts` for a pool named `lab`:"
    )
    yield f"```yaml\nconfig:\n  {NAMESPACE}:provider: ssh\n  {NAMESPACE}:pools:\n    lab: {{hosts: [gpu1]}}\n```"
    yield "The guides to [hosts](../hosts.md), [Slurm](../slurm.md) and [Azure](../azure-stack.md) explain the choices."
    yield _UNITS
    for provider in PROVIDERS:
        schema = model_schema(stack_model(provider))
        del schema["properties"]["provider"]
        yield f"## Provider `{provider}`"
        yield _fields_table(schema)


def _fields_table(schema: Schema) -> str:
    return _table(["Field", "Type", "Default", "Meaning"], list(_fields(schema, "")))


def _fields(block: Schema, prefix: str) -> Iterator[list[str]]:
    for name, field in block.get("properties", {}).items():
        default = field.get("default")
        typed = "" if default is None else f"`{default if isinstance(default, str) else json.dumps(default)}`"
        need = "required" if name in block.get("required", ()) else typed
        yield [f"`{prefix}{name}`", _type(field), need, field.get("description", "")]
        for option in field.get("anyOf", [field]):
            yield from _fields(option, f"{prefix}{name}.")
            if isinstance(entry := option.get("additionalProperties"), dict):
                yield from _fields(entry, f"{prefix}{name}.NAME.")


def _type(node: Schema) -> str:
    if KIND in node:
        return str(node[KIND])
    if "anyOf" in node:
        return " or ".join(dict.fromkeys(_type(option) for option in node["anyOf"] if option != {"type": "null"}))
    if "enum" in node:
        return ", ".join(f"`{value}`" for value in node["enum"] if value is not None)
    kind = node["type"] if isinstance(node["type"], str) else node["type"][0]
    if kind == "array":
        return f"list of {_type(node['items'])}"
    if kind == "object":
        entry = node.get("additionalProperties")
        return f"NAME: {_type(entry)}" if isinstance(entry, dict) else "block"
    if "maximum" in node:
        return f"{node['minimum']} to {node['maximum']}"
    return _TYPES[kind]


def commands(group: Any, path: str = "gpuyard") -> Iterator[tuple[str, str, Any]]:
    """Each verb, with the words that call it and its section of the help."""
    for name, command in sorted(group.commands.items()):
        inner = (
            commands(command, f"{path} {name}") if hasattr(command, "commands") else [(f"{path} {name}", "", command)]
        )
        yield from ((words, command.rich_help_panel, one) for words, _, one in inner)


def _cli() -> Iterator[str]:
    top = get_command(build_app())
    verbs = list(commands(top))
    shared = {one.name: one for _, _, verb in verbs for one in verb.params if one.name in _SHARED and not one.hidden}
    yield "# Command line"
    yield "`gpuyard VERB [ARGS]`, or `./cli.py VERB [ARGS]` in a checkout. Most verbs take `-s` and `--json`."
    yield _parameters([*shared.values(), *top.params])
    yield (
        "The exit status is 0 when done, 1 when a run failed or was cancelled or a check found something, 2 for bad "
        "input or a refusal, 3 when a host or the cloud failed, and 130 when interrupted."
    )
    for section in (options.RUNS, options.POOLS, options.STACKS):
        yield f"## {section}"
        for words, _, verb in (one for one in verbs if one[1] == section):
            shown = [one for one in verb.params if not one.hidden]
            usage = [f"[{_spelling(one)}]" for one in shown if one.param_type_name == "option"]
            usage += [_spelling(one) for one in shown if one.param_type_name == "argument"]
            yield f"### {words.removeprefix('gpuyard ')}"
            yield f"`{' '.join([words, *usage])}`"
            yield verb.help
            yield _parameters([one for one in shown if one.name not in _SHARED])
            yield "\n".join(["```sh", *examples(verb), "```"]) if examples(verb) else ""


def examples(verb: Any) -> list[str]:
    return [line.removeprefix("Example: ") for line in (verb.epilog or "").splitlines() if line]


def _spelling(parameter: Any, with_aliases: bool = False) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar or parameter.name.upper())
    names = ", ".join(parameter.opts) if with_aliases else min(parameter.opts, key=len)
    value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
    return " | ".join([names, *parameter.secondary_opts]) + value


def _parameters(parameters: Sequence[Any]) -> str:
    def meaning(one: Any) -> str:
        return f"{one.help or ''}{f' Default: `{one.default}`.' if one.default else ''}"

    rows = [[f"`{_spelling(one, with_aliases=True)}`", meaning(one)] for one in parameters]
    return _table(["Argument", "Meaning"], rows) if rows else ""


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


if __name__ == "__main__":
    for file, page in pages().items():
        Path(__file__).with_name(file).write_text(page, encoding="utf-8")
