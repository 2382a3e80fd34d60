"""Commands for which the words after `--` are the user's own, and none of the verb's arguments."""

from typing import Any

import typer

from gpuyard.cli.commands import Verb

_KEY = "gpuyard.words"


class TakesWords(Verb):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_KEY] = args[end + 1 :]
        try:
            return super().parse_args(ctx, args[:end])
        except Exception as error:
            if type(error).__name__ == "NoSuchOption":  # Typer exports no such class
                vars(error)["message"] += ". Your script's options go after `--`."
            raise


def words_after_dashes(context: typer.Context) -> list[str]:
    return list(context.meta[_KEY])
