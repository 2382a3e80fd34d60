"""What a job leaves in its working folder, and its own checkpoint folders."""

import json
import os
import signal
import subprocess

import pytest

from tests.support.docker import IMAGE
from tests.support.folders import find
from tests.support.project import until

GIB = 1024**3


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_symlink() or path.is_file())


def train(project, *arguments, **options):
    return project.json("train", "--out=../results", *arguments, **options), project.scratch / "results"


@pytest.fixture(params=["host", "container"])
def anywhere(request, project):
    """The fields that make a job run there."""
    if request.param == "host":
        return {}
    project.local(runtime="docker", gpus=0)
    project.env["DOCKER_HOST"] = request.getfixturevalue("dockerd").host
    return {"image": IMAGE}


def test_what_the_command_made_or_changed_is_fetched_and_nothing_else(project, anywhere):
    for name in ("same.txt", "edited.txt", "old.txt"):
        project.write(name, "code\n")
    command = """
        mkdir -p out/deep __pycache__ .cache/hub env/lib tagged
        echo w > out/model.pt; echo more >> edited.txt; echo more >> setup-2; cp -p old.txt out/copy
        echo 1 > 'out/12:00 Ü'; echo 2 > out/Twin; echo 3 > out/twin; echo x > out/run.sh; chmod +x out/run.sh
        ln -s model.pt out/last; ln -s "$PWD/out/model.pt" out/deep/best; ln -s "$GPUYARD_OUTPUT/o" link
        touch __pycache__/a.pyc .cache/hub/b env/pyvenv.cfg env/lib/c tagged/CACHEDIR.TAG
        echo o > "$GPUYARD_OUTPUT/o"; chmod 0 out/twin out/deep
    """
    project.job(command, setup="echo s > setup-1; echo s > setup-2", strict=True, **anywhere)
    run, results = train(project)

    made = ["12:00 Ü", "Twin", "copy", "deep/best", "last", "model.pt", "run.sh", "twin"]
    assert files_in(results / "workdir") == ["edited.txt", "link", *(f"out/{name}" for name in made), "setup-2"]
    texts = [(results / "workdir" / name).read_text() for name in ("out/last", "out/deep/best", "out/twin", "link")]
    assert texts == ["w\n", "w\n", "3\n", "o\n"]
    assert os.access(results / "workdir" / "out" / "run.sh", os.X_OK)
    assert (files_in(results / "output"), run["warnings"]) == (["o"], [])
    stored = find(project.share / "runs", "kept/*/*")
    assert not any(path.is_symlink() or ":" in path.name for path in stored)
    assert len({path.name.lower() for path in stored}) == len(stored) > 8


def test_a_job_that_writes_nothing_stores_nothing(project):
    project.job("cat job.yaml", setup="touch made")
    _, results = train(project)
    assert sorted(os.listdir(results)) == ["logs", "metrics.jsonl", "output", "run.json"]
    assert not find(project.share, "kept")


@pytest.mark.parametrize("ending", ["failure", "cancel", "timeout", "lost supervisor"])
def test_the_files_are_saved_however_the_worker_ends(project, ending):
    rest = "exit 3" if ending == "failure" else "sleep 600"
    command = f'[ "$GPUYARD_ATTEMPT" = 1 ] || exit 0; echo w > model.pt; echo made; {rest}'
    project.job(command, timeout="3s" if ending == "timeout" else "off")
    run = project.submit()
    project.until_logged(run, "made")
    if ending == "cancel":
        project.run("cancel", run)
    elif ending == "lost supervisor":
        os.kill(*project.pids("supervise"), signal.SIGKILL)
    project.run("wait", run, status=None)
    fetched = project.run("fetch", run, "--out=../results")
    assert (project.scratch / "results" / "workdir" / "model.pt").read_text() == "w\n"
    assert ("has those of attempt 1" in fetched.stderr) == (ending == "lost supervisor")


def test_each_rank_has_its_own_folder_and_each_attempt_its_own_files(project):
    project.local(nodes=3, gpus=1)
    command = '[ "$GPUYARD_RANK" = 1 ] || echo "$GPUYARD_ATTEMPT $GPUYARD_RANK" > mine; echo made'
    project.job(f'{command}; [ "$GPUYARD_ATTEMPT$GPUYARD_RANK" != 10 ]', workers=3, retries=1)
    run, results = train(project)
    mine = {str(path.relative_to(results)): path.read_text() for path in results.glob("workdir*/*")}
    assert mine == {"workdir/mine": "2 0\n", "workdir-2/mine": "2 2\n"}

    project.run("fetch", run["id"], "--out=../results", "--attempt=1")
    assert (results / "workdir" / "mine").read_text() == "1 0\n"
    assert (results / "previous" / run["id"] / "workdir-2" / "mine").read_text() == "2 2\n"
    assert "has no attempt 3" in project.run("fetch", run["id"], "--attempt=3", status=2).stderr


def test_what_is_past_the_limit_is_named_and_left_on_the_node(project):
    project.job(python=f"open('huge.bin', 'w').truncate({21 * GIB}); open('model.pt', 'w').write('w')")
    done = project.run("train", "--out=../results")
    assert files_in(project.scratch / "results" / "workdir") == ["model.pt"]
    (warning,) = project.json("status", "last")["warnings"]
    assert "at most 20 GiB" in warning
    assert "huge.bin (21 GiB)" in warning
    assert warning in done.stdout
    until(lambda: not any(find(project.home, "workers/*")) and not any(find(project.home, "trash/*")))
    (left,) = find(project.home, "unsaved/*")
    assert (str(left) in warning, files_in(left)) == (True, ["huge.bin"])


@pytest.mark.parametrize(
    ("keep", "expected"),
    [
        (["out/", "*.pt", "!out/tmp/"], ["base.pt", "deep/b.pt", "out/a"]),
        ("./log", ["log"]),
        ([".cache/", "/log"], [".cache/c.pt", "log"]),
        ("off", []),
    ],
)
def test_keep_names_the_files(project, keep, expected):
    command = "mkdir -p out/tmp deep .cache; touch out/a out/tmp/t deep/b.pt deep/log .cache/c.pt log"
    project.job(command, setup="touch base.pt", keep=keep)
    run, results = train(project)
    assert (files_in(results / "workdir"), run["warnings"]) == (expected, [])


@pytest.mark.parametrize("others", [{}, {"keep": ["*.pt", "*.log", "out/"], "checkpoints": "out"}])
def test_a_pattern_that_matches_nothing_loses_nothing(project, others):
    project.job("echo w > model.pth; mkdir -p out; touch a.log out/last", **{"keep": "*.pt"} | others)
    (warning,) = train(project)[0]["warnings"]
    assert "its `*.pt` matched nothing" in warning
    assert "model.pth (2 B)" in warning
    assert [path.read_text() for path in find(project.home, "unsaved/*/model.pth")] == ["w\n"]


def test_a_fetch_names_what_only_an_earlier_attempt_kept(project):
    project.job('touch log; [ "$GPUYARD_ATTEMPT" = 2 ] || { echo w > best.pt; exit 1; }', retries=1)
    said = project.run("train").stderr
    assert "Attempt 1 kept what workdir/ lacks: best.pt (2 B)." in said
    assert "--attempt 1`" in said


def test_a_full_share_gets_what_fits_and_the_rest_stays_on_the_node(project):
    project.share.mkdir(parents=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "none", project.share]).returncode:
        pytest.skip("needs the right to mount")
    try:
        project.job("echo w > model.pt; head -c 20000000 /dev/zero > large.bin")
        run, results = train(project)
    finally:
        subprocess.run(["umount", "--lazy", project.share], check=True)
    assert (run["state"], files_in(results / "workdir")) == ("succeeded", ["model.pt"])
    assert "the share is full: large.bin (19.1 MiB)" in run["warnings"][0]
    assert [path.stat().st_size for path in find(project.home, "unsaved/*/large.bin")] == [20_000_000]


def test_a_fetch_names_the_files_that_a_lost_node_did_not_get_to_save(project):
    project.job("echo 1 > saved; echo 22 > lost")
    run = project.submit()
    project.run("wait", run)
    find(project.share, "*-lost")[0].unlink()
    assert "workdir/ lacks lost (3 B)" in project.run("fetch", run, "--out=../results").stderr
    assert files_in(project.scratch / "results" / "workdir") == ["saved"]


def test_what_root_made_in_a_container_is_kept_without_the_code_around_it(project, ordinary_user):
    project.job("umask 077; mkdir out; echo w > out/model.pt; echo l > log", setup="touch made", image=IMAGE, root=True)
    _, results = train(project)
    assert files_in(results / "workdir") == ["log", "out/model.pt"]


RESUMES = """
    import os, pathlib, sys
    folder = pathlib.Path("out/ckpt")
    folder.mkdir(parents=True, exist_ok=True)
    saved = sorted(folder.glob("*.pt"), key=os.path.getmtime)
    step = int(saved[-1].stem) + 1 if saved else 8
    print("from", step)
    (folder / f"{step}.pt").write_text("weights")
    os.utime(folder / f"{step}.pt", (step, step))
    sys.exit(step < 10)
"""


def test_an_unchanged_script_goes_on_from_its_own_folder_after_a_retry_and_with_resume(project, anywhere):
    project.job(python=RESUMES, checkpoints="out/ckpt", retries=2, **anywhere)
    run, results = train(project)
    assert [project.log(run["id"], attempt) for attempt in (1, 2, 3)] == ["from 8\n", "from 9\n", "from 10\n"]
    assert files_in(results / "workdir") == [f"out/ckpt/{step}.pt" for step in (10, 8, 9)]
    assert run["warnings"] == []
    assert not any(path.is_symlink() for path in find(project.share))

    resumed, _ = train(project, "--resume", run["id"])
    assert project.log(resumed["id"]) == "from 11\n"
    assert json.loads((results / "run.json").read_text())["id"] == resumed["id"]
    refusal = project.run("train", "--resume", run["id"], "--set=checkpoints=[out/ckpt, more]", status=2)
    assert "the same folders" in refusal.stderr


def test_a_script_may_remove_its_checkpoint_folder_when_it_is_done(project):
    script = """
        import os, shutil
        os.makedirs("backup/epoch-1"); open("backup/state", "w").close(); os.makedirs("scratch/deep")
        shutil.rmtree("backup/"); shutil.rmtree("scratch")
        print(os.path.lexists("backup"), os.path.exists("scratch"), os.listdir(os.environ["GPUYARD_CHECKPOINTS"]))
    """
    project.job(python=script, checkpoints="backup")
    run = project.json("train")
    assert (project.log(run["id"]), run["warnings"]) == ("False False []\n", [])


@pytest.mark.parametrize(
    ("command", "hint"),
    [("mkdir out", "`mkdir -p`"), ("PYTHONPATH=. python3 -c 'import shutil; shutil.rmtree(\"out\")'", "PYTHONPATH=")],
)
def test_a_command_that_trips_over_its_checkpoint_folder_gets_a_hint(project, command, hint):
    project.job(command, checkpoints="out")
    assert hint in project.json("train", status=1)["hint"]


def test_a_single_file_is_a_checkpoint_by_a_link_in_the_setup(project):
    command = 'echo "$GPUYARD_ATTEMPT" >> snapshot.pt; [ "$GPUYARD_ATTEMPT" = 2 ]'
    project.job(command, setup="ln -s out/snapshot.pt snapshot.pt", checkpoints="out", retries=1)
    assert (train(project)[1] / "workdir" / "out" / "snapshot.pt").read_text() == "1\n2\n"


def test_a_script_that_replaces_its_checkpoint_folder_is_told_so_and_keeps_its_files(project):
    project.job("echo old > out/a; rm -rf out; mkdir out; echo new > out/a", checkpoints="out")
    run, results = train(project)
    assert "replaced the checkpoint folder out" in run["warnings"][0]
    assert (results / "workdir" / "out" / "a").read_text() == "new\n"
