"""Apptainer on a real Slurm, as a user who is not root, with images from a registry on loopback."""

import json
import os
import re
import sysconfig

import pip
import pytest
from uv import find_uv_bin

from tests.support import mpi
from tests.support.docker import IMAGE
from tests.support.engines import EXAMPLES, environment_of
from tests.support.index import Index
from tests.support.project import ROOT, until
from tests.support.registry import PASSWORD, USER, Registry
from tests.support.saver import SAVER

VALUE = "$(touch /tmp/evaluated) `id` \"a\" 'b' \\n,\nsecond line"
SIGN_IN = {"username": USER, "password_secret": "REGISTRY_PASSWORD"}


def prelude():
    return f'export PATH="$PATH:{environment_of("apptainer")}/bin:{os.path.dirname(find_uv_bin())}"'


@pytest.fixture
def registry(project, site, dockerd):
    site.declare(runtime="apptainer", prelude=prelude(), options=["--ntasks-per-node=1"])
    project.env["REGISTRY_PASSWORD"] = PASSWORD
    registry = Registry(project.scratch / "registry", dockerd)
    yield registry
    registry.stop()


def saved_images(project):
    return sorted(path.stem for path in project.share.glob("images/*/*.sif"))


def test_an_image_is_pulled_once_and_values_reach_it_unchanged(project, registry):
    image = f"{registry.server}/small:1"
    registry.push("small:1", "first\n")
    project.write("data/table.csv", "1,2\n")
    command = """
        cat /version "$GPUYARD_INPUT_DATA/table.csv"
        printf %s "$VALUE" >"$GPUYARD_OUTPUT/value-$GPUYARD_RANK"
        echo "$TOKEN on $CUDA_VISIBLE_DEVICES in job ${SLURM_JOB_ID:+known}, from $PWD"
        (: >/version) 2>/dev/null || (: >"$GPUYARD_INPUT_DATA/new") 2>/dev/null || echo read-only
    """
    fields = {"env": {"VALUE": VALUE}, "secrets": ["TOKEN"], "inputs": {"data": "./data"}, "gpus": 2, "workers": 2}
    project.env["TOKEN"] = "a-secret-value"

    project.job(command, image=image, **fields)
    assert "sign in with the job's `registry`" in project.run("train", status=None).stderr
    project.job(command, image=image, registry=SIGN_IN, **fields)
    first = project.json("train", "--out=results")

    for rank in range(2):
        lines = project.log(first["id"], rank=rank).splitlines()
        assert lines == ["first", "1,2", "*** on 0,1 in job known, from /gpuyard/code", "read-only"]
        assert (project.root / "results" / "output" / f"value-{rank}").read_text() == VALUE
    assert saved_images(project) == [first["image_id"].removeprefix("sha256:")]
    assert f"manifests/{first['image_id']}" in (registry.folder / "log").read_text()

    registry.push("small:1", "second\n")
    project.job("echo changed >>/version; cat /version; exit 3", image=image, registry=SIGN_IN, root=True)
    second = project.json("train", status=1)
    assert (second["exit_code"], project.log(second["id"])) == (3, "second\nchanged\n"), second["message"]

    again = project.json("rerun", first["id"])
    assert (again["image_id"], project.log(again["id"]).split()[0]) == (first["image_id"], "first")

    registry.stop()
    project.job("cat /version", image=image, registry=SIGN_IN)
    third = project.json("train")
    assert (third["image_id"], project.log(third["id"])) == (second["image_id"], "second\n")
    project.run("rm", first["id"], second["id"], again["id"], third["id"])
    assert saved_images(project) == []


def test_a_run_that_waits_keeps_the_image_of_its_submission_when_the_tag_moves(project, site, registry):
    project.job("srun cat /version", image=f"{registry.server}/small:1", registry=SIGN_IN)
    site.stand_before("sbatch", 'exec $real --hold "$@"')
    runs = {}
    for version in ("first\n", "second\n"):
        registry.push("small:1", version)
        runs[version] = project.json("train", "--detach")
    for version, run in runs.items():
        site.cluster.run("scontrol", "release", run["slurm_job"], user="ml")
        project.run("wait", run["id"])
        assert project.log(run["id"]) == version


def test_a_retry_keeps_its_nodes_and_nothing_of_a_worker_is_left_on_them(project, site, registry):
    registry.push("small:1", "first\n")
    command = 'echo "requeued ${SLURM_RESTART_COUNT:-0} times"; [ $GPUYARD_ATTEMPT = 2 ]'
    project.job(command, image=f"{registry.server}/small:1", registry=SIGN_IN, retries=1)
    run = project.json("train")
    assert project.log(run["id"], attempt=2) == "requeued 0 times\n"
    until(lambda: not site.cluster.jobs())
    (tasks,) = site.scratch.glob("*/*/tasks")
    assert list(tasks.iterdir()) == []


def test_scratch_may_have_a_space_a_comma_and_a_colon_in_its_path(project, site, registry):
    site.declare(runtime="apptainer", prelude=prelude(), scratch=str(site.scratch / "a b,c:d"))
    registry.push("small:1", "first\n")
    project.job("cat /version", image=f"{registry.server}/small:1", registry=SIGN_IN)
    assert project.log(project.json("train")["id"]) == "first\n"


def test_the_payload_trains_on_two_nodes_and_a_job_has_packages_a_shell_and_time_to_save(project, registry):
    image = registry.push_image(IMAGE, "python:1")
    run = project.json(
        "train",
        ROOT / "payload" / "jobs" / "sample.yaml",
        *(f"--set=image={image}", f"--set=registry={json.dumps(SIGN_IN)}", "--set=workers=2", "--set=gpus=0"),
        *("--set=memory=4GiB", f"--set=inputs.packages=node:{sysconfig.get_path('purelib')}"),
        '--set=setup=export PYTHONPATH="$GPUYARD_INPUT_PACKAGES"; test -d /.singularity.d',
        timeout_s=500,
    )
    assert len(set(run["history"][0]["nodes"])) == 2
    assert run["metrics"]["test_error"] <= 0.05

    project.write("train.py", SAVER)
    with Index() as index:
        index.add("alpha", "1.0")
        index.add("beta", "2.0")
        project.job(
            "alpha; python3 -c 'import beta; print(beta.VERSION)'; python3 train.py; echo the next line",
            image=image,
            registry=SIGN_IN,
            grace="1m",
            packages=["alpha"],
            inputs={"pip": f"node:{os.path.dirname(pip.__file__)}"},
            setup='python3 "$GPUYARD_INPUT_PIP" install --quiet --disable-pip-version-check beta',
            env={"PIP_INDEX_URL": index.url, "VALUE": VALUE},
        )
        stopped = project.submit()
        assert project.until_logged(stopped, "training").splitlines()[-3:] == ["alpha 1.0", "2.0", "training"]
    visit = project.run("shell", stopped, "--", "sh", "-c", 'ls -d /.singularity.d; printf %s "$PWD $VALUE"')
    assert visit.stdout == f"/.singularity.d\n/gpuyard/code {VALUE}"
    project.run("cancel", stopped)
    project.run("wait", stopped, status=None)
    assert (project.share / "runs" / stopped / "checkpoints" / "saved").exists()
    assert "the next line" not in project.log(stopped)


def test_pytorch_ddp_trains_on_two_nodes(project, registry):
    run = project.json(
        "train",
        EXAMPLES / "pytorch",
        *(f"--set=image={registry.push_image(IMAGE, 'python:1')}", f"--set=registry={json.dumps(SIGN_IN)}"),
        *("--set=workers=2", "--set=gpus=0", f"--set=inputs.torch=node:{environment_of('pytorch')}"),
        '--set=command=test -d /.singularity.d && "$GPUYARD_INPUT_TORCH/bin/python" -m torch.distributed.run train.py',
        timeout_s=500,
    )
    assert len(set(run["history"][0]["nodes"])) == 2
    assert run["metrics"]["loss"] < 0.1


def test_open_mpi_sums_across_two_nodes(project, registry, dockerd):
    dockerd.run("import", "--change=ENV PATH=/bin", "-", "mpi:4", input=mpi.image_files(project.scratch), text=False)
    project.job(
        "mpirun sum", engine="mpi", workers=2, gpus=2, image=registry.push_image("mpi:4", "mpi:4"), registry=SIGN_IN
    )
    run = project.json("train")
    nodes = run["history"][0]["nodes"]
    assert len(set(nodes)) == 2
    expected = [f"rank {rank} of 4 on {nodes[rank // 2]} as 4321: sum 6" for rank in range(4)]
    assert sorted(re.findall("rank .*", project.log(run["id"]))) == expected
