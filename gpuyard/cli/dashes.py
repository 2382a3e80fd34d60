"""Commands for which the words after `--` are the user's own, and none of the verb's arguments."""

from typing import Any

import typer

from gpuyard.cli.commands import Verb

_KEY = "gpuyard.words"


class TakesWords(Verb):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_KEY] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


def words_after_dashes(context: typer.Context) -> list[str]:
    return list(context.meta[_KEY])
