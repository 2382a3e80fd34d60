"""`forward`, to real servers."""

import contextlib
import http.client
import json
import os
import socket
import urllib.request

import pytest

from gpuyard.client.attach.forward import forwarding
from gpuyard.client.attach.shell import run_in_worker
from gpuyard.client.handle import RunHandle
from gpuyard.client.listener import Listener
from gpuyard.client.stack import StackClient
from gpuyard.errors import Refused, Unreachable
from gpuyard.spec.project import select_target
from tests.support.docker import IMAGE
from tests.support.project import until
from tests.support.sshd import free_port, listens


def page(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as answer:
        return answer.read().decode()


def announced(client):
    """The JSON document of a command that goes on."""
    return json.loads("".join(iter(lambda: client.stdout.readline() or "}\n", "}\n")) + "}")


@pytest.mark.parametrize("client", ["fabric", "openssh"])
def test_a_jupyter_server_in_a_container_is_reached_until_its_worker_ends(project, lab, dockerd, client):
    if not (jupyter := os.environ.get("GPUYARD_TEST_JUPYTER")):
        pytest.skip("needs GPUYARD_TEST_JUPYTER, a folder into which jupyter-server is installed")
    lab.add(env=dockerd.env)
    lab.declare(ssh={"client": client})
    port, local = free_port(), free_port()
    project.write("notes.txt", "from the laptop")
    fields = {"image": IMAGE, "inputs": {"jupyter": f"node:{jupyter}"}}
    project.job("exit 1", setup="export PYTHONPATH=$GPUYARD_INPUT_JUPYTER", **fields)
    run = project.json("dev", "--detach")["id"]
    # The node is this host, so a tunnel that took the server's number before the server did would lead to itself.
    same, chosen = (project.start("forward", run, ports, "--json") for ports in (port, f"{port}:{local}"))
    options = [f"--port={port}", "--port-retries=0", "--allow-root", "--IdentityProvider.token=open"]
    project.start("shell", run, "--", "python3", "-m", "jupyter_server", *options)

    urls = [announced(tunnel)["url"] for tunnel in (same, chosen)]
    assert (f":{port}/" in urls[0], urls[1]) == (False, f"http://127.0.0.1:{local}/")
    for url in urls:
        assert "A Jupyter Server is running" in page(f"{url}?token=open")
        assert json.loads(page(f"{url}api/contents/notes.txt?token=open"))["content"] == "from the laptop"
    assert not listens("127.0.0.2", local)

    project.run("cancel", run)
    for tunnel in (same, chosen):
        assert "The worker has ended." in project.finish(tunnel).stderr
    assert not listens("127.0.0.1", local)


def test_a_program_runs_a_command_and_holds_a_tunnel(project, monkeypatch):
    port, local = free_port(), free_port()
    project.write("index.html", "hello")
    project.job(["python3", "-m", "http.server", "--bind", "127.0.0.1", str(port)])
    run = project.submit()
    assert "not PORT or PORT:LOCAL" in project.run("forward", run, "80:http", status=2).stderr
    monkeypatch.setenv("GPUYARD_HOME", project.env["GPUYARD_HOME"])
    monkeypatch.chdir(project.root)

    with StackClient(select_target("local"), Listener()) as client:
        handle = RunHandle.find(client, run)
        with forwarding(handle, port, local) as there:
            assert (there.port, there.is_tunnel, page(there.url)) == (local, True, "hello")
        until(lambda: not listens("127.0.0.1", local))
        with forwarding(handle, port) as there:
            assert (there.port, there.is_tunnel) == (port, False)
        with pytest.raises(Unreachable, match="did not open"), forwarding(handle, free_port(), timeout_s=0.1):
            pass
        with pytest.raises(Refused, match="is no port"), forwarding(handle, 70_000):
            pass
        taken = socket.create_server(("127.0.0.1", local))
        with taken, pytest.raises(Refused, match="Cannot listen"), forwarding(handle, port, local):
            pass

        done = run_in_worker(handle, ["sh", "-c", "cat - index.html; echo oops >&2; exit 3"], stdin=b"\0say ")
        assert (done.returncode, done.stdout, done.stderr) == (3, b"\0say hello", b"oops\n")
        assert run_in_worker(handle, ["no-such-program"]).returncode == 127
        with pytest.raises(Refused, match="null byte"):
            run_in_worker(handle, ["echo", "\0"])


def test_a_tunnel_outlives_a_lost_connection_and_follows_a_retry(project, lab, dockerd):
    relay, host = lab.relay(lab.add(env=dockerd.env))
    lab.declare([host])
    port = free_port()
    serve = f"python3 -m http.server --bind 127.0.0.1 {port} &"
    wait = "until [ -e $GPUYARD_OUTPUT/fail ]; do sleep 0.1; done; exit 1"
    project.job(f"printf $GPUYARD_ATTEMPT >index.html; {serve} {wait}", image=IMAGE, retries=1)
    run = project.submit()
    url = announced(project.start("forward", run, port, "--json"))["url"]

    def attempt():
        with contextlib.suppress(OSError, http.client.HTTPException):  # a worker may end in the middle of an answer
            return page(url)

    assert attempt() == "1"
    relay.drop_after = 0
    until(lambda: attempt() is None)
    relay.drop_after = None
    until(lambda: attempt() == "1")
    (project.share / "runs" / run / "attempts" / "1" / "output" / "fail").touch()
    until(lambda: attempt() == "2")
