"""Commands and tunnels, on both clients."""

import contextlib
import socket
import threading

import pytest

from gpuyard.errors import Refused, Unreachable
from gpuyard.node.commands import TIMED_OUT
from gpuyard.remote.tunnel import Tunnel
from tests.support.project import until
from tests.support.sshd import free_port


@pytest.fixture
def shouting():
    """The address of a server that reads to the end, answers in capitals and hangs up."""

    def serve():
        while server.fileno() >= 0:
            with contextlib.suppress(OSError), server.accept()[0] as peer, peer.makefile("rb") as request:
                peer.sendall(request.read().upper())

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()


def test_a_status_a_deadline_and_a_lost_connection_are_told_apart(lab, dial):
    relay, host = lab.relay(lab.add())
    with contextlib.closing(dial(host).connect()) as connection:
        heard = []
        assert connection.run("echo out; echo error >&2; cat; exit 255", 60, heard.append) == 255
        assert b"".join(heard) == b"out\nerror\n"
        assert connection.run("sleep 60", 1, print) == TIMED_OUT
        with pytest.raises(Unreachable, match="Lost the connection"):
            connection.run("while echo on; do sleep 0.1; done", 60, lambda _: relay.close())
        until(lambda: not connection.is_up)


def test_a_tunnel_carries_both_ways_and_each_side_can_end_alone(lab, dial, shouting):
    dialer = dial(lab.add().host)
    with contextlib.closing(Tunnel(0)) as tunnel:
        tunnel.route(first := dialer.connect(), closed := ("127.0.0.1", free_port()))
        assert not first.reaches(closed)
        tunnel.route(second := dialer.connect(), shouting)
        assert second.is_up
        assert second.reaches(shouting)
        with socket.create_connection(("127.0.0.1", tunnel.port), 90) as near, near.makefile("rb") as answer:
            near.sendall(b"hello" * 200_000)
            near.shutdown(socket.SHUT_WR)
            assert answer.read() == b"HELLO" * 200_000


def test_a_host_that_forwards_nothing_is_named_as_the_cause(lab, dial, shouting):
    connection = dial(lab.add(AllowTcpForwarding="no").host).connect()
    with contextlib.closing(connection), pytest.raises(Refused, match="does not forward ports"):
        connection.reaches(shouting)
