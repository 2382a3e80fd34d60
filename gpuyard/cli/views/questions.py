"""What `init` asks on a terminal."""

from collections.abc import Collection
from dataclasses import replace

import typer

from gpuyard.cli.output import Output
from gpuyard.errors import Refused
from gpuyard.scaffold.azure import Answers

_QUESTIONS = {
    "region": "Region",
    "size": "VM size (`gpuyard sizes` lists them)",
    "allow": "Your public address or range, for SSH (empty: none)",
    "subscription": "Subscription id (`az account show --query id`; empty: later)",
    "user": "Your object id (`az ad signed-in-user show --query id`; empty: later)",
}


def ask(output: Output, answers: Answers, given: Collection[str]) -> Answers:
    """Asks for what the options did not give, each until it is valid."""
    for name, question in _QUESTIONS.items():
        while name not in given:
            default = getattr(answers, name)
            typed = typer.prompt(question, default=default, show_default=bool(default))
            typed = typed.strip().strip('"')  # `az` prints an id in quotes
            try:
                replace(answers, **{name: typed}).stack()
            except Refused as refusal:
                output.line(refusal.message.partition(": ")[2], "red")
            else:
                answers = replace(answers, **{name: typed})
                break
    return answers
