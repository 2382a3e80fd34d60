"""Searches of folders that a live agent changes. `rglob`, and `glob` with `**`, fail when a folder goes meanwhile."""

import contextlib
import os
from pathlib import Path


def find(folder, pattern="*"):
    """The paths, at any depth, whose last parts match `pattern`."""
    paths = (Path(top, name) for top, folders, files in os.walk(folder) for name in (*folders, *files))
    return [path for path in paths if path.relative_to(folder).match(pattern)]


def owners(folder):
    return set(_ask_each(folder, lambda path: path.lstat().st_uid).values())


def contents(folder):
    """The bytes of each file, by its path."""
    read = _ask_each(folder, lambda path: path.read_bytes() if path.is_file() else None)
    return {path: data for path, data in read.items() if data is not None}


def files_holding(folder, text):
    files = contents(folder)
    assert files, f"there is no file to search in {folder}"
    return [path for path, data in files.items() if text.encode() in data]


def _ask_each(folder, ask):
    answers = {}
    for path in find(folder):
        with contextlib.suppress(FileNotFoundError):
            answers[path] = ask(path)
    return answers
