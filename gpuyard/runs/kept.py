"""Which files of a working folder are kept, and the index that lists them on the share."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import field

from gpuyard import wording
from gpuyard.engines import signs
from gpuyard.frozen import frozen
from gpuyard.plan.value import Keep
from gpuyard.share.protocol import Entry

LIMIT_BYTES = 20 * 1024**3  # a worker, unless `keep` has patterns

_CACHE_NAME = re.compile(
    rf"__pycache__|site-packages|node_modules|.*\.egg-info|{signs.CACHE_FOLDER}"
    r"|\.(cache|ipynb_checkpoints|locks|mypy_cache|nv|pytest_cache|ruff_cache|triton)"
)
_CACHE_SIGNS = frozenset(["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"])


@frozen
class KeptIndex:
    """Written before the files, so that a fetch can name those that a lost node never saved."""

    entries: list[Entry] = field(default_factory=list)  # files and links


def is_cache(keep: Keep, name: str, contents: Collection[str] = ()) -> bool:
    """Whether a folder is a cache or a virtual environment that no pattern asks for by name."""
    is_of_hub = signs.HUB_CACHE.fullmatch(name) and "snapshots" in contents
    if not (_CACHE_NAME.fullmatch(name) or is_of_hub) and _CACHE_SIGNS.isdisjoint(contents):
        return False
    return not any(rule.keeps and name in rule.pattern.split("/") for rule in keep.rules)


def matching(keep: Keep, entries: Iterable[Entry]) -> list[Entry]:
    """The last pattern that names a file, or a folder above it, decides."""
    rules = [(re.compile(rule.regex, re.DOTALL), rule.keeps) for rule in reversed(keep.rules)]
    return [entry for entry in entries if next((keeps for regex, keeps in rules if regex.search(entry.path)), False)]


def newest_first(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: (-entry.modified_ns, entry.path))


def within_limit(entries: Iterable[Entry], limit_bytes: int = LIMIT_BYTES) -> tuple[list[Entry], list[Entry]]:
    """Those that fit, and the others. A file that is too large does not keep smaller, older ones out."""
    fitting: list[Entry] = []
    others: list[Entry] = []
    for entry in newest_first(entries):
        if entry.size <= limit_bytes:
            limit_bytes -= entry.size
            fitting.append(entry)
        else:
            others.append(entry)
    return fitting, others


def describe(entries: Sequence[Entry]) -> str:
    """Names with sizes, largest first. Where the files are many, their top folders stand for them."""
    sizes: Counter[str] = Counter()
    for entry in entries:
        top, slash, _ = entry.path.partition("/")
        sizes[top + slash if len(entries) > 10 else entry.path] += entry.size
    named = wording.some([f"{name} ({wording.size(size)})" for name, size in sizes.most_common()], 10)
    if len(entries) == 1:
        return named
    return f"{wording.count(len(entries), 'file')}, {wording.size(sum(sizes.values()))} in all: {named}"
