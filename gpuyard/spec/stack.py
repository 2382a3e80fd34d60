"""A stack file: Pulumi's own format, whose `gpuyard:` keys follow the schema of their provider."""

import difflib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from gpuyard.spec.document import Blank, Document, load_document
from gpuyard.spec.local import LocalStack
from gpuyard.spec.problems import SpecError, suggest
from gpuyard.spec.schema import validate
from gpuyard.spec.ssh import SshStack

if TYPE_CHECKING:
    from gpuyard.spec.azure import AzureStack
    from gpuyard.spec.slurm import SlurmStack

Stack: TypeAlias = Union[LocalStack, SshStack, "SlurmStack", "AzureStack"]

NAMESPACE = "gpuyard"
PROVIDERS = ("local", "ssh", "slurm", "azure")
_TOP_KEYS = ("config", "version", "encryptionsalt", "encryptedkey", "secretsprovider", "environment")


def stack_model(provider: str) -> type[Stack]:
    if provider == "azure":
        from gpuyard.spec.azure import AzureStack  # its many models would slow every other provider's start

        return AzureStack
    if provider == "slurm":
        from gpuyard.spec.slurm import SlurmStack

        return SlurmStack
    models: dict[str, type[Stack]] = {"local": LocalStack, "ssh": SshStack}
    return models[provider]


def load_stack(path: Path) -> Stack:
    return _validate(_our_part(load_document(path)))


def stack_from_config(config: Mapping[str, Any], source: str) -> Stack:
    """For a Pulumi program, which gets values and no file. The keys come without their namespace."""
    return _validate(Document(source, dict(config)))


def _our_part(file: Document) -> Document:
    """The `gpuyard:` keys of `config`, without the namespace, each still knowing its line."""
    config = file.value.get("config") if isinstance(file.value, dict) else None
    if isinstance(file.value, dict):
        for key in file.value:
            if key not in _TOP_KEYS and not key.startswith("x-"):
                file.problems.append(file.problem((key,), f"unknown key. {suggest(key, _TOP_KEYS)}"))
    if not isinstance(config, dict):
        missing = file.problem(("config",), f"must be a mapping with `{NAMESPACE}:provider` and `{NAMESPACE}:pools`.")
        raise SpecError([*file.problems, missing])

    ours = Document(file.file, {}, {(): file.place(("config",))}, file.problems)
    if "version" in file.value:
        ours.value["version"], ours.places["version",] = file.value["version"], file.place(("version",))
    for key, value in config.items():
        namespace, _, name = key.rpartition(":")
        if namespace in ("", NAMESPACE):  # Pulumi reads a bare key as the project's own
            if name in ours.value:
                ours.problems.append(file.problem(("config", key), "duplicate key. Keep one."))
            ours.value[name] = value
            below = {path[2:]: place for path, place in file.places.items() if path[:2] == ("config", key)}
            ours.places.update({(name, *path): place for path, place in below.items()})
        elif difflib.get_close_matches(namespace.lower(), [NAMESPACE]):
            ours.problems.append(file.problem(("config", key), f"unknown key. Did you mean `{NAMESPACE}:{name}`?"))
    return ours


def _validate(document: Document) -> Stack:
    typed = document.value.get("provider", Blank())
    provider = str(typed).strip().lower()
    if provider not in PROVIDERS:
        cause = "is required." if isinstance(typed, Blank) else f"unknown value `{typed}`."
        problem = document.problem(("provider",), f"{cause} {suggest(provider, PROVIDERS)}")
        strays = [
            document.problem((key,), "unknown key. Did you mean `provider`?")
            for key in difflib.get_close_matches("provider", set(document.value) - {"provider"}, cutoff=0.8)
        ]
        raise SpecError([*document.problems, *strays, problem])
    stack: Stack = validate(stack_model(provider), replace(document, value=document.value | {"provider": provider}))
    return stack
