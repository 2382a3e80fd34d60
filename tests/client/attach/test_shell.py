"""`shell`, with and without a terminal."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.docker import IMAGE
from tests.support.folders import files_holding, find
from tests.support.project import until
from tests.support.terminal import Terminal

SECRET = "s3cret 'of' the\nshell"
WORDS = ["two words", "it's", '"quoted"', "$HOME `id`", "new\nline", "", "--debug", "*", "back\\slash", "!é"]
REPORT = """
import json, os, sys
names = "TOKEN", "FROM_SETUP", "GPUYARD_RANK", "GPUYARD_WORKER_ID"
data = sys.stdin.buffer.read()
values = [os.environ[name] for name in names]
print(json.dumps([sys.argv[1:], values, data.count(bytes(range(256))), "HOME" in os.environ]))
print("to errors", file=sys.stderr)
sys.exit(7)
"""


def live(worker_id):
    """The names of the processes that came from a worker."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if f"GPUYARD_WORKER_ID={worker_id}\0".encode() in (process / "environ").read_bytes():
                found.append((process / "cmdline").read_text().replace("\0", " ").strip())
        except OSError:
            continue
    return found


@pytest.mark.parametrize("place", ["local", "host-openssh", "docker-fabric"], indirect=True)
def test_a_visitor_gets_the_jobs_world_and_ends_with_it(project, place):
    project.write("report.py", REPORT)
    setup = "export FROM_SETUP=$'made\\nhere'; unset HOME"
    project.job("sleep 900", setup=setup, secrets=["TOKEN"], workers=2, grace="10m", **place)
    run = project.submit(env={"TOKEN": SECRET})
    until(lambda: any(project.share.glob(f"runs/{run}/records/*ready*")))

    (data := project.scratch / "input").write_bytes(bytes(range(256)) * 20_000)
    with data.open("rb") as stdin:
        done = project.run("shell", run, "--rank", 1, "--", "python3", "report.py", *WORDS, stdin=stdin, status=7)
    words, (*variables, worker_id), blocks, has_home = json.loads(done.stdout)
    assert (words, variables, blocks, has_home) == (WORDS, [SECRET, "made\nhere", "1"], 20_000, False)
    assert done.stderr.endswith("to errors\n")

    piped = project.start("shell", run, "--rank", 1, "--", "sh", "-c", "trap 'exit 9' INT; echo up; sleep 901")
    left = project.start("shell", run, "--rank", 1, "--", "sleep", "902")
    terminal = Terminal(project, "shell", run, "--rank", 1)
    assert piped.stdout.readline() == "up\n"
    until(lambda: {"sleep 901", "sleep 902"} <= set(live(worker_id)))
    piped.send_signal(signal.SIGINT)
    left.kill()
    project.finish(piped, status=9)
    until(lambda: "sleep 902" not in live(worker_id))

    terminal.expect(rf"\({run}\) code")
    size = "python3 -c 'import os; print(*os.get_terminal_size(0))'"
    until(lambda: terminal.ask(size) == "100 30")
    terminal.resize(132, 43)
    until(lambda: terminal.ask(size) == "132 43")
    terminal.type("sleep 903\n")
    until(lambda: "sleep 903" in live(worker_id))
    terminal.type("\x03")
    terminal.expect(rf"\^C[\s\S]*\({run}\) code")
    assert terminal.ask("echo $? $TERM") == "130 xterm"

    assert terminal.ask("setsid sleep 904 >/dev/null 2>&1 &") == ""
    until(lambda: "sleep 904" in live(worker_id))
    workers = find(project.scratch, "workers/*")
    assert workers
    assert [path for worker in workers for path in files_holding(worker, "s3cret")] == []
    assert "s3cret" not in subprocess.run(["ps", "-axww"], capture_output=True, text=True, errors="replace").stdout

    project.run("cancel", run)  # a shell that held it up would take the whole grace
    terminal.expect("The worker has ended. It was stopped.")
    terminal.finish(status=3)
    assert live(worker_id) == []
    assert "has ended: it was cancelled" in project.run("shell", run, status=2).stderr


def test_what_cannot_be_entered_is_named(project):
    project.local(nodes=1, gpus=1)
    project.job("sleep 900", setup="echo stuck; sleep 900", gpus=1)
    first = project.submit()
    project.until_logged(first, "stuck")
    sweep = project.json("train", "-d", "--set", "sweep.A=[1, 2]")

    assert "is a sweep" in project.run("shell", sweep[0]["sweep"], status=2).stderr
    assert "is queued" in project.run("shell", sweep[0]["id"], status=2).stderr
    assert "has no rank 1" in project.run("shell", first, "--rank", 1, status=2).stderr
    assert "not started by `dev`" in project.run("dev", "--attach", first, status=2).stderr

    terminal = Terminal(project, "shell", first)
    terminal.expect(rf"The setup is still running[\s\S]*\({first}\) code")
    terminal.type("exit 5\n")
    terminal.finish(status=5)

    find(project.scratch, f"workers/{first}*/relay")[0].unlink()  # as an earlier release leaves the folder
    assert "a release before 0.3.0 started it" in project.run("shell", first, status=2).stderr


@pytest.mark.parametrize("place", ["docker-fabric", "docker-openssh"], indirect=True)
def test_pdb_stops_in_a_container_prints_a_value_and_goes_on(project, place):
    project.write("train.py", "loss = 0.25 * 3\nbreakpoint()\nprint('went on', __file__, __import__('os').getuid())\n")
    project.job("python3 train.py", **place)
    terminal = Terminal(project, "dev")
    terminal.expect(r"\) code \$")
    terminal.type("python3 train.py\n")
    terminal.expect(r"\(Pdb\) ")
    terminal.type("p loss\n")
    terminal.expect(r"0\.75\s+\(Pdb\) ")
    terminal.type("c\n")
    terminal.expect(r"went on /gpuyard/code/train.py 4321[\s\S]*\) code \$")
    terminal.type("\x10")  # Ctrl-P, which is the first of Docker's own keys for leaving
    terminal.expect("python3 train.py")
    terminal.type("\x15exit\n")
    terminal.expect("succeeded")
    terminal.finish()


def test_a_root_container_is_entered_as_root_and_its_end_is_told(project, ordinary_user, dockerd):
    project.job("until [ -e done ]; do sleep 0.1; done", image=IMAGE, root=True, setup="export A=b")
    run = project.submit()
    until(lambda: any(project.share.glob(f"runs/{run}/records/*ready*")))
    done = project.run("shell", run, "--", "sh", "-c", "echo $(id -u) $A; sleep 1; touch done; sleep 900", status=3)
    assert (done.stdout, "The worker has ended." in done.stderr) == ("0 b\n", True)
    assert project.json("wait", run)["state"] == "succeeded"


def test_the_printed_config_lets_ssh_in_through_a_jump_host(project, lab, dockerd):
    node, gate = lab.add(env=dockerd.env), lab.add()
    (project.home / ".ssh" / "config").write_text(
        f"Host gpu\n HostName {node.address}\n Port {node.port}\n User {node.user}\n ProxyJump {gate.host}\n"
    )
    lab.declare(["gpu"])
    project.job("echo up; sleep 900", env={"A": "b c"}, image=IMAGE)
    run = project.submit()
    project.until_logged(run, "up")
    assert through_its_config(project, run, "sh -c 'echo $A'") == "job.yaml\nb c\n"
    assert f"ProxyJump {run}-jump-1" in (project.scratch / "editor-config").read_text()


def through_its_config(project, run, line):
    """As an editor does: it opens the folder on the node, and its terminal enters the worker."""
    text = project.run("shell", run, "--ssh-config").stdout
    (config := project.scratch / "editor-config").write_text(text)
    folder, enter = (comment.partition(": ")[2] for comment in text.splitlines()[:2])
    command = ["ssh", "-F", config, "-oBatchMode=yes", run, f"cd {folder} && ls job.yaml && {enter} {line}"]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=90)
    assert done.returncode == 0, f"{text}\n{done.stderr}"
    return done.stdout
