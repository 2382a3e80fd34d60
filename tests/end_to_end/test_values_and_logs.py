"""What the user typed reaches the job, what the job printed reaches the user, and secrets reach nothing else."""

import json
import os
import subprocess
import tarfile

import pytest

from tests.support.docker import IMAGE
from tests.support.folders import find
from tests.support.project import until
from tests.support.slurm import on_each_provider

MARKER = "s3cret-marker-5f1d'\"$x"


@pytest.fixture(params=["host", "docker", "slurm"])
def runtime(request, project):
    """The job's fields for running on the host, in a container, or on a cluster."""
    if request.param == "slurm":
        request.getfixturevalue("site")
    if request.param != "docker":
        return {}
    project.local(runtime="docker", gpus=0)
    project.env["DOCKER_HOST"] = request.getfixturevalue("dockerd").host
    return {"image": IMAGE}


def test_values_and_arguments_arrive_as_they_were_typed(project, runtime):
    project.write("show.py", "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))")
    project.write(
        "job.yaml",
        r"""
        command: [python3, show.py, "two words", $HOME, "", 010, "a\nb", "'", -x]
        env:
          A: no
          B: 3.10
          C: 010
          D: 1e-4
          E: "line one\nline two\n"
          F: it's "$HOME" `id` \n \\
          G: null
          H:
          I: é ☃
          DOCKER_HOST: tcp://127.0.0.1:9
        """,
    )
    settings = [f"--set={name}={value}" for name, value in (runtime | {"env.J": "[a, b] # c"}).items()]
    arguments, env = json.loads(project.log(project.json("train", *settings)["id"]))

    assert arguments == ["two words", "$HOME", "", "010", "a\nb", "'", "-x"]
    assert [env[name] for name in "ABCDEFGHIJ"] == [
        *["no", "3.10", "010", "1e-4", "line one\nline two\n", r"""it's "$HOME" `id` \n \\"""],
        *["null", "", "é ☃", "[a, b] # c"],
    ]


def test_a_secret_reaches_the_job_and_nothing_else(project, runtime, request):
    project.job(
        **runtime,
        secrets=["TOKEN"],
        python="""
        import hashlib, os, sys, time
        token = os.environ["TOKEN"]
        print("length", len(token))
        print("half", token[:7], end="", flush=True); time.sleep(0.3); print(token[7:])
        open(os.environ["GPUYARD_METRICS"], "a").write("note " + token + "\\n")
        while not os.path.exists(os.environ["GPUYARD_CHECKPOINTS"] + "/go"): time.sleep(0.1)
        sys.exit("bad token " + token)
        """,
    )
    assert "TOKEN" in project.run("train", status=2).stderr
    secret = {"TOKEN": MARKER}
    shown = project.run("train", "--dry-run", "--json", env=secret).stdout
    run = project.submit(env=secret)
    assert project.until_logged(run, "***") == f"length {len(MARKER)}\nhalf ***\n"

    shown += subprocess.run(["ps", "-axww", "-o", "command="], capture_output=True, text=True, errors="replace").stdout
    if runtime:
        engine = request.getfixturevalue("dockerd")
        shown += engine.run("inspect", *engine.containers()).stdout

    def holders():
        files = [path for path in find(project.scratch, "*") if path.is_file()]
        return [path for path in files if b"s3cret-marker" in path.read_bytes()]

    (kept,) = [path for path in holders() if path.parts[-2:] != ("control", "metrics.jsonl")]  # the job's own file
    assert kept == project.share / "secrets" / f"{run}.json"
    assert kept.stat().st_mode & 0o777 == 0o600
    other = project.json("train", "--set=command=env", "--set=secrets=[]")
    shown += project.log(other["id"])

    (project.share / "runs" / run / "checkpoints" / "go").touch()
    shown += project.run("wait", run, status=1).stdout + project.run("fetch", run, "--json").stdout
    with tarfile.open(project.json("debug", run)["bundle"]) as bundle:
        shown += "".join(bundle.extractfile(member).read().decode() for member in bundle if member.isfile())
    assert "bad token ***" in shown
    assert "s3cret-marker" not in shown
    until(lambda: not any((project.share / "secrets").iterdir()))
    until(lambda: not [*find(project.scratch, "workers/*"), *find(project.scratch, "trash/*")])
    assert holders() == []


def test_what_a_job_prints_on_term_is_in_the_fetched_log(project, runtime):
    project.write(
        "slow.py",
        """
        import signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(1), print("saved, goodbye", end=""), sys.exit(0)))
        print("started")
        time.sleep(600)
        """,
    )
    project.job("python3 slow.py; echo never", grace="1m", **runtime)
    run = project.submit()
    project.until_logged(run, "started")
    assert project.json("cancel", run)["state"] == "cancelled"
    project.run("fetch", run, "--out", "out")
    assert (project.root / "out" / "logs" / "rank-0.log").read_text() == "started\nsaved, goodbye"


ODD = [b"snow \xe2\x98", b"\x83 man\n", b"bad \xff byte\n", b"".join(b"\r%d%%" % n for n in range(200_000)), b"\n"]
ODD += [b"[/bold] [red]x :smile:\n", b"\x1b[2J\x1b[31mred\x1b[0m \x1b]0;title\x07\x07\x00 end\r\n", b"no newline"]


def write_odd_job(project):
    project.write("pieces.json", json.dumps([piece.decode("latin-1") for piece in ODD]))
    project.job(
        name="[/b] \x1b[2J",
        python="""
        import json, sys, time
        for piece in json.load(open("pieces.json")):
            sys.stdout.buffer.write(piece.encode("latin-1")); sys.stdout.flush(); time.sleep(0.2)
        sys.exit(1)
        """,
    )


@on_each_provider
def test_odd_bytes_are_shown_as_text_and_stored_as_they_came(project):
    write_odd_job(project)
    shown = project.run("train", "--out", "out", status=1).stdout

    lines = ["snow ☃ man", "bad � byte", "199999%", "[/bold] [red]x :smile:", "red �� end", "no newline"]
    assert [line[9:] for line in shown.split("\n") if line.startswith("[rank 0]")] == lines
    assert "\x1b" not in shown + project.run("runs").stdout + project.run("train", "--dry-run").stdout
    assert project.run("logs", "last", "--rank", "0").stdout.split("\n")[:-1] == lines
    assert project.json("logs", "last")[0]["text"] == lines[0]
    assert (project.root / "out" / "logs" / "rank-0.log").read_bytes() == b"".join(ODD)


@on_each_provider
def test_on_a_terminal_odd_bytes_cannot_steer_it(project):
    write_odd_job(project)
    ours, theirs = os.openpty()
    client = project.start("train", stdout=theirs, stderr=theirs, env={"TERM": "xterm-256color", "COLUMNS": "80"})
    os.close(theirs)
    screen = b""
    with open(ours, "rb", buffering=0) as terminal:
        try:
            while data := terminal.read(65536):
                screen += data
        except OSError:  # how Linux says that the other end has closed
            pass
    assert client.wait() == 1
    assert b"\x1b[?25l" in screen, "the live view was drawn"
    assert b"[/bold] [red]x :smile:" in screen
    assert b"\x1b[2J" not in screen
    assert b"\x1b]0;" not in screen
