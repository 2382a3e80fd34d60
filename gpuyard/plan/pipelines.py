"""Find the pipelines in a job's shell text, and which of them the text tests itself.

bash tells a trap the statuses of a pipeline's members, but not whether the pipeline is a condition. Only `pipefail`
would, and that changes what the script does. The answer decides what is reported; the text itself runs unchanged.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuyard.frozen import frozen

_TOKEN = re.compile(
    r"""(?P<skip>[ \t]+|\\\n|\#[^\n]*)
    |<<-?[ \t]*(?P<here_end>[^\s<;&|()]+)
    |(?P<operator>\|\||&&|\|&|;;|[\n;|()]|&(?!>))
    |(?P<word>(?:<<<|[<>]&|&>|>\||\\.|\$'(?:\\.|[^'\\])*'|'[^']*'|"(?:\\.|[^"\\])*"|\$\{[^}]*\}|(?!<<)[^\s;&|()])+)""",
    re.VERBOSE | re.DOTALL,
)
_CONDITIONS = ("if", "elif", "while", "until")
_BODIES = ("then", "do")
_PREFIXES = (*_CONDITIONS, *_BODIES, "else", "{", "!", "time")
_SEARCHES = ("grep", "egrep", "fgrep", "diff", "cmp", "ls", "find")
_GIVING_UP = ("exit", "return", "false", "die", "fail")


class Command(NamedTuple):
    """A command as a trap can know it."""

    line: int
    program: str


class Token(NamedTuple):
    line: int
    kind: str  # word or operator
    text: str
    start: int


@frozen
class Pipelines:
    tested: frozenset[Command]  # every member of the pipelines and lone commands whose failure the script expects
    ends: frozenset[Command]  # the last member of each of the others
    cut_short: frozenset[Command]  # the same, where a reader such as `head` may leave a writer with a broken pipe
    searching: frozenset[Command]  # the same, where a member such as `grep` fails when it merely finds nothing


@dataclass
class _Pipeline:
    first_line: int = 0
    last_line: int = 0
    members: list[list[str]] = field(default_factory=lambda: [[]])
    is_condition: bool = False
    followed_by: str = ""

    @property
    def is_cut_short(self) -> bool:
        readers = (" ".join(words) for words in self.members[1:])
        return any(re.match(r"head\b|[ef]?grep\b.* (-\w*[qml]|--quiet|--max-count)", reader) for reader in readers)

    @property
    def searches(self) -> list[list[str]]:
        return [words for words in self.members[:-1] if words and words[0] in _SEARCHES]

    @property
    def expects_nothing_found(self) -> bool:
        """As in `ls out/*.pt 2>/dev/null | tail -1`."""
        return self.members[0] in self.searches and "2>/dev/null" in "".join(self.members[0])

    def places(self, members: list[list[str]]) -> set[Command]:
        """On each of its lines, since versions of bash differ in which line they give for a long command."""
        lines = range(self.first_line, self.last_line + 1)
        return {Command(line, words[0].split()[0]) for words in members if words for line in lines}


def find_pipelines(text: str) -> Pipelines:
    tested: set[Command] = set()
    untested: set[Command] = set()
    ends: set[Command] = set()
    cut_short: set[Command] = set()
    searching: set[Command] = set()
    found = list(_split(text))
    for index, pipeline in enumerate(found):
        last = pipeline.places(pipeline.members[-1:])
        if pipeline.is_condition or pipeline.expects_nothing_found or _has_fallback(found, index):
            tested |= pipeline.places(pipeline.members)
        elif len(pipeline.members) > 1 and pipeline.followed_by != "&":
            untested |= last
            ends |= last - pipeline.places(pipeline.members[:-1])
            cut_short |= last if pipeline.is_cut_short else set()
            searching |= last if pipeline.searches else set()
    return Pipelines(frozenset(tested - untested), frozenset(ends - tested), frozenset(cut_short), frozenset(searching))


def _has_fallback(chain: list[_Pipeline], start: int) -> bool:
    """As in `a | b || true`. With `|| exit 1` the script wants to hear of a failure, and would miss one of `a`."""
    for index in range(start, len(chain) - 1):
        pipeline = chain[index]
        if pipeline.followed_by == "||":
            fallback = chain[index + 1]
            block = [one for one in chain[index + 1 : index + 4] if one.first_line <= fallback.last_line]
            return not any(word in _GIVING_UP for one in block for word in one.members[0][:1])
        if pipeline.followed_by not in ("&&", ")"):
            break
    return False


def _split(text: str) -> Iterator[_Pipeline]:
    """A single command counts as a pipeline of one."""
    pipeline, in_condition = _Pipeline(), False
    for line, kind, token, _ in tokens(text):
        words = pipeline.members[-1]
        if kind == "word" and not words and token in _PREFIXES:
            in_condition = token in _CONDITIONS or (in_condition and token not in _BODIES)
            pipeline.is_condition |= token == "!"
        elif kind == "word":
            if len(pipeline.members) == 1 and not words:
                pipeline.first_line = line
                pipeline.is_condition |= in_condition
            pipeline.first_line, pipeline.last_line = pipeline.first_line or line, line + token.count("\n")
            words.append(token)
        elif token in ("|", "|&"):
            pipeline.members.append([])
        elif token != "\n" or words:  # a line may end after `|` or `&&`
            pipeline.followed_by = token
            yield pipeline
            pipeline = _Pipeline()


def tokens(text: str) -> Iterator[Token]:
    """Words and operators with their lines, without comments and the bodies of here-documents."""
    text, position, line = text + "\n", 0, 1
    here_ends: list[str] = []
    while position < len(text):
        match = _TOKEN.match(text, position)
        end = match.end() if match else position + 1
        if match and match.lastgroup in ("word", "operator"):
            yield Token(line, match.lastgroup, match[0], position)
        elif match and match["here_end"]:
            here_ends.append(re.sub(r"""['"\\]""", "", match["here_end"]))
        while here_ends and text[position] == "\n":
            if closing := re.compile(rf"^\t*{re.escape(here_ends.pop(0))}\n", re.MULTILINE).search(text, end):
                end = closing.end()
        line += text.count("\n", position, end)
        position = end
