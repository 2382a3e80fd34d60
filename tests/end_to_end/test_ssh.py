"""Provider `ssh`, against a real sshd."""

import contextlib
import os
import signal
import socket
import subprocess

import pytest

from gpuyard.providers.agent_upload import publish_agent
from gpuyard.share.disk import DiskShare
from tests.support.project import until
from tests.support.sshd import free_port, make_key


@pytest.fixture
def server(project, lab):
    project.job("echo on $GPUYARD_NODE")
    server = lab.add()
    lab.declare(runtime="host")
    return server


def test_an_unknown_or_changed_host_key_is_refused_and_known_hosts_is_untouched(project, lab, server):
    other = f"[{server.address}]:{server.port} {make_key(project.scratch / 'other')}\n"
    revoked = f"{server.known_hosts_line()}@revoked * {server.host_key}\n"
    for content, words in [("", "is not known"), (other, "has changed"), (revoked, "is revoked")]:
        lab.known_hosts.write_text(content)
        said = project.run("train", status=3).stderr
        assert words in said
        assert "SHA256:" in said
        assert lab.known_hosts.read_text() == content
    assert list(lab.share.iterdir()) == []


def test_hashed_entries_are_understood(project, lab, server):
    subprocess.run(["ssh-keygen", "-H", "-f", lab.known_hosts], check=True, capture_output=True)
    assert project.json("nodes")[0]["state"] == "idle"


def test_the_ssh_config_gives_alias_identity_and_a_jump_host_that_is_verified_too(project, lab):
    jump, inner = lab.add(), lab.add()
    lab.identity.rename(key := project.home / "work key")
    (project.home / ".ssh" / "config").write_text("Include hosts.d/*\n")
    (project.home / ".ssh" / "hosts.d").mkdir()
    (project.home / ".ssh" / "hosts.d" / "lab").write_text(
        f"Host gpu\n  HostName {inner.address}\n  Port {inner.port}\n  ProxyJump gate\n"
        f"Host gate\n  HostName {jump.address}\n  Port {jump.port}\n"
        f'Host *\n  IdentityFile /no/such\n  IdentityFile "{key}"\n'
    )
    lab.declare(["gpu"], runtime="host")
    project.job("echo on $GPUYARD_NODE")

    assert project.log(project.json("train")["id"]) == "on gpu\n"
    assert "Accepted publickey" in (jump.folder / "sshd.log").read_text()
    lab.known_hosts.write_text(inner.known_hosts_line())
    assert "The host key of gate is not known" in project.run("runs", status=3).stderr


def test_a_key_in_the_ssh_agent_is_used_and_without_one_the_error_says_what_to_do(project, lab, server):
    agent_socket = {"SSH_AUTH_SOCK": str(project.scratch / "agent")}
    with subprocess.Popen(["ssh-agent", "-D", "-a", agent_socket["SSH_AUTH_SOCK"]], stdout=subprocess.DEVNULL) as agent:
        try:
            until((project.scratch / "agent").exists)
            subprocess.run(["ssh-add", lab.identity], env=os.environ | agent_socket, check=True, capture_output=True)
            lab.identity.unlink()
            assert project.json("runs", env=agent_socket) == []
        finally:
            agent.terminate()
    assert "ssh-add" in project.run("runs", status=3).stderr


def test_a_host_that_is_down_is_named_and_the_others_serve(project, lab, server):
    down = f"127.0.0.1:{free_port()}"
    lab.declare([down], runtime="host")
    assert f"Cannot reach {down}" in project.run("train", status=3).stderr

    lab.declare([down, server.host], runtime="host")
    done = project.run("train")
    assert f"Cannot reach {down}" in done.stderr
    assert f"on {server.node}" in done.stdout
    assert [node["state"] for node in project.json("nodes")] == ["unreachable", "idle"]
    assert project.run("runs").stdout.count("succeeded") == 1


def test_a_bad_job_is_what_is_reported_while_its_host_has_not_answered(project, lab):
    project.job("true", wrokers=2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        lab.declare([f"127.0.0.1:{silent.getsockname()[1]}"])
        said = project.run("train", status=2).stderr
    assert "Did you mean `workers`?" in said
    assert "127.0.0.1" not in said


def test_after_a_dead_link_no_line_repeats_or_is_missed(project, lab):
    relay, host = lab.relay(lab.add())
    lab.declare([host], runtime="host")
    project.job(f"n=0; until [ -e {project.scratch}/stop ]; do echo $((n += 1)); sleep 0.05; done; echo last $n")
    client = project.start("train")
    while (line := client.stdout.readline()) != "[rank 0] 10\n":
        assert line
    relay.cut()
    until(lambda: relay.connections > 1)
    (project.scratch / "stop").touch()
    *numbers, last = [line[9:].strip() for line in client.stdout if line.startswith("[rank 0]")]

    assert client.wait() == 0
    assert "Connecting again" in client.stderr.read()
    assert numbers == [str(number) for number in range(11, int(last.split()[1]) + 1)]


def test_a_train_outlives_a_cut_link_on_a_host_that_admits_only_an_open_control_master(project, lab):
    relay, host = lab.relay(server := lab.add())
    lab.identity.rename(secret := project.scratch / "secret")
    (config := project.home / ".ssh" / "config").write_text(f"ControlPath {project.scratch}/master\n")
    lab.declare([host], runtime="host")
    count = f"n=0; until [ -e {project.scratch}/stop ]; do echo $((n += 1)); sleep 0.05; done"
    project.job(f'{count}; echo last $n; echo $n > "$GPUYARD_OUTPUT/n"')

    @contextlib.contextmanager
    def master():
        options = ["-F", config, "-i", secret, f"-oUserKnownHostsFile={lab.known_hosts}", "-oServerAliveInterval=2"]
        with subprocess.Popen(["ssh", "-M", "-N", *options, f"ssh://{host}"], stdin=subprocess.DEVNULL) as process:
            try:
                until((project.scratch / "master").exists)
                yield process
            finally:
                process.terminate()

    assert "did not let" in project.run("train", status=3).stderr
    with master() as first:
        client = project.start("train", "--out", "out")
        while (line := client.stdout.readline()) != "[rank 0] 10\n":
            assert line
        relay.cut()
        first.wait(90)
    while "Open it again with plain `ssh`" not in (line := client.stderr.readline()):
        assert line
    connections = relay.connections
    with master():
        (project.scratch / "stop").touch()
        *numbers, last = [line[9:].strip() for line in client.stdout if line.startswith("[rank 0]")]
        assert client.wait() == 0
        assert "the system's `ssh`, because a ControlMaster is open" in project.run("doctor").stdout

    assert numbers == [str(number) for number in range(11, int(last.split()[1]) + 1)]
    assert (project.root / "out" / "output" / "n").read_text().split() == last.split()[1:]
    assert relay.connections == connections + 1, "it waited for the master, and did not try to sign in"
    assert (server.folder / "sshd.log").read_text().count("Accepted") == 2


def test_transfers_go_on_after_a_dropped_connection(project, lab):
    relay, host = lab.relay(lab.add())
    lab.declare([host], runtime="host")
    data = os.urandom(30 << 20)
    project.write("data", data)
    project.job('cp "$GPUYARD_INPUT_DATA" "$GPUYARD_OUTPUT"', inputs={"data": "data"})
    relay.drop_after = 5 << 20
    project.run("wait", project.submit())

    before = relay.forwarded
    relay.drop_after = before + (20 << 20)
    project.run("fetch", "last", "--out", "out")
    assert relay.drop_after is None
    assert (project.root / "out" / "output" / "data").read_bytes() == data
    assert relay.forwarded - before < 45 << 20, "it did not start over"


def test_doctor_finds_a_share_that_is_not_shared(project, lab):
    servers = [lab.add(), lab.add()]
    lab.declare(runtime="host")
    assert {check["status"] for check in project.json("doctor")} <= {"ok", "warning"}

    for server in servers:
        (server.folder / "home" / "share").mkdir()
    lab.declare(runtime="docker", share="~/share")
    failed = {check["name"] for check in project.json("doctor", status=3) if check["status"] == "failed"}
    assert "sharing" in failed
    project.job("true", workers=2, cpus=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1)
    assert "lacks what the pool's other hosts see" in project.run("train", "--detach").stderr


def test_exec_runs_on_every_node_and_keeps_arguments_whole(project, lab):
    servers = [lab.add(), lab.add()]
    lab.declare()
    said = project.run("exec", "--", "printf", "%s|%s\\n", "two words", "$HOME").stdout
    assert sorted(said.splitlines()) == [f"[{server.node}] two words|$HOME" for server in servers]
    results = project.json("exec", "--node", servers[1].node, "--", "echo oops >&2; exit 4", status=1)
    assert results == [{"node": servers[1].node, "pool": "lab", "exit_code": 4, "output": "oops\n"}]


@pytest.mark.parametrize("ssh_client", ["fabric", "openssh"])
def test_ssh_opens_a_shell_on_a_node_and_says_when_the_connection_is_lost(project, lab, server, ssh_client):
    relay, host = lab.relay(server)
    lab.declare([host], ssh={"client": ssh_client})
    client = project.start("ssh", stdin=subprocess.PIPE)
    out, _ = client.communicate("echo $SSH_CONNECTION; exit 5\n", timeout=120)
    assert (client.returncode, out.split()[-1]) == (5, str(server.port))

    client = project.start("ssh", stdin=subprocess.PIPE)
    print("echo on", file=client.stdin, flush=True)
    assert client.stdout.readline() == "on\n"
    relay.close()
    assert client.wait(90) == 3
    assert "Lost the connection" in client.communicate()[1]


def test_no_ssh_stays_on_the_client_after_a_command_ends_or_is_interrupted(project, lab):
    gate, server = lab.add(), lab.add()
    (project.home / ".ssh" / "config").write_text(f"Host {server.address}\n  ProxyJump {gate.host}\n")
    lab.declare([server.host], ssh={"client": "openssh"})

    def running():
        return subprocess.run(["pgrep", "-f", f"^ssh .*{project.home}/"], capture_output=True, text=True).stdout.split()

    project.run("runs")
    until(lambda: not running())
    client = project.start("exec", "while echo on; do sleep 0.1; done")
    assert client.stdout.readline()
    assert len(running()) == 2, "the master and its jump"
    client.send_signal(signal.SIGINT)
    project.finish(client, status=130)
    until(lambda: not running())


def test_data_goes_to_the_share_and_back(project, lab, server):
    project.write("set/a/one", "1")
    project.write("set/two", os.urandom(3 << 20))
    assert project.json("data", "put", "set", "work/sets/mine")["files"] == 2
    assert project.json("data", "put", "set", "share:work/sets/mine")["sent"] == 0
    assert [entry["name"] for entry in project.json("data", "ls", "work")] == ["sets"]
    assert project.json("data", "ls", "work/sets") == [
        {"name": "mine", "kind": "folder", "files": 2, "size_bytes": (3 << 20) + 1}
    ]
    project.run("data", "get", "work/sets/mine", "back")
    assert subprocess.run(["diff", "-r", "set", "back"], cwd=project.root).returncode == 0

    project.write("set/a/one", "2")
    assert "--force" in project.run("data", "put", "set", "work/sets/mine", status=2).stderr
    assert "--force" in project.run("data", "get", "work/sets/mine", "set", status=2).stderr
    project.run("data", "put", "set", "work/sets/mine", "--force")
    assert (lab.share / "sets" / "mine" / "a" / "one").read_text() == "2"
    for refused in ("work", "work/runs", "work/RUNS", "work/../x", "other/x", "work/absent"):
        project.run("data", "rm", refused, status=2)
    project.run("data", "rm", "work/sets/mine")
    assert list((lab.share / "sets").iterdir()) == []


def test_a_host_that_lost_its_mount_gets_no_share_of_its_own(project, lab):
    first, second = lab.add(), lab.add()
    for server in (first, second):
        (server.folder / "home" / "share").mkdir()
    project.job("true")
    lab.declare([second.host], runtime="host", share="~/share")
    project.run("train")
    lab.declare(runtime="host", share="~/share")
    project.run("train")
    assert len(project.json("runs")) == 2
    assert list((first.folder / "home" / "share").iterdir()) == []


def test_a_new_scratch_folder_starts_no_second_agent(project, lab, server):
    project.run("train")
    lab.declare(runtime="host", scratch=str(project.scratch / "elsewhere"))
    project.run("train")
    assert len(project.pids("agent")) == 1


def test_a_damaged_agent_is_sent_again_when_a_host_must_start_it(project, lab, server):
    publish_agent(DiskShare(lab.share))
    (agent,) = (lab.share / "agents").iterdir()
    agent.write_bytes(agent.read_bytes()[:1000])
    assert f"The agent {agent.name} was damaged on the share" in " ".join(project.run("train").stderr.split())
    assert not agent.exists()
