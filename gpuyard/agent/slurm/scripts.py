"""The shell text that starts gpuyard's processes on a cluster."""

import shlex
from collections.abc import Sequence
from pathlib import Path

_PRELUDE = Path(__file__).parent / "files" / "prelude.sh"
# A profile or prelude that waits for a network would hold the job's nodes until its time limit.
_WATCH = """(n=0; while [ $((n += 1)) -le 600 ]; do sleep 1; done
echo "The login shell and the pool's prelude have not finished after 10 minutes." >&2; kill -s KILL $$) &
export _gpuyard_watch=$!"""


def after_prelude(prelude: str, script: str) -> str:
    """For `sh`: run a script in the environment that a login shell and then the prelude leave."""
    return f'exec bash -lc {shlex.quote(_PRELUDE.read_text())} bash "$PATH" {shlex.join([prelude, "sh", "-c", script])}'


def batch_script(prelude: str, python: str, arguments: Sequence[str]) -> str:
    """`python` is the login node's, which a compute node with another system may lack."""
    start = f'python=$(command -v {shlex.quote(python)} || echo python3)\nexec "$python" -I -S {shlex.join(arguments)}'
    start = f'kill "$_gpuyard_watch"; unset _gpuyard_watch\n{start}'
    return f"#!/bin/sh\n{_WATCH}\n{after_prelude(prelude, start)}\n"
