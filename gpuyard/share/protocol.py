"""What can be done with a share, however it is reached. Paths are relative, with `/`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

from gpuyard.frozen import frozen

CHUNK_BYTES = 1024 * 1024
CACHED_S = 5.0  # what one host writes, the others see within this time


class Span(NamedTuple):
    path: str
    offset: int = 0
    limit: int = -1  # bytes; -1 reads to the end


class Answer(NamedTuple):
    """What a read gave, and when it was begun, on the reader's clock."""

    data: bytes | None
    asked_at: float


@frozen
class Entry:
    """One thing below a folder. `other` is a device, pipe or socket, or what may not be read."""

    path: str
    kind: Literal["file", "folder", "link", "other"]
    size: int = 0
    mode: int = 0o644
    modified_ns: int = 0
    target: str = ""


@frozen
class Upload:
    path: str
    size: int
    chunks: Callable[[], Iterable[bytes]]  # called again if the transfer has to start over


@frozen
class FileEnd:
    """Ends one file of a download. The sum is of the whole file, or None if the transport checked each piece."""

    sha256: str | None
    found: bool = True


class Share(Protocol):
    def names(self, folder: str) -> list[str]:
        """The names in a folder; none if it does not exist."""

    def read(self, spans: Sequence[Span]) -> list[bytes | None]:
        """Each span's bytes, or None for a file that does not exist."""

    def write(self, files: dict[str, bytes], private: bool = False) -> None:
        """Write small files in place and in order, making their folders. A reader may see one half written."""

    def claim(self, folder: str) -> bool:
        """Make a folder. Of all who try, one gets True."""

    def remove(self, paths: Sequence[str]) -> None:
        """Remove files or whole folders. It is no error if one is already gone."""

    def missing(self, paths: Sequence[str]) -> list[str]:
        """Those of the paths that do not exist."""

    def walk(self, path: str) -> list[Entry]:
        """Everything below a folder, parents first, following no link. For a file: itself, with an empty path."""

    def upload(self, uploads: Sequence[Upload], replace: bool = False) -> None:
        """Stream files in. Each appears whole or not at all. Unless `replace`, one that is already there is kept."""

    def download(self, spans: Sequence[Span]) -> Iterator[bytes | FileEnd]:
        """Stream each file from its offset, followed by a FileEnd. Empty chunks are signs of life."""


def read_one(share: Share, path: str) -> bytes | None:
    return share.read([Span(path)])[0]
