"""Answer a client's calls. Each is a JSON frame `[name, arguments...]`, which data frames may follow.

Every command waits for this to start, so what only some calls need is imported by those.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from gpuyard.agent.link import frames
from gpuyard.agent.wake import WAKE, wake
from gpuyard.errors import HostError, ShareNotMounted
from gpuyard.node.home import Home, NodeConfig, home_in
from gpuyard.node.local_files import ring
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare
from gpuyard.share.fresh import FreshShare
from gpuyard.share.mounted import MountedShare, ShareAway
from gpuyard.share.protocol import FileEnd, Span, Upload
from gpuyard.share.records import to_data

DEFAULT_SCRATCH = "/var/tmp"  # not the home folder, which hosts often share


def serve(source: BinaryIO, sink: BinaryIO) -> None:
    server = _Server(source)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            name, *arguments = frames.decode(source.read)
            try:
                for reply in getattr(server, name)(*arguments):
                    sink.write(frames.encode(reply))
                    if reply == b"":  # a sign of life, which must not sit in the buffer
                        sink.flush()
            except BrokenPipeError:
                raise
            except ShareAway as error:
                sink.write(frames.encode(_not_mounted(error)))
            except (OSError, HostError) as error:
                sink.write(frames.encode(error if isinstance(error, HostError) else HostError(str(error))))
            sink.flush()


def _not_mounted(error: ShareAway) -> ShareNotMounted:
    return ShareNotMounted(
        f"the share is no longer at {error.filename}: it is not mounted, or its folder was deleted.",
        next_step="If it is a mount, mount it again. Runs that were on a deleted share must be submitted again.",
    )


class _Server:
    def __init__(self, source: BinaryIO) -> None:
        self._source = source
        self._share = DiskShare(Path())

    def attach(self, share: str, create: bool, is_in_use: bool) -> Iterator[Any]:
        """Answers whether the share is in use. If so, an empty folder in its place is an error from now on."""
        root = Path(share).expanduser()
        if is_in_use or (root / layout.AGENTS).exists():
            self._share = MountedShare(root, layout.AGENTS)
            yield True
            return
        self._share = DiskShare(root)
        if create:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not root.is_dir():
            raise HostError(f"the share {share} does not exist.", next_step="Mount it there, or correct the pool.")
        yield False

    def attach_on_cluster(self, share: str, is_in_use: bool) -> Iterator[Any]:
        """As `attach`, for a path that may name variables, so that one stack file serves several users."""
        path = os.path.expandvars(share)
        if "$" in path or not path.startswith(("/", "~")):
            raise HostError(
                f"the share {share} names a variable that is not set there, or is no path.",
                next_step="Set it in the pool's `prelude`, or correct the pool's `share`.",
            )
        (is_known,) = self.attach(path, not is_in_use, is_in_use)
        if is_known:
            self._share = FreshShare(self._share.root, layout.AGENTS)
        yield is_known

    def slurm(self, name: str, pool: str, *arguments: Any) -> Iterator[Any]:
        from gpuyard.agent.slurm.login import LoginNode

        self._share = FreshShare(self._share.root, layout.AGENTS) if name == "hand_over" else self._share
        yield from LoginNode(self._share, pool).answer(name, arguments)

    def names(self, folder: str) -> Iterator[Any]:
        yield self._share.names(folder)

    def read(self, spans: list[list[Any]]) -> Iterator[Any]:
        found = self._share.read([Span(*span) for span in spans])
        if None in found:
            self._confirm_share()
        yield from found

    def write(self, paths: list[str], private: bool) -> Iterator[Any]:
        self._share.write({path: frames.decode(self._source.read) for path in paths}, private)
        yield None

    def claim(self, folder: str) -> Iterator[Any]:
        yield self._share.claim(folder)

    def remove(self, paths: list[str]) -> Iterator[Any]:
        self._share.remove(paths)
        self._confirm_share()
        yield None

    def missing(self, paths: list[str]) -> Iterator[Any]:
        if missing := self._share.missing(paths):
            self._confirm_share()
        yield missing

    def walk(self, path: str) -> Iterator[Any]:
        entries = self._share.walk(path)
        self._confirm_share()
        yield [list(vars(entry).values()) for entry in entries]

    def upload(self, files: list[tuple[str, int]], replace: bool) -> Iterator[Any]:
        """Each file's chunks end with a JSON frame. An error ends the link, since the client is still sending."""

        def chunks() -> Iterator[bytes]:
            while isinstance(chunk := frames.decode(self._source.read), bytes):
                yield chunk

        try:
            self._share.upload([Upload(path, size, chunks) for path, size in files], replace)
        except OSError as error:
            if isinstance(error, ShareAway):
                yield _not_mounted(error)
            else:
                yield HostError(f"cannot write to {self._share.root}: {error.strerror}.")
            yield b""
            raise EOFError from error
        yield None

    def download(self, spans: list[list[Any]]) -> Iterator[Any]:
        for item in self._share.download([Span(*span) for span in spans]):
            if isinstance(item, FileEnd) and not item.found:
                self._confirm_share()
            yield to_data(item) if isinstance(item, FileEnd) else item

    def probe(self) -> Iterator[Any]:
        from gpuyard.node import hardware

        yield to_data(hardware.discover())

    def examine(self, scratch: str | None, with_docker: bool) -> Iterator[Any]:
        from gpuyard.node.examine import examine

        yield to_data(examine(self._share.root, Path(scratch or DEFAULT_SCRATCH).expanduser(), with_docker))

    def ring(self, home: str) -> Iterator[Any]:
        """For a node whose agent is a service, which a client never starts."""
        yield ring(Home(Path(home)).bell, WAKE)

    def wake(self, pool: str, node: str, scratch: str | None) -> Iterator[Any]:
        home = home_in(Path(scratch or DEFAULT_SCRATCH).expanduser(), self._share.root, pool, node)
        # Where SSH arrives, the peers can most likely arrive too.
        address = [*os.environ.get("SSH_CONNECTION", "").split(), "", "", ""][2]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("SSH_")}
        wake(NodeConfig(str(self._share.root), pool, node, str(home), address), environment)
        yield None

    def _confirm_share(self) -> None:
        """Before saying that something is not there."""
        if isinstance(self._share, MountedShare):
            self._share.confirm()
