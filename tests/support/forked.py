"""Run the command line in a fork of a process that has done its imports, which are most of a short command's time.

The fork has its own folder, variables and pipes, and exits as any process does. This file is also that process.
"""

import atexit
import contextlib
import functools
import gc
import importlib.util
import io
import json
import os
import pkgutil
import resource
import runpy
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time

_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ", "OPENSSL_", "TYPER_")
_PRELOADED = ("cli", "client", "providers.local", "providers.ssh", "remote", "report")


def _startup_variables(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


def _surroundings():
    """What a new process would inherit from this thread, and tests change."""
    namespaces = [os.path.realpath(f"/proc/thread-self/ns/{kind}").rpartition("/")[2] for kind in ("net", "mnt")]
    return namespaces, resource.getrlimit(resource.RLIMIT_NOFILE), resource.getrlimit(resource.RLIMIT_FSIZE)


_USUAL_SURROUNDINGS = _surroundings()


class ForkServer:
    def __init__(self, program, env):
        """`program` is Python and its words, of which the last is the cli.py of some checkout."""
        self._program = program
        self._env = env
        self._lock = threading.Lock()

    def run(self, arguments, env, cwd, timeout_s):
        """None if only a new process will do: it would start differently, or another command is running."""
        if sys.platform != "linux" or _startup_variables(env) != _startup_variables(self._env):
            return None
        if _surroundings() != _USUAL_SURROUNDINGS or not self._lock.acquire(blocking=False):
            return None
        try:
            return self._run(arguments, env, cwd, timeout_s)
        finally:
            self._lock.release()

    @functools.cached_property
    def _socket(self):
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command, pipes = [*self._program[:-1], __file__, self._program[-1], str(theirs.fileno())], subprocess.PIPE
            options = {"stdin": subprocess.DEVNULL, "stdout": pipes, "stderr": pipes, "pass_fds": [theirs.fileno()]}
            self._process = subprocess.Popen(command, env=self._env, cwd="/", **options)
        atexit.register(self._process.communicate)
        atexit.register(ours.close)
        assert ours.recv(16), self._process.stderr.read().decode()
        return ours

    def _run(self, arguments, env, cwd, timeout_s):
        os.umask(umask := os.umask(0o022))
        request = json.dumps([arguments, {name: os.fspath(value) for name, value in env.items()}, str(cwd), umask])
        readers, writers = zip(os.pipe(), os.pipe(), strict=True)
        try:
            socket.send_fds(self._socket, [request.encode()], writers)
        finally:
            for writer in writers:
                os.close(writer)
        pid, ending = int(self._socket.recv(16)), self._socket.fileno()
        received = dict.fromkeys((*readers, ending), b"")
        deadline = time.monotonic() + timeout_s
        try:
            with selectors.DefaultSelector() as selector:
                for source in received:
                    selector.register(source, selectors.EVENT_READ)
                while selector.get_map():
                    if time.monotonic() > deadline:
                        raise subprocess.TimeoutExpired(arguments, timeout_s, *map(received.get, readers))
                    for key, _ in selector.select(deadline - time.monotonic()):
                        received[key.fd] += (data := os.read(key.fd, 1 << 20))
                        if not data or key.fd == ending:
                            selector.unregister(key.fd)
        finally:
            for reader in readers:
                os.close(reader)
            if not received[ending]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                self._socket.recv(16)
        out, error = (io.TextIOWrapper(io.BytesIO(received[reader])).read() for reader in readers)
        return subprocess.CompletedProcess(arguments, int(received[ending]), out, error)


def _preload():
    for name in filter(importlib.util.find_spec, (f"gpuyard.{name}" for name in _PRELOADED)):
        for module in pkgutil.walk_packages(getattr(importlib.import_module(name), "__path__", []), f"{name}."):
            importlib.import_module(module.name)
    with contextlib.suppress(ImportError):  # an earlier release lacks some
        _fill_caches()
    gc.freeze()


def _fill_caches():
    from gpuyard.spec.job import Job
    from gpuyard.spec.local import LocalStack
    from gpuyard.spec.ssh import SshStack

    for model in (Job, LocalStack, SshStack):
        model.model_rebuild()

    from gpuyard.agent.bundle import bundle
    from gpuyard.providers.agent_stamp import own_stamp

    bundle().archive()
    own_stamp()


def _fork_for_each_request(server):
    """Returns only in a fork."""
    server.send(b"ready")
    while True:
        request, pipes, _, _ = socket.recv_fds(server, 1 << 20, 2)
        if not request:
            os._exit(0)
        if (pid := os.fork()) == 0:
            return json.loads(request), pipes
        for pipe in pipes:
            os.close(pipe)
        server.send(b"%d" % pid)
        server.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _serve(script, descriptor):
    sys.path[0] = os.path.dirname(script)
    _preload()
    with socket.socket(fileno=descriptor) as server:
        (arguments, env, cwd, umask), pipes = _fork_for_each_request(server)
    for number, pipe in enumerate(pipes, 1):
        os.dup2(pipe, number)
        os.close(pipe)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    os.umask(umask)
    sys.argv = [script, *arguments]
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]))
