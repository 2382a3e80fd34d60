"""A command of a project on a real terminal."""

import contextlib
import fcntl
import os
import re
import struct
import termios
import threading

from tests.support.project import until


class Terminal:
    def __init__(self, project, *arguments, env=None):
        self._ours, self._theirs = os.openpty()
        self.resize(100, 30)
        self._project, self.screen, self._seen = project, "", 0
        self._settings = termios.tcgetattr(self._theirs)
        self.client = project.start(
            *arguments,
            env={"TERM": "xterm", **(env or {})},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **dict.fromkeys(["stdin", "stdout", "stderr"], self._theirs),
        )
        threading.Thread(target=self._read, daemon=True).start()

    def type(self, text):
        os.write(self._ours, text.encode())

    def resize(self, columns, lines):
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))

    def expect(self, pattern):
        """The first match after the last one."""
        try:
            found = until(lambda: re.compile(pattern).search(self.screen, self._seen))
        except AssertionError:
            raise AssertionError(f"no `{pattern}` in:\n{self.screen}\n{self._project.agent_logs()}") from None
        self._seen = found.end()
        return found

    def ask(self, line):
        """What a shell line prints. The echo of what is typed does not match."""
        self.type(f'echo "<$((6 * 7))$({line})>"\n')
        return self.expect(r"<42([^>]*)>")[1]

    def finish(self, status=0):
        assert self.client.wait(120) == status, self.screen
        assert termios.tcgetattr(self._ours) == self._settings
        os.close(self._theirs)

    def _read(self):
        with contextlib.suppress(OSError):
            while data := os.read(self._ours, 65536):
                self.screen += data.decode(errors="replace")
        os.close(self._ours)
