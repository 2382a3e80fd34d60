"""Become the command in the arguments, as a login would start it: with its own terminal, and no signal ignored."""

import fcntl
import os
import signal
import sys
import termios

if os.isatty(0):
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
for name in ("HUP", "INT", "QUIT", "PIPE", "TSTP", "TTIN", "TTOU", "XFSZ"):
    signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])
