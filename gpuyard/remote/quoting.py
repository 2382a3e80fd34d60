"""Get a script past a login shell of any family, and a value past OpenSSH's reader of options."""

import os
import re

_UNSAFE = re.compile(rb"[^ -~]|[\\'!]")


def for_any_shell(script: str) -> str:
    """A command with which sh, bash, zsh, tcsh and fish all have `sh` run the script as it stands.

    Within single quotes, tcsh still acts on `!` and refuses a newline, and fish acts on a backslash before another. So
    such bytes travel as octal escapes, which `sh` turns back.
    """
    escaped = _UNSAFE.sub(lambda found: b"\\0%03o" % ord(found[0]), os.fsencode(script)).decode()
    return f"""sh -c 'eval "$(printf %b "$1")"' sh '{escaped}'"""


def quoted_path(path: str) -> str:
    return quoted(without_tokens(path))


def without_tokens(text: str) -> str:
    """OpenSSH would take `%` for the start of a token."""
    return text.replace("%", "%%")


def quoted(value: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'
