"""One ignore file: its lines as git reads them, and what they say about a path.

Git cannot be asked instead: a snapshot must work without it, and .gpuyardignore can bring back a folder that git skips.
"""

import codecs
import contextlib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path

from pathspec import GitIgnoreSpec

from gpuyard.errors import Refused
from gpuyard.frozen import frozen

Warn = Callable[[str], None]

# pathspec lets a pattern match all that lies below what it names, whereas git asks about each level in turn. So that
# `!data` cannot bring back data/x.json, every pattern and path gets one more level, which says what the path is.
_LEVEL = "\x01"

# A CR that git takes for a letter, though it was meant to end a line. macOS has file names that do end in a CR, and
# the usual patterns for those are `Icon<CR><CR>` and `Icon[<CR>]`.
_STRAY_CR = re.compile(r"(?!(?<=Icon)\r\r|(?<=\[)\r\])\r(?!\n|\Z)")

# Git's named classes, which pathspec lacks.
_CLASSES = {
    "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z",
    "[:blank:]": " \t",
    "[:cntrl:]": "\x02-\x1f\x7f",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:space:]": " \t\r",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9A-Fa-f",
}


@frozen
class IgnoreFile:
    folder: str  # ends in a slash
    patterns: list[tuple[re.Pattern[str], bool]]  # the last line first
    any_pattern: re.Pattern[str]  # most paths match none, which one search can tell
    by_bytes: bool  # git compares bytes, so its `?` does not match `é`. Here Latin-1 letters stand for them

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """True to ignore, False to keep, None if no line names the path."""
        probe = f"{path[len(self.folder) :]}/{_LEVEL}{'d' if is_folder else 'f'}".replace("\n", "\x02")
        if self.by_bytes and not probe.isascii():
            probe = os.fsencode(probe).decode("latin-1")
        elif not probe.isascii():  # in an ASCII locale, the bytes of a UTF-8 name arrive undecoded
            probe = probe.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")
        if not self.any_pattern.match(probe):
            return None
        return next(ignores for regex, ignores in self.patterns if regex.match(probe))


def read_gitignore(path: Path, folder: Path, any_case: bool, warn: Warn) -> tuple[IgnoreFile, ...]:
    """A file of which git can read no line is still followed, since it may be all that keeps a secret at home."""
    raw = _bytes_of(path)
    text = raw.removeprefix(codecs.BOM_UTF8).decode("latin-1")
    is_wide = not json.detect_encoding(raw).startswith("utf-8")
    if is_wide or ("\n" not in text and _STRAY_CR.search(text)):
        warn(
            f"{path} is saved {'as UTF-16 or UTF-32' if is_wide else 'with CR line ends'}, which git cannot read. "
            "gpuyard leaves out the files that it names, but git does not. Save it as UTF-8, with LF or CRLF line ends."
        )
        return _compile(_as_text(path, raw), folder)
    if flaw := re.search(rf"\0|{_STRAY_CR.pattern}", text):
        line = text.count("\n", 0, flaw.start()) + 1
        cause = "a stray CR" if flaw[0] == "\r" else "a NUL, such as PowerShell's `>>` writes"
        warn(
            f"{path}, line {line}, has {cause}. Git misreads such a line, and gpuyard follows git, so the wrong files "
            "may be sent. Type the line again, and save the file as UTF-8."
        )
    return _compile(re.sub(r"\0[^\n]*", "", text), folder, by_bytes=True, any_case=any_case)


def read_gpuyardignore(folder: Path) -> tuple[IgnoreFile, ...]:
    path = folder / ".gpuyardignore"
    return _compile(_as_text(path, _bytes_of(path)), folder)


def _bytes_of(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _as_text(path: Path, raw: bytes) -> str:
    try:
        return _STRAY_CR.sub("\n", raw.decode(json.detect_encoding(raw), "surrogateescape"))
    except UnicodeDecodeError as error:
        raise Refused(
            f"{path} begins as {error.encoding.upper()}, but not all of it is.", next_step="Save it as UTF-8."
        ) from error


def _compile(text: str, folder: Path, by_bytes: bool = False, any_case: bool = False) -> tuple[IgnoreFile, ...]:
    flags = re.ASCII | re.IGNORECASE if any_case else re.NOFLAG
    patterns = []
    for line in reversed(text.split("\n")):
        with contextlib.suppress(ValueError, re.error):  # git passes over a broken pattern too
            for pattern in GitIgnoreSpec.from_lines(_for_one_level(line.removesuffix("\r"))).patterns:
                if pattern.regex:
                    patterns.append(
                        (re.compile(_without_slash_in_brackets(pattern.regex.pattern), flags), bool(pattern.include))
                    )
    if not patterns:
        return ()
    either = "|".join(re.sub(r"\(\?P<\w+>", "(?:", regex.pattern) for regex, _ in patterns)
    return (IgnoreFile(os.path.join(folder, ""), patterns, re.compile(either, flags), by_bytes),)


def _without_slash_in_brackets(regex: str) -> str:
    """pathspec lets `[!a]` match a slash, and git does not."""
    bracket = r"\\.|\[\^/\]|(\[\^?\]?[^\]]*\])"
    return re.sub(bracket, lambda found: f"(?!/){found[1]}" if found[1] else found[0], regex)


def _for_one_level(line: str) -> list[str]:
    line = re.sub(r"(\\.)| +\Z", r"\1", line)  # trailing spaces count only after a backslash
    sign, pattern = ("!", line[1:]) if line.startswith("!") else ("", line)
    kind, pattern = "d" if pattern.endswith("/") else "?", pattern.removesuffix("/")
    if not pattern or line.startswith("#"):
        return []
    pattern = re.sub(r"(?<=.)\[:\w+:\](?=.*\])", lambda name: _CLASSES.get(name[0], name[0]), pattern)
    pattern = re.sub(r"(?<![^/])\*{3,}(?![^/])", "**", pattern)
    if "/" not in pattern:
        pattern = f"**/{pattern}"
    return [f"{sign}{pattern}{'/*' if pattern.endswith('/**') else ''}/{_LEVEL}{kind}"]
