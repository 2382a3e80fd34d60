"""The patterns of `fetch --include`, which choose among a run's files."""

import posixpath
import re
from collections.abc import Iterable, Sequence

from gpuyard.client.transfer.download import Item
from gpuyard.errors import Refused
from gpuyard.frozen import frozen


@frozen
class Include:
    """In git's syntax. A pattern may start at the fetched folder, or inside `output/`, `workdir/` and the like."""

    rules: dict[str, re.Pattern[str]]

    @classmethod
    def of(cls, patterns: str | Iterable[str]) -> "Include | None":
        typed = [patterns] if isinstance(patterns, str) else list(patterns)
        if typed and all(pattern.startswith("!") for pattern in typed):
            typed.insert(0, "*")
        return cls({pattern: _compiled(pattern) for pattern in typed}) if typed else None

    def choose(self, items: Sequence[Item]) -> list[Item]:
        """The last pattern that matches decides. A link brings along what it leads to."""
        chosen = {item.name for item in items if not (self._matching(item) or ["!"])[-1].startswith("!")}
        links = [item for item in items if item.entry.kind == "link"]
        while followed := [link for link in links if link.name in chosen]:
            links = [link for link in links if link.name not in chosen]
            targets = (posixpath.join(posixpath.dirname(link.name), link.entry.target) for link in followed)
            starts = tuple(f"{posixpath.normpath(target)}/" for target in targets)
            chosen |= {item.name for item in items if f"{item.name}/".startswith(starts)}
        return [item for item in items if item.name in chosen]

    def used_by(self, items: Sequence[Item]) -> set[str]:
        return {pattern for item in items for pattern in self._matching(item)}

    def _matching(self, item: Item) -> list[str]:
        path = f"{item.name}/" if item.entry.kind == "folder" else item.name
        paths = [one for one in (path, path.partition("/")[2]) if one]
        return [pattern for pattern, regex in self.rules.items() if any(map(regex.search, paths))]


def _compiled(pattern: str) -> re.Pattern[str]:
    from pathspec import GitIgnoreSpec

    plain = re.sub(r"^\./", "/", pattern.removeprefix("!"))
    try:
        (regex,) = [one.regex for one in GitIgnoreSpec.from_lines([plain]).patterns if one.regex]
    except (ValueError, re.error):
        raise Refused(f"`{pattern}` is not a pattern in git's syntax, like `logs/` or `*.pt`.") from None
    return re.compile(regex.pattern, re.DOTALL)
