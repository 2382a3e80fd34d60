"""Which files of a folder belong to a code snapshot, by git's ignore rules."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path

from gpuyard.client.snapshot.ignore_file import IgnoreFile, Warn, read_gitignore, read_gpuyardignore
from gpuyard.frozen import frozen
from gpuyard.git import git, repository_of


def _verdict(files: tuple[IgnoreFile, ...], path: str, is_folder: bool) -> bool | None:
    """True to ignore, False to keep, None if no rule names the path. The innermost file has the last word."""
    for file in reversed(files):
        if (verdict := file.verdict(path, is_folder)) is not None:
            return verdict
    return None


@frozen
class _Rules:
    warn: Warn
    any_case: bool = False  # git's core.ignoreCase
    of_git: tuple[IgnoreFile, ...] = ()
    ours: tuple[IgnoreFile, ...] = ()  # .gpuyardignore, which overrules git
    tracked: frozenset[str] = frozenset()  # what git keeps despite its rules, with the folders above
    only_tracked: bool = False

    def adding(self, path: Path, folder: Path) -> "_Rules":
        """With the rules of one more of git's files, whose patterns start at `folder`."""
        return replace(self, of_git=self.of_git + read_gitignore(path, folder, self.any_case, self.warn))

    def entering(self, folder: Path) -> "_Rules":
        if not any(os.path.lexists(f"{folder}/{name}") for name in (".gitignore", ".gpuyardignore")):
            return self
        rules, path = replace(self, ours=self.ours + read_gpuyardignore(folder)), folder / ".gitignore"
        if not os.path.islink(path):
            return rules.adding(path, folder)
        self.warn(
            f"{path} is a link, which git does not follow, so the files that it names are sent. "
            "Replace it with a copy, or link .gpuyardignore to the same file."
        )
        return rules

    def ignores(self, path: str, is_folder: bool) -> bool:
        verdict = _verdict(self.ours, path, is_folder)
        return bool(self.only_tracked or _verdict(self.of_git, path, is_folder)) if verdict is None else verdict


def kept_files(
    root: Path,
    leave_out: Collection[str] = (),
    warn: Warn = lambda text: None,
    on_ignored: Callable[[str], None] = lambda path: None,
) -> Iterator[os.DirEntry[str]]:
    """Files and links, in a fixed order. `leave_out` are absolute paths.

    `on_ignored` gets each top-most path that a rule leaves out: absolute, and with a final slash if it is a folder.
    """
    return _walk(root, _rules_above(root, warn), leave_out, on_ignored)


def _walk(
    folder: Path, rules: _Rules, leave_out: Collection[str], on_ignored: Callable[[str], None]
) -> Iterator[os.DirEntry[str]]:
    rules = rules.entering(folder)
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name == ".git" or entry.path in leave_out:
            continue
        is_folder = entry.is_dir(follow_symlinks=False)
        ignored = rules.ignores(entry.path, is_folder)
        if ignored and (entry.path not in rules.tracked or _verdict(rules.ours, entry.path, is_folder)):
            on_ignored(f"{entry.path}/" if is_folder else entry.path)
        elif is_folder:
            yield from _walk(Path(entry.path), replace(rules, only_tracked=ignored), leave_out, on_ignored)
        elif entry.is_symlink() or entry.is_file():
            yield entry


def _rules_above(root: Path, warn: Warn) -> _Rules:
    top = repository_of(root)
    if top is None:
        return _Rules(warn)
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git" / "ignore"
    personal = top / (git(top, "config", "--path", "core.excludesFile") or default)
    excludes = top / (git(top, "rev-parse", "--git-path", "info/exclude") or ".git/info/exclude")
    any_case = git(top, "config", "--bool", "core.ignoreCase") == "true"
    rules, folder = _Rules(warn, any_case).adding(personal, top).adding(excludes, top), top
    for name in root.relative_to(top).parts:
        rules, folder = rules.entering(folder), folder / name
        if rules.ignores(str(folder), is_folder=True):
            return _Rules(warn)  # the user has named a folder that is no part of the repository
    names = (git(root, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard") or "").split("\0")
    paths = [root / name for name in names if name]
    return replace(rules, tracked=frozenset(str(one) for path in paths for one in (path, *path.parents)))
