"""`dev`: edits go in, results come back, and an idle worker ends."""

import os
import signal

import pytest

from tests.support.project import until
from tests.support.terminal import Terminal

PROMPT = r"\) code [$#]"


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("place", ["local", "docker-openssh"], indirect=True)
def test_edits_follow_and_only_what_was_made_there_comes_back(project, place):
    for name in ("model.py", "both.py", "old/gone.py", "changed there.txt"):
        project.write(name, "first")
    project.write(".gitignore", "*.log\n")
    project.write("data/set.txt", "rows")
    fields = {"workers": 2, "sweep": {"LR": [1, 2]}, "require": {"loss": "< 1"}, "keep": ["*.pt"]}
    project.job("exit 1", setup="echo setting up; export A=b", inputs={"data": "data"}, **fields, **place)
    terminal = Terminal(project, "dev", "--out", project.scratch / "out", "--set", "env.B=c")
    terminal.expect(PROMPT)
    assert terminal.ask("echo $A $B $LR $GPUYARD_WORKERS; cat $GPUYARD_INPUT_DATA/set.txt") == "b c 1 1\r\nrows"
    assert terminal.ask("printf worker >both.py") == ""
    assert terminal.ask("printf worker >'changed there.txt'; printf result >made.txt") == ""

    project.write("debug.log", "ignored")
    project.write("both.py", "laptop")
    terminal.expect("The worker's version is now both.worker-1.py")
    (project.root / "changed there.txt").unlink()
    terminal.expect("changed there.txt is gone on your machine. It stays on the worker")
    (project.root / "old/gone.py").unlink()
    project.write("new/deep/run.sh", "echo ran").chmod(0o755)
    os.symlink(project.root / "model.py", project.root / "link.py")
    project.write("model.py", "second")
    until(lambda: terminal.ask("cat link.py both.py; new/deep/run.sh") == "secondlaptopran")
    assert terminal.ask("echo $(ls -d old data *.log 2>/dev/null)") == ""

    terminal.type("exit 4\n")
    terminal.finish(status=4)
    made = {"both.worker-1.py": "worker", "changed there.txt": "worker", "made.txt": "result"}
    assert files_in(project.scratch / "out" / "workdir") == made


def test_a_busy_worker_stays_and_a_forgotten_one_is_warned_and_ends_although_it_prints(project):
    busy = "setup=until [ -e notes.txt ]; do :; done &"
    terminal = Terminal(project, "dev", "--idle", "2s", "--set", busy, "--out", project.scratch / "out")
    terminal.expect(PROMPT)
    terminal.type("sleep 3; printf busy >notes.txt; while date; do sleep 0.5; done\n")
    terminal.expect("This worker is idle, and ends in")
    terminal.expect("It ended, since it was idle for 2s")
    terminal.finish()
    assert files_in(project.scratch / "out" / "workdir") == {"notes.txt": "busy"}


def test_a_setup_that_waits_for_ever_ends_although_it_prints(project):
    failed = project.json("dev", "-d", "--idle=1s", "--set=setup=while echo waiting; do sleep 0.3; done", status=1)
    assert (failed["reason"], "made no progress for 1s in its setup" in failed["message"]) == ("setup", True)


@pytest.mark.parametrize("client", ["fabric", "openssh"])
def test_a_dropped_connection_keeps_the_worker_and_says_how_to_get_back(project, lab, dockerd, client):
    server = lab.add()
    relay, host = lab.relay(server)
    lab.declare([host], runtime="host", ssh={"client": client})
    project.write("model.py", "first")
    terminal = Terminal(project, "dev")
    terminal.expect(PROMPT)
    assert terminal.ask("printf kept >made.txt") == ""
    relay.drop_after = 0
    terminal.type("\n")
    run = terminal.expect(r"Lost the connection[\s\S]*Get back in: gpuyard dev --attach (\S+)")[1]
    terminal.finish(status=3)

    relay.drop_after = None
    project.write("model.py", "edited while away")
    (script := project.scratch / "typed").write_text("cat made.txt model.py")
    with script.open() as stdin:
        assert project.run("dev", "--attach", run, "--stay", stdin=stdin).stdout == "keptedited while away"
    terminal = Terminal(project, "dev", "--attach", run)
    terminal.expect(PROMPT)
    terminal.client.send_signal(signal.SIGHUP)  # the window is closed
    terminal.client.wait()
    project.run("dev", "--attach", run)
    assert files_in(project.root / "artifacts" / run / "workdir") == {"made.txt": "kept"}


def test_a_setup_that_fails_is_shown_and_opens_no_shell(project):
    done = project.run("dev", "--set", "setup=echo no such package; false", status=1)
    assert "failed in its setup" in done.stderr
    assert "no such package" in done.stderr
