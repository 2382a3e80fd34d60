"""Training, packages, shells and ports on a cluster whose compute nodes have no sshd."""

import hashlib
import os
import re
import socket
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from tests.support.engines import EXAMPLES, environment_of
from tests.support.index import Index
from tests.support.project import GUARD, ROOT, until
from tests.support.sshd import free_port
from tests.support.terminal import Terminal

TWO_NODES = ["--ntasks-per-node=1", "--mem=8G"]


def with_programs_of(folder):
    return f"export PATH={folder}:$PATH PYTHONPATH={GUARD} NO_GCE_CHECK=true"


def nodes_of(run):
    return run["history"][0]["nodes"]


def test_the_bundled_payload_trains_on_two_nodes(project, site):
    site.declare(prelude=with_programs_of(os.path.dirname(sys.executable)), options=TWO_NODES)
    run = project.json("train", ROOT / "payload/jobs/sample.yaml", "--set=workers=2", "--set=gpus=0", timeout_s=500)
    assert nodes_of(run) == ["n1", "n2"]
    assert run["metrics"]["test_error"] < 0.2


def test_pytorch_ddp_trains_on_two_nodes(project, site):
    site.declare(prelude=with_programs_of(environment_of("pytorch") / "bin"), options=TWO_NODES)
    run = project.json("train", EXAMPLES / "pytorch", "--set=workers=2", "--set=gpus=0", timeout_s=500)
    assert nodes_of(run) == ["n1", "n2"]
    assert run["metrics"]["loss"] < 0.1


def test_lightning_gets_the_right_ranks_with_two_processes_a_worker(project, site):
    script = (ROOT / "tests/engines/scripts/with_lightning.py").read_text()
    project.write("train.py", script.replace("devices=1", 'devices=2, accelerator="cpu"'))
    site.declare(prelude=with_programs_of(environment_of("frameworks") / "bin"), options=TWO_NODES)

    def ranks_of(command, **fields):
        project.job(f"{command} --lr 0.03", gpus=0, **fields)
        run = project.json("train", timeout_s=500)
        logs = [project.log(run["id"], rank=rank) for rank in range(len(nodes_of(run)))]
        assert len(set(re.findall(r"has (\[\[.*?\]\])", "".join(logs)))) == 1, "all have one model"
        return [sorted(re.findall(r"process (\d of \d)", log)) for log in logs]

    assert ranks_of("python train.py") == [["0 of 2", "1 of 2"]]
    launched = ranks_of("torchrun --nproc-per-node 2 train.py --nodes 2", workers=2, engine="pytorch")
    assert launched == [["0 of 4", "1 of 4"], ["2 of 4", "3 of 4"]]


def test_packages_are_built_on_the_login_node_so_that_compute_nodes_need_no_index(project, site):
    site.declare(prelude=with_programs_of(os.path.dirname(sys.executable)), options=["--hold"])
    with Index() as index:
        index.add("alpha", "1.0")
        project.job("alpha", packages=["alpha"], env={"PIP_INDEX_URL": index.url})
        first = project.json("train", "--detach")
        warned = project.run("train", "--detach", "--set=packages=[no-such-package]").stderr
    assert "no-such-package" in warned
    site.cluster.run("scontrol", "release", first["slurm_job"], user="ml")
    assert project.json("wait", first["id"])["packages"] == {"alpha": "1.0"}

    site.declare(prelude=with_programs_of(os.path.dirname(sys.executable)))
    again = project.run("rerun", first["id"])
    assert "[rank 0] alpha 1.0" in again.stdout
    assert "A compute node will try" not in again.stderr


def test_shell_and_forward_reach_a_trials_second_node_through_its_job(project, site):
    data, port = os.urandom(5 << 20), free_port()
    project.write("data", data)
    site.declare(options=["--ntasks-per-node=1"])
    serve = f"[ $N$GPUYARD_RANK = 21 ] || exec sleep 600; python3 -u -m http.server -b 127.0.0.1 {port}"
    project.job(serve, workers=2, sweep={"N": ["1", "2"]})
    run = project.json("train", "--detach")[1]["id"]
    project.until_logged(run, "Serving", rank=1)
    worker = project.json("status", run)["workers"][1]

    line = 'echo "$(hostname) $N $CUDA_VISIBLE_DEVICES"; cat; exit 3'
    with (project.root / "data").open("rb") as given:
        said = project.run("shell", run, "--rank=1", "--", "sh", "-c", line, status=3, stdin=given, text=False).stdout
    assert said == f"{worker['node']} 2 {worker['gpus'][0]}\n".encode() + data

    here = free_port()
    client = project.start("forward", run, f"{port}:{here}", "--rank=1")
    until(lambda: socket.socket().connect_ex(("127.0.0.1", here)) == 0 and f":{here}" in client.stdout.readline())
    unread = socket.create_connection(("127.0.0.1", here))
    unread.sendall(b"GET /data HTTP/1.0\r\n\r\n")

    def fetch(_):
        with urllib.request.urlopen(f"http://127.0.0.1:{here}/data", timeout=120) as answer:
            return hashlib.sha256(answer.read()).digest()

    with ThreadPoolExecutor(12) as threads:  # more than sshd has sessions
        assert set(threads.map(fetch, range(12))) == {hashlib.sha256(data).digest()}
    project.run("cancel", run)
    project.finish(client)


def test_dev_gives_a_terminal_on_a_compute_node_and_keeps_what_is_made_there(project, site):
    project.write("note", "first")
    terminal = Terminal(project, "dev")
    terminal.expect(r"\$ $")
    assert terminal.ask("hostname") == "n1"
    project.write("note", "edited")
    until(lambda: terminal.ask("cat note") == "edited")
    terminal.type("echo kept > made; exit\n")
    terminal.finish()
    project.run("fetch", "last", "--out", "out")
    assert (project.root / "out" / "workdir" / "made").read_text() == "kept\n"


def test_data_reaches_a_job_whose_stall_is_reported_and_the_pools_verbs_work_or_say_why_not(project, site):
    project.run("doctor")
    project.run("data", "put", project.write("rows.txt", "seven rows"), "work/sets/rows.txt")
    script = "import os, time\nprint(open(os.environ['GPUYARD_INPUT_ROWS']).read())\ntime.sleep(600)\n"
    project.job(python=script, gpus=0, inputs={"rows": "share:work/sets/rows.txt"}, stall_timeout="5s")
    run = project.json("train", status=1)
    assert (run["reason"], project.log(run["id"]).splitlines()[0]) == ("stalled", "seven rows")
    assert any("job.py" in line for line in run["evidence"])
    project.run("reconcile")
    project.run("cost")
    assert "Slurm" in project.run("scale", "default", "2", status=2).stderr
