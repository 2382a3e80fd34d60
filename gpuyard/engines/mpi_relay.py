"""Carries mpirun's calls from rank 0 to the other workers. It runs in each supervisor, and so needs no sshd.

No worker listens for commands. Each connects to rank 0, from its own leased port, which nobody else can bind while
the worker holds it. Rank 0 takes only those connections. The run starts only when it has them all, which also proves
to each worker that it is rank 0 at the other end.

The job's side is the scripts in files/mpi, which talk to their supervisor by files in the folder `mail`.
"""

import contextlib
import json
import os
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gpuyard.engines.mpi_orders import Translation, changes, host_name, is_wrapped, landmarks, read_environment
from gpuyard.plan.seat import Peer

PORT = 1  # which of each worker's ports
_TICK_S = 0.05
_DIAL_S = 30.0
_WELCOME = b"mpi\n"
_UNREACHED = 255  # as ssh has it
_UNUSED = "No MPI rank ran there. With `engine: mpi` the command runs once, and only its `mpirun` uses other workers."

Message = dict[str, Any]


def meet(rank: int, peers: Sequence[Peer], launcher: Path, warn: Callable[[str], None]) -> Callable[[], None]:
    """Returns once this worker is connected. What it returns serves the job."""
    mail = _Mail(launcher)
    if rank:
        return _Follower(mail, _Links({0: _dial(peers[rank], peers[0])}), warn).serve
    return _Leader(mail, _Links(_admit(peers)), peers).serve


def _bound(peer: Peer) -> socket.socket:
    own = socket.socket(_family(peer))
    own.bind((peer.address, peer.ports[PORT]))  # without SO_REUSEADDR, by which another user could share it
    return own


def _admit(peers: Sequence[Peer]) -> dict[int, socket.socket]:
    """It goes on listening, and turns all others away, so that no other program can take its port."""
    if len(peers) == 1:
        return {}
    expected = {(_address(peer), peer.ports[PORT]): rank for rank, peer in enumerate(peers) if rank}
    admitted: queue.SimpleQueue[tuple[int, socket.socket]] = queue.SimpleQueue()
    server = _bound(peers[0])
    server.listen(len(peers) + 128)

    def listen() -> None:
        while True:
            with contextlib.suppress(OSError):
                connection, (address, port, *_) = server.accept()
                if rank := expected.pop((address, port), 0):
                    admitted.put((rank, connection))
                else:
                    connection.close()

    threading.Thread(target=listen, daemon=True).start()
    connections = {}
    for _ in peers[1:]:
        rank, connection = admitted.get()
        connection.sendall(_WELCOME)
        connections[rank] = connection
    return connections


def _family(peer: Peer) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in peer.address else socket.AF_INET


def _address(peer: Peer) -> str:
    """As `accept` gives it."""
    return str(socket.getaddrinfo(peer.address, None, _family(peer))[0][4][0])


def _dial(own: Peer, first: Peer) -> socket.socket:
    while True:
        connection = _bound(own)
        try:
            connection.settimeout(_DIAL_S)
            connection.connect((first.address, first.ports[PORT]))
            if connection.recv(len(_WELCOME)) != _WELCOME:
                raise ConnectionError(f"it did not see the call come from {own.endpoint(PORT)}, as happens with NAT")
        except ConnectionRefusedError:  # it has not had its orders yet
            connection.close()
            time.sleep(_TICK_S)
        except OSError as error:
            connection.close()
            raise OSError(f"MPI cannot reach rank 0 at {first.endpoint(PORT)}: {error.strerror or error}.") from error
        else:
            connection.settimeout(None)
            return connection


class _Links:
    """Messages to and from other workers, by rank. The last from each is of the kind `gone`."""

    def __init__(self, connections: dict[int, socket.socket]) -> None:
        self.ranks = set(connections)
        self._connections = connections
        self._received: queue.SimpleQueue[tuple[int, Message]] = queue.SimpleQueue()
        for rank in connections:
            threading.Thread(target=self._read, args=(rank,), daemon=True).start()

    def send(self, rank: int, kind: str, **fields: object) -> None:
        with contextlib.suppress(OSError):  # its reader reports that
            self._connections[rank].sendall(json.dumps({"kind": kind, **fields}).encode() + b"\n")

    def send_all(self, kind: str, **fields: object) -> None:
        for rank in self._connections:
            self.send(rank, kind, **fields)

    def received(self) -> Iterator[tuple[int, Message]]:
        """All that has come, after waiting a moment for the first."""
        with contextlib.suppress(queue.Empty):
            yield self._received.get(timeout=_TICK_S)
            while True:
                yield self._received.get_nowait()

    def _read(self, rank: int) -> None:
        with contextlib.suppress(OSError, ValueError), self._connections[rank].makefile("rb") as lines:
            for line in lines:
                self._received.put((rank, json.loads(line)))
        self._received.put((rank, {"kind": "gone"}))


class _Mail:
    """The job can write here, perhaps from a container, so no link in it is followed."""

    def __init__(self, launcher: Path) -> None:
        self._stop_mark = launcher.parent / "stopping"
        (launcher / "mail").mkdir(mode=0o700, parents=True)
        self._folder = os.open(launcher / "mail", os.O_RDONLY | os.O_DIRECTORY)

    def take(self, prefix: str) -> Iterator[tuple[str, str]]:
        """The files that begin so, as the rest of the name and the text. They are removed."""
        for name in os.listdir(self._folder):
            if name.startswith(prefix):
                with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=self._folder), "rb") as file:
                    text = os.fsdecode(file.read())
                os.unlink(name, dir_fd=self._folder)
                yield name.removeprefix(prefix), text

    def put(self, name: str, text: str = "") -> None:
        with open(os.open(".new", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._folder), "wb") as file:
            file.write(os.fsencode(text))
        os.rename(".new", name, src_dir_fd=self._folder, dst_dir_fd=self._folder)

    def has(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in os.listdir(self._folder))

    @property
    def is_stopping(self) -> bool:
        return self._stop_mark.exists() or self.has("stopping")


class _Leader:
    def __init__(self, mail: _Mail, links: _Links, peers: Sequence[Peer]) -> None:
        self._mail, self._links = mail, links
        self._ranks = {peers[rank].address: rank for rank in sorted(links.ranks, reverse=True)}
        self._ranks |= {host_name(rank): rank for rank in links.ranks}
        self._environment: dict[str, str] = {}
        self._calls: dict[str, int] = {}  # those that are not answered yet, with the rank of each
        self._in_setup, self._present, self._busy = set(links.ranks), set(links.ranks), set(links.ranks)
        self._said: set[str] = set()

    def serve(self) -> None:
        while True:
            for rank, message in self._links.received():
                self._hear(rank, message)
            for _, text in self._mail.take("environment"):
                self._environment = read_environment(text.split("\0"))
                self._links.send_all("landmarks", landmarks=landmarks(self._environment))
            if self._environment and not self._in_setup:
                self._announce("go")
            for call, text in self._mail.take("call-"):
                self._pass_on(call, *text.split("\0"))
            if self._mail.is_stopping:
                self._announce("stopping")
                if not self._busy and not self._mail.has("rank-"):
                    self._announce("released")
            for _, status in self._mail.take("finished"):
                if status.strip() == "0" and "stopping" not in self._said:
                    self._links.send_all("succeeded")
                self._announce("end")

    def _hear(self, rank: int, message: Message) -> None:
        if message["kind"] == "ready":
            self._in_setup.discard(rank)
        elif message["kind"] == "result":
            self._answer(message["call"], message["text"])
        elif message["kind"] == "stopping":
            self._announce("stopping")
        elif message["kind"] == "idle":
            self._busy.discard(rank)
        elif message["kind"] == "gone":
            self._busy.discard(rank)
            self._present.discard(rank)
            for call in [call for call, called in self._calls.items() if called == rank]:
                self._answer(call, f"{_UNREACHED}\n[gpuyard] Worker {rank} has gone.")

    def _pass_on(self, call: str, host: str, line: str, *entries: str) -> None:
        rank = self._calls[call] = self._ranks.get(host, -1)
        if rank in self._present:
            at_call = read_environment(list(entries))
            variables = changes(self._environment, at_call)
            self._links.send(rank, "call", call=call, line=line, variables=variables, is_wrapped=is_wrapped(at_call))
        else:
            advice = "Leave out -H and --hostfile: mpirun knows the workers."
            self._answer(call, f"{_UNREACHED}\n[gpuyard] {host} is no live worker of this run. {advice}")

    def _answer(self, call: str, text: str) -> None:
        """`text` is a status, and on the next lines what the daemon printed."""
        del self._calls[call]
        self._mail.put(f"answer-{call}", text.rstrip("\n") + "\n")

    def _announce(self, event: str) -> None:
        if event not in self._said:
            self._said.add(event)
            self._links.send_all(event)
            self._mail.put(event)


class _Follower:
    def __init__(self, mail: _Mail, links: _Links, warn: Callable[[str], None]) -> None:
        self._mail, self._links, self._warn = mail, links, warn
        self._first: dict[str, str] = {}
        self._own: dict[str, str] = {}
        self._said: set[str] = set()

    def serve(self) -> None:
        while True:
            for _, message in self._links.received():
                self._hear(message)
            for _, text in self._mail.take("environment"):
                self._own = landmarks(read_environment(text.split("\0")))
                self._say_once("ready")
            for call, text in self._mail.take("result-"):
                self._links.send(0, "result", call=call, text=text)
            if self._mail.is_stopping:
                self._say_once("stopping")
                if not self._mail.has("rank-"):
                    self._say_once("idle")

    def _hear(self, message: Message) -> None:
        if message["kind"] == "landmarks":
            self._first = message["landmarks"]
        elif message["kind"] == "go":
            self._mail.put("places.sh", Translation(self._first, self._own).places_script())
        elif message["kind"] == "call":
            script = Translation(self._first, self._own).daemon_script(message["line"], message["variables"])
            self._mail.put(f"order-{message['call']}", script)
            if not message["is_wrapped"]:  # then no rank will say so
                self._mail.put("used")
        elif message["kind"] == "succeeded":
            if not self._mail.has("used"):
                self._warn(_UNUSED)
        elif message["kind"] == "gone":
            self._mail.put("released")
            self._mail.put("end")
        else:
            self._mail.put(message["kind"])

    def _say_once(self, kind: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            self._links.send(0, kind)
