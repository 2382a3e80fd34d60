"""Typer's commands and groups, without the `<bool>` that its help would show beside each flag."""

from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup


def _with_bare_flags(parameters: list[Any]) -> list[Any]:
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class Verb(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


class _Verbs(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


class App(typer.Typer):
    def __init__(self, **options: Any) -> None:
        super().__init__(cls=_Verbs, **options)

    def command(self, name: str | None = None, **options: Any) -> Any:
        options.setdefault("cls", Verb)
        return super().command(name, **options)
