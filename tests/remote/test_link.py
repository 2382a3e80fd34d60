"""Calls from several threads, on both clients."""

import contextlib
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuyard.errors import HostError, ShareNotMounted, Unreachable
from gpuyard.remote.dialer import Dialer
from gpuyard.remote.link import Link
from gpuyard.remote.route import find_route
from gpuyard.remote.share import LinkShare
from gpuyard.share.protocol import Span, Upload, read_one
from tests.support.project import until


@pytest.fixture
def link_to(lab):
    with contextlib.ExitStack() as links:
        yield lambda dialer: links.enter_context(contextlib.closing(Link(dialer, str(lab.share))))


def exercise(share, number):
    data = os.urandom(1 + number * 19997)
    share.write({f"written/{number}": data})
    share.upload([Upload(f"sent/{number}", len(data), lambda: [data])])
    fetched = b"".join(piece for piece in share.download([Span(f"sent/{number}")]) if isinstance(piece, bytes))
    assert read_one(share, f"written/{number}") == fetched == data


def sign_ins(server):
    return (server.folder / "sshd.log").read_text().count("Accepted")


def test_threads_get_their_own_answers_and_do_not_each_warn_when_the_connection_drops(lab, dial, link_to):
    relay, host = lab.relay(lab.add())
    share = LinkShare([link_to(dial(host))], (warnings := []).append)
    share.names("")
    relay.drop_after = relay.forwarded + (2 << 20)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda number: exercise(share, number), range(16)))
    assert (relay.drop_after, relay.connections) == (None, 2)
    assert 1 <= len(warnings) <= 3, "only a thread that fails after another has succeeded again may warn anew"


def test_a_call_does_not_wait_for_another_and_both_share_one_sign_in(lab, dial, link_to):
    link = link_to(dial((server := lab.add()).host))
    with link.exchange() as held:
        held.send(["write", ["slow"], False])
        assert link.call("claim", "quick")
        held.send(b"late")
        held.receive()
    assert sorted(link.call("names", "")) == ["quick", "slow"]
    assert sign_ins(server) == 1


def test_calls_take_turns_on_a_host_that_allows_one_session(lab, dial, link_to):
    link = link_to(dial((server := lab.add(MaxSessions=1)).host))
    with ThreadPoolExecutor(1) as threads:
        with link.exchange():
            waiting = threads.submit(link.call, "claim", "turn")
            until(lambda: "no more sessions" in (server.folder / "sshd.log").read_text())
        assert waiting.result()
    assert sign_ins(server) == 1


def test_an_error_or_an_abandoned_download_costs_no_new_sign_in(lab, dial, link_to):
    link = link_to(dial((server := lab.add()).host))
    (lab.share / "big").write_bytes(bytes(10 << 20))
    with pytest.raises(HostError, match=r"^On "):
        link.call("claim", "big/below/a/file")
    with contextlib.closing(LinkShare([link], print).download([Span("big")])) as pieces:
        next(pieces)
    assert link.call("names", "") == ["big"]
    assert sign_ins(server) == 1


def test_a_call_on_a_dead_link_ends_at_its_deadline(lab, dial, link_to):
    relay, host = lab.relay(lab.add())
    link = link_to(dial(host))
    link.call("names", "")
    relay.cut()
    with pytest.raises(Unreachable, match="it stopped answering"):
        link.call("names", "", timeout_s=0.2)


def test_a_master_of_the_users_that_hangs_is_passed_by_and_left_running(here, lab, link_to):
    relay, host = lab.relay(lab.add())
    (config := here.home / ".ssh" / "config").write_text(f"ControlPath {here.scratch}/master\n")
    options = ["-F", config, "-i", lab.identity, f"-oUserKnownHostsFile={lab.known_hosts}"]
    with subprocess.Popen(["ssh", "-M", "-N", *options, f"ssh://{host}"], stdin=subprocess.DEVNULL) as master:
        try:
            until((here.scratch / "master").exists)
            link = link_to(Dialer(lambda: find_route(host)))
            link.call("names", "")
            assert relay.connections == 1
            relay.cut()
            with pytest.raises(Unreachable):
                link.call("names", "", timeout_s=0.2)
            assert (link.call("names", ""), relay.connections, master.poll()) == ([], 2, None)
        finally:
            master.terminate()


def test_a_link_that_is_closed_while_it_opens_leaves_no_connection(here, lab, link_to):
    server, asked, closed = lab.add(), threading.Event(), threading.Event()

    def find_slowly():
        asked.set()
        closed.wait()
        return find_route(server.host)

    link = link_to(Dialer(find_slowly))
    link.open_ahead()
    assert asked.wait(90)
    link.close()
    closed.set()

    sessions = ["pgrep", "-P", str(server.process.pid)]
    until(lambda: sign_ins(server))
    until(lambda: not subprocess.run(sessions, capture_output=True).stdout, what="the session's end")


@pytest.mark.parametrize("was_bare_at_first", [False, True])
def test_a_host_that_has_lost_its_mount_is_passed_by_and_nothing_is_written_there(lab, dial, was_bare_at_first):
    servers, seen = [lab.add(), lab.add()], threading.Event()
    first, second = (server.folder / "home" / "share" for server in servers)
    (lab.share / "agents").mkdir()
    (lab.share / "result").write_text("kept")
    second.symlink_to(lab.share)
    if was_bare_at_first:
        first.mkdir()
    else:
        first.symlink_to(lab.share)
    with contextlib.ExitStack() as stack:
        links = [Link(dial(server.host), "~/share", share_seen=seen) for server in servers]
        for link in links:
            stack.enter_context(contextlib.closing(link)).call("missing", [])
        if not was_bare_at_first:
            first.unlink()
            first.mkdir()

        def share():
            return LinkShare(links, print)

        assert (read_one(share(), "result"), share().missing(["result"])) == (b"kept", [])
        assert [entry.size for entry in share().walk("result")] == [4]
        assert next(share().download([Span("result")])) == b"kept"
        share().write({"runs/new": b"written"})
        share().upload([Upload("packs/new", 4, lambda: [b"sent"])])
        share().remove(["result"])
        assert sorted(path.name for path in lab.share.iterdir()) == ["agents", "packs", "runs"]
        assert not list(first.iterdir())


def test_a_share_that_no_host_has_any_more_is_waited_for_and_then_named(lab, dial, link_to):
    (lab.share / "agents").mkdir()
    share = LinkShare([link_to(dial(lab.add().host))], (warnings := []).append, patience_s=0.5)
    share.names("runs")
    (lab.share / "agents").rmdir()
    with pytest.raises(ShareNotMounted, match="not mounted, or its folder was deleted"):
        share.names("runs")
    assert len(warnings) == 1
