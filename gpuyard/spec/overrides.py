"""`--set a.b=value`, laid over a job file before it is checked."""

import json
import os
from collections.abc import Sequence
from typing import Any

from gpuyard.spec.document import Blank, Document, parse_document
from gpuyard.spec.problems import Place, Problem, SpecError

_PLACE = Place("--set")
# In these fields, all that follows the first dot is one name, even if it has more dots.
_NAMED_ENTRIES = ("env", "inputs", "metrics", "require", "sweep")


def apply_overrides(document: Document, settings: Sequence[str]) -> None:
    if isinstance(document.value, Blank):
        document.value = {}
    for setting in settings if isinstance(document.value, dict) else ():
        (_, equals, text), path = setting.partition("="), field_of(setting)
        if not equals or not all(path):
            document.problems.append(Problem(_PLACE, (), f"`{setting}` is not of the form FIELD=VALUE."))
            continue
        block = document.value
        for depth, part in enumerate(path[:-1], 1):
            if not isinstance(block.get(part), dict):
                block[part] = {}
                document.places[path[:depth]] = _PLACE
            block = block[part]
        if text or path[0] == "env":
            block[path[-1]] = _from_here(path, _value(path, text))
        else:
            block[path[-1]] = Blank()
            if len(path) > 1:
                del block[path[-1]]
        document.places = {field: place for field, place in document.places.items() if field[: len(path)] != path}
        document.places[path] = _PLACE


def field_of(setting: str) -> tuple[str, ...]:
    key = setting.partition("=")[0]
    return tuple(key.strip().split(".", 1 if key.startswith(_NAMED_ENTRIES) else -1))


def with_absolute_paths(setting: str) -> str:
    """The same setting, for use from any folder."""
    key, _, text = setting.partition("=")
    typed = _value(field_of(setting), text)
    if not text or (value := _from_here(field_of(setting), typed)) == typed:
        return setting
    return f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"


def _value(path: tuple[str, ...], text: str) -> Any:
    """Text as it was typed, unless it is a list or mapping in brackets for a field that can hold one."""
    if text[:1] not in ("[", "{") or path[0] == "name" or (path[0] in ("env", "metrics") and len(path) > 1):
        return text
    try:
        parsed = parse_document(text, _PLACE.file)
    except SpecError:
        return text
    return text if parsed.problems else parsed.value


def _from_here(path: tuple[str, ...], value: Any) -> Any:
    """A path given on the command line is relative to the current folder, not to the job file."""
    if path[0] not in ("code", "build", "inputs", "packages"):
        return value
    if path[0] == "packages" and not (isinstance(value, str) and os.path.exists(os.path.expanduser(value))):
        return value
    if isinstance(value, dict):
        return {name: _from_here(path, item) for name, item in value.items()}
    if not isinstance(value, str) or value.lower().startswith(("share:", "node:", "run:")) or "://" in value:
        return value
    return os.path.abspath(os.path.expanduser(value))
