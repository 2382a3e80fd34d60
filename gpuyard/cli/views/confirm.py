"""The question before a change that cannot be undone."""

import sys

from gpuyard.cli.output import Output
from gpuyard.errors import Refused


def can_ask(output: Output) -> bool:
    return output.is_terminal and sys.stdin.isatty()


def confirm(output: Output, question: str, answer: str = "yes") -> None:
    if not can_ask(output):
        raise Refused("Nothing was changed: there is no terminal to ask on.", next_step="Pass --yes to go ahead.")
    try:
        typed = output.console.input(f"{question} Type `{answer}` to go ahead: ", markup=False).strip()
    except EOFError:
        typed = ""
    if typed.lower() not in ({"y", "yes"} if answer == "yes" else {answer.lower()}):
        raise Refused("Nothing was changed.")
