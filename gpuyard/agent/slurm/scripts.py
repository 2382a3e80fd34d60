"""The shell text that starts gpuyard's processes on a cluster."""

import shlex
from collections.abc import Sequence
from pathlib import Path

_PRELUDE = Path(__file__).parent / "files" / "prelude.sh"
_WATCH = _PRELUDE.with_name("watch.sh")


def after_prelude(prelude: str, script: str) -> str:
    """For `sh`: run a script in the environment that a login shell and then the prelude leave."""
    words = shlex.join([prelude, "bash", "--posix", "-c", script])  # `sh` may drop exported functions, like `module`
    return f'exec bash -lc {shlex.quote(_PRELUDE.read_text())} bash "$PATH" {words}'


def batch_script(prelude: str, python: str, arguments: Sequence[str]) -> str:
    """`python` is the login node's, which a compute node with another system may lack."""
    start = f'python=$(command -v {shlex.quote(python)} || echo python3)\nexec "$python" -I -S {shlex.join(arguments)}'
    start = f'kill "$_gpuyard_watch"; unset _gpuyard_watch\n{start}'
    return f"#!/bin/sh\n{_WATCH.read_text()}{after_prelude(prelude, start)}\n"
