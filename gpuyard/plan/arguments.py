"""Words from the command line, as a job's command or as additions to it. Each reaches the program as it stands."""

import os
import re
import shlex
from collections.abc import Sequence

from gpuyard.errors import Refused
from gpuyard.plan.pipelines import Token, tokens

_ALL_ARGUMENTS = ('"$@"', '"${@}"', "$@", "${@}")
# Last commands that the arguments cannot be meant for: the shell's own words, and tidying up after the real program.
_NO_PROGRAM = re.compile(r"(done|fi|esac|\}|exit|wait)( |$)|(\w+=\S* ?)+$|(ba|z|da)?sh -\w*c ")
_TIDYING = ("cat", "cp", "date", "echo", "ls", "mv", "rm", "sleep", "tar", "touch")


def as_command(words: Sequence[str]) -> str | list[str]:
    """One word with spaces in it is a shell line, unless a program has that name."""
    if len(words) == 1 and re.search(r"[\s;|&<>]", words[0]) and not os.path.isfile(words[0]):
        return words[0]
    return ["env", *words] if re.match(r"[A-Za-z_]\w*=", words[0]) else list(words)


def with_arguments(command: str | list[str], arguments: Sequence[str]) -> str | list[str]:
    """In shell text they take the place of `"$@"`, or else follow its last word."""
    if not arguments:
        return command
    if not isinstance(command, str):
        return [*command, *arguments]
    found, quoted = list(tokens(command)), shlex.join(arguments)
    if places := _places_of_all_arguments(found):
        for place in reversed(places):
            command = command[: place.start] + quoted + command[place.start + len(place.text) :]
        return command
    end = _end_of_last_command(found)
    return f"{command[:end]} {quoted}{command[end:]}"


def _places_of_all_arguments(found: list[Token]) -> list[Token]:
    """In a function's body, `"$@"` stands for that function's own."""
    places, depth = [], 0
    for index, token in enumerate(found):
        before = [one.text for one in found[:index] if one.text != "\n"][-2:]
        if token.text == "{" and (depth or before == ["(", ")"] or before[:1] == ["function"]):
            depth += 1
        elif token.text == "}" and depth:
            depth -= 1
        elif token.text in _ALL_ARGUMENTS and not depth:
            places.append(token)
    return places


def _end_of_last_command(found: list[Token]) -> int:
    while found and found[-1].text in ("\n", ";"):
        found.pop()
    last: list[Token] = []
    joined_by, depth = "", 0
    for token in found:
        opens = token.text == "(" and last and last[-1].text.endswith(("$", "<"))
        if depth or opens or token.kind == "word":
            depth += {"(": 1, ")": -1}.get(token.text, 0)
            last.append(token)
        elif last or token.text != "\n":  # a line may end after `|` or `&&`
            last, joined_by = [], token.text
    is_plain = last and joined_by in ("", "\n", ";", "&&", "&")
    if (
        not is_plain
        or _NO_PROGRAM.match(" ".join(one.text for one in last))
        or (joined_by and last[0].text in _TIDYING)
    ):
        raise Refused(
            "The job's command does not end with its main program, so it is unclear which one gets the arguments.",
            next_step='Write "$@" in the command, where they belong.',
        )
    return last[-1].start + len(last[-1].text)
