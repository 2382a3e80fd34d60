"""The client's end of the link: calls to one host over one SSH connection, from any number of threads."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from gpuyard.agent.bundle import bundle
from gpuyard.errors import Unreachable
from gpuyard.remote.connection import Connection
from gpuyard.remote.dialer import Dialer
from gpuyard.remote.session import LinkSession

CALL_S = 15.0  # a call that gets no byte for this long has a dead link or a hung share behind it
MAX_SESSIONS = 6  # sshd allows ten on a connection, and a master's owner needs some
_QUEUE_S = 0.05  # about what a session takes to start, so a shorter wait is not worth another


class Link:
    """After a lost connection it connects anew on its next use."""

    def __init__(
        self,
        dialer: Dialer,
        share: str,
        create_share: bool = False,
        python: str | None = None,
        share_seen: threading.Event | None = None,
    ) -> None:
        """The links of one pool have one `share_seen`. Once any has seen the share in use, none takes it for new."""
        self.dialer = dialer
        self._share = share
        self._create_share = create_share
        self._share_seen = share_seen or threading.Event()
        self._python = python
        self._lock = threading.Lock()
        self._sessions: _Sessions | None = None

    def open_ahead(self, *others: "Link") -> None:
        """Start to connect, while the caller does other work. If that fails, the next call raises the error."""
        for link in (self, *others):
            link._current()
        # The links wait for both. On their own threads, beside the caller's imports, each would take many times longer.
        self.dialer.load_client()
        bundle()

    def call(self, *request: Any, timeout_s: float = CALL_S) -> Any:
        with self.exchange(timeout_s) as session:
            session.send(request)
            return session.receive()

    @contextlib.contextmanager
    def exchange(self, timeout_s: float = CALL_S) -> Iterator[LinkSession]:
        """A session that is the caller's alone, for one call's `send`s and `receive`s."""
        sessions, session = self._current(), None
        try:
            session = sessions.take()
            session.set_timeout(timeout_s)
            if self._share_seen.is_set() and not session.knows_share:
                self._attach(session)
            yield session
        except BaseException as error:
            if session:
                sessions.discard(session)  # whatever broke in, the two ends no longer agree on whose turn it is
            if isinstance(error, Unreachable) or sessions.has_failed:
                self._drop(sessions, error)
            raise
        sessions.give_back(session)

    def close(self) -> None:
        with self._lock:
            sessions, self._sessions = self._sessions, None
        if sessions:
            sessions.close(Unreachable("The connection was closed."))

    def _current(self) -> "_Sessions":
        with self._lock:
            self._sessions = self._sessions or _Sessions(self.dialer.connect, self._start)
            return self._sessions

    def _drop(self, sessions: "_Sessions", error: BaseException) -> None:
        with self._lock:
            if self._sessions is sessions:  # or another thread was first, and may have connected again
                self._sessions = None
                self.dialer.note_loss()
        sessions.close(error)

    def _start(self, connection: Connection) -> LinkSession:
        session = LinkSession(connection, self._python)
        try:
            self._attach(session)
        except BaseException:
            session.close()
            raise
        return session

    def _attach(self, session: LinkSession) -> None:
        session.send(self._attach_request())
        session.knows_share = session.receive()
        if session.knows_share:
            self._share_seen.set()

    def _attach_request(self) -> list[Any]:
        return ["attach", self._share, self._create_share, self._share_seen.is_set()]


class _Sessions:
    """Those of one connection. There is one, until calls have to wait for each other."""

    def __init__(self, connect: Callable[[], Connection], start: Callable[[Connection], LinkSession]) -> None:
        self._connect = connect
        self._start = start
        self._changed = threading.Condition()
        self._connection: Connection | None = None
        self._idle: list[LinkSession] = []
        self._count = 0  # with those that are in use, or starting
        self._limit = 1  # until the first has started
        self._has_started = False
        self._error: BaseException | None = None
        self._add()

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    def take(self) -> LinkSession:
        with self._changed:
            since, has_added = time.monotonic(), False
            while not self._idle:
                if self._error:
                    raise self._error
                has_waited = time.monotonic() - since >= _QUEUE_S
                if not self._count or (has_waited and not has_added and self._count < self._limit):
                    has_added = True
                    self._add()
                self._changed.wait(_QUEUE_S)
            return self._idle.pop()

    def give_back(self, session: LinkSession) -> None:
        with self._changed:
            if not self._error:
                self._idle.append(session)
                self._changed.notify_all()
                return
        session.close()

    def discard(self, session: LinkSession) -> None:
        session.close()
        with self._changed:
            self._count -= 1
            self._changed.notify_all()

    def close(self, error: BaseException) -> None:
        """Calls that wait for a session get the error. Those that have one lose their connection."""
        with self._changed:
            self._error = self._error or error
            connection, self._connection = self._connection, None
            idle, self._idle = self._idle, []
            self._changed.notify_all()
        for session in idle:
            session.close()
        if connection:
            connection.close()

    def _add(self) -> None:
        self._count += 1
        threading.Thread(target=self._open, daemon=True).start()  # not an executor's, for which an exit would wait

    def _open(self) -> None:
        try:
            session = self._start(self._connected())
        except BaseException as error:
            with self._changed:
                self._count -= 1
                self._limit = self._count  # the host may allow no more
                is_last = not self._count
            if is_last:
                self.close(error)
            return
        with self._changed:
            if not self._has_started:
                self._has_started, self._limit = True, MAX_SESSIONS
        self.give_back(session)

    def _connected(self) -> Connection:
        with self._changed:
            if self._error:
                raise self._error
            if self._connection:
                return self._connection
        connection = self._connect()
        with self._changed:
            if not self._error:
                self._connection = connection
                return connection
        connection.close()
        raise self._error
