"""Code and inputs on their way to a worker, and what stays on its node."""

import os
import re
import subprocess

import pytest

from tests.support.ci import IN_CI
from tests.support.folders import find
from tests.support.project import is_alive, until
from tests.support.slurm import on_each_provider


@on_each_provider
def test_queued_jobs_each_run_what_was_submitted(project):
    project.local(gpus=1)
    project.job("sleep 600", file="blocker.yaml")
    project.job("cat version $GPUYARD_INPUT_DATA/value", inputs={"data": "data"})
    blocker, runs = project.submit("blocker.yaml"), []
    for version in "12":
        project.write("version", version)
        project.write("data/value", version)
        runs.append(project.submit())
    project.write("version", "3")
    project.run("cancel", blocker)
    project.run("wait", runs[1])
    assert [project.log(run) for run in runs] == ["11", "22"]


@on_each_provider
def test_modes_links_and_names_that_smb_forbids_reach_the_worker(project):
    project.write("bin/tool", "#!/bin/sh\necho tool ran\n").chmod(0o755)
    for name in ("a:b", "Readme", "README", 'what?"*', "COM1", "new\nline"):
        project.write(f"odd/{name}", f"<{name}>")
    (project.root / "relative").symlink_to("bin/tool")
    (project.root / "absolute").symlink_to(project.root / "bin")
    project.job("./relative; readlink absolute; cat odd/a:b odd/what* odd/COM1 odd/new*; touch mine", name="a:b/C")

    run = project.json("train")["id"]
    assert project.log(run) == 'tool ran\nbin\n<a:b><what?"*><COM1><new\nline>'
    assert not (project.root / "mine").exists()
    on_share = [path.relative_to(project.share) for path in find(project.share)]
    assert all(re.fullmatch(r"[a-z0-9./_-]+", str(path)) for path in on_share)
    assert not any((project.share / path).is_symlink() for path in on_share)


def test_only_what_the_share_lacks_is_sent(project, lab):
    relay, host = lab.relay(lab.add())
    lab.declare([host], runtime="host")
    project.write("data/big", os.urandom(8 << 20))
    for number in range(2000):
        project.write(f"src/{number}.txt", os.urandom(2000))
    project.job('wc -c < "$GPUYARD_INPUT_DATA/big"; cat src/7.txt | wc -c', inputs={"data": "data"})
    project.run("train")
    first = relay.forwarded

    project.write("src/7.txt", "edited")
    os.utime(project.root / "data" / "big")
    assert project.log(project.json("train")["id"]).split() == [str(8 << 20), "6"]
    assert 12e6 < first < 14e6, "the input, which lies inside the code, was sent once"
    assert relay.forwarded - first < 3e6


@on_each_provider
def test_inputs_may_be_a_file_or_lie_on_the_share_or_the_node(project):
    project.write("words.txt", "file ")
    project.write("vocab/list", "share ")
    (project.scratch / "there").write_text("node")
    inputs = {"one": "words.txt", "two": "share:work/sets/vocab", "Three": f"node:{project.scratch}/there"}
    project.job("cat $GPUYARD_INPUT_ONE $GPUYARD_INPUT_TWO/list $GPUYARD_INPUT_THREE", inputs=inputs)
    assert "share:work/sets/vocab, which does not exist" in project.run("train", status=2).stderr

    project.run("data", "put", "vocab", "work/sets/vocab")
    assert project.log(project.json("train")["id"]) == "file share node"
    lost = project.json("train", "--set", "inputs.Three=node:/no/such", status=1)
    assert lost["reason"] == "setup"
    assert "/no/such does not exist" in lost["message"]


@on_each_provider
def test_many_short_jobs_leave_nothing_on_the_node(project):
    trials = list(map(str, range(50 if IN_CI else 12)))
    project.local(gpus=4)
    project.job("mkdir -p made/deep; touch made/deep/file; chmod -R a-w .", sweep={"N": trials})
    assert {run["state"] for run in project.json("train")} == {"succeeded"}

    folders = ("workers", "trash", "tasks", "active")
    until(lambda: not [path for path in find(project.scratch) if path.parent.name in folders])
    assert project.pids("supervise") == []
    assert len(list((project.share / "packs").iterdir())) <= 2, "the runs share one snapshot"


@pytest.fixture
def small_disk(project):
    disk = project.scratch / "small"
    disk.mkdir()
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk]).returncode:
        pytest.skip("needs root, to mount a small disk")
    yield disk
    project.close()
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize(
    "command", ['cat /dev/zero > "$GPUYARD_OUTPUT/huge"', "cat /dev/zero > huge", "yes", "yes | head -c 5000000"]
)
def test_a_full_disk_is_named_as_such(project, small_disk, command):
    project.job(command)
    run = project.json("train", status=1, env={"GPUYARD_HOME": str(small_disk)})
    assert (run["state"], run["hint"].partition(".")[0]) == ("failed", "A disk is full")
    project.run("rm", "last", env={"GPUYARD_HOME": str(small_disk)})
    project.run("train", "--set", "command=true", env={"GPUYARD_HOME": str(small_disk)})


@pytest.mark.parametrize("has_reserve", [True, False])
def test_a_job_is_cancelled_on_a_full_share(project, small_disk, has_reserve):
    project.share.parent.mkdir(parents=True)
    project.share.symlink_to(small_disk)
    project.job("echo $$; exec sleep 600")
    pid = int(project.until_logged(run := project.submit(), "\n"))
    reserve = small_disk / "pools" / "default" / "reserve" / "local"
    if not has_reserve:
        reserve.unlink()
    subprocess.run(f"cat /dev/zero > {small_disk}/filler", shell=True, capture_output=True)
    client = project.start("cancel", run)
    until(lambda: not is_alive(pid))
    if has_reserve:
        assert "cancelled" in project.finish(client).stdout


def test_an_upload_to_a_full_share_says_so_and_leaves_no_piece(project, lab, small_disk):
    lab.add()
    lab.declare(share=str(small_disk), runtime="host")
    project.write("big", os.urandom(40 << 20))
    project.job("true")
    assert "No space left on device" in project.run("train", status=3).stderr
    assert find(small_disk, "*.part") == []
    assert project.json("runs") == []
