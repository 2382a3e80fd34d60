"""Real Open MPI 4 and 5. Only the GPUs are stand-ins."""

import contextlib
import json
import os
import re
import shutil
import socket

import pytest
import yaml

from tests.support import mpi
from tests.support.docker import add_ordinary_user
from tests.support.engines import EXAMPLES, environment_of
from tests.support.gpus import FakeGpus
from tests.support.sshd import UID

PROBE = """
    import json, os, pathlib, sys
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    names = "GPUYARD_RANK CUDA_VISIBLE_DEVICES RANK LOCAL_RANK OF_SETUP OF_COMMAND COPIED GIVEN DROPPED".split()
    seen = {name: os.environ.get(name) for name in names}
    seen |= {"sum": world.allreduce(world.rank), "words": sys.argv[2:], "read": pathlib.Path(sys.argv[1]).read_text()}
    pathlib.Path(f"made-by-{world.rank}").touch()
    if everything := world.gather(seen):
        pathlib.Path(os.environ["GPUYARD_OUTPUT"], "seen.json").write_text(json.dumps(everything))
"""

PROBING = """
export OF_COMMAND="it's \\$1"
unset DROPPED
cd below
mpirun -bind-to none -map-by slot -x PATH -x COPIED -x CUDA_VISIBLE_DEVICES -x GIVEN=7 \\
  -mca btl_tcp_if_exclude docker0 python3 ../probe.py "$PWD/own" 'two  words' '$HOME' -np
mpiexec -n 3 sh -c 'echo "second: $OMPI_COMM_WORLD_RANK on $GPUYARD_RANK"'
"""

SAVER = """
    import os, pathlib, signal, sys, time
    from mpi4py import MPI

    def save(*_):
        time.sleep(3)  # longer than mpirun lets a rank live, once it has seen another end
        pathlib.Path("checkpoints", f"saved-{rank}").touch()
        print("saved by", rank)
        os._exit(143)

    rank = MPI.COMM_WORLD.rank
    if str(rank) in sys.argv:
        signal.signal(signal.SIGTERM, save)
    beside = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED).size
    assert beside == int(os.environ["LOCAL_WORLD_SIZE"])
    MPI.COMM_WORLD.barrier()
    print("training on", rank)
    time.sleep(600)
"""


@pytest.fixture(params=[4, 5])
def version(request):
    with mpi.network_with_an_interface() if request.param == 5 else contextlib.nullcontext():
        yield request.param


def on_one_node(project, version, gpus=0):
    project.local(nodes=1, gpus=gpus)
    # A rank that waits would otherwise spin, on a core that the others need.
    return f"export PATH={mpi.path_with_open_mpi(version)} OMPI_MCA_mpi_yield_when_idle=1"


def test_each_gpu_gets_a_rank_with_its_own_workers_variables_and_folder(project, lab, version):
    for number in range(2):
        gpus = FakeGpus(project.scratch / f"gpus-{number}", 2)
        gpus.set(linked=[(0, 1)])
        named = ["unshare", "--uts", "sh", "-c", f'hostname host{number} && exec "$@"', "sh"] if version == 5 else []
        lab.add(env={"PATH": f"{gpus.folder}:{mpi.path_with_open_mpi(version)}"}, wrap=named)
    lab.declare(runtime="host")
    project.write("probe.py", PROBE)
    setup = 'mkdir below; echo "$GPUYARD_RANK" >below/own; export OF_SETUP=$GPUYARD_RANK COPIED=from-$GPUYARD_RANK'
    project.job(PROBING, engine="mpi", workers=2, gpus=2, setup=setup, env={"DROPPED": "1"}, strict=True)

    run = project.json("train", "--out=results")

    results, log = project.root / "results", project.log(run["id"])
    for rank, seen in enumerate(json.loads((results / "output" / "seen.json").read_text())):
        worker = str(rank // 2)
        assert seen == {
            "sum": 6,
            "words": ["two  words", "$HOME", "-np"],
            "read": f"{worker}\n",
            "RANK": str(rank),
            "GPUYARD_RANK": worker,
            "OF_SETUP": worker,
            "CUDA_VISIBLE_DEVICES": "0,1",
            "LOCAL_RANK": str(rank % 2),
            "OF_COMMAND": "it's $1",
            "COPIED": "from-0",
            "GIVEN": "7",
            "DROPPED": None,
        }
    assert sorted(re.findall("second.*", log)) == ["second: 0 on 0", "second: 1 on 0", "second: 2 on 1"]
    kept = sorted(str(path.relative_to(results)) for path in results.rglob("made-by-*"))
    assert kept == [f"workdir{part}/below/made-by-{n}" for part, n in (("-1", 2), ("-1", 3), ("", 0), ("", 1))]
    assert run["warnings"] == []


def test_the_example_trains_on_several_workers_of_one_node(project, version):
    setup = on_one_node(project, version, gpus=4)
    run = project.json("train", EXAMPLES / "mpi", "--set=workers=2", "--set=gpus=2", f"--set=setup={setup}")
    assert "4 ranks found y = 3.000 x -1.000" in project.log(run["id"])
    assert run["metrics"]["loss"] < 1e-6


def test_a_remote_ranks_failure_is_the_runs(project, version):
    setup = on_one_node(project, version)
    project.write(
        "fail.py", "from mpi4py import MPI\nif MPI.COMM_WORLD.rank == 3: import absent\nMPI.COMM_WORLD.barrier()\n"
    )
    project.job("mpirun -np 4 python3 -m mpi4py fail.py", engine="mpi", workers=2, setup=setup)
    shown = project.run("train", status=1)
    assert "The Python module `absent` is missing" in shown.stdout + shown.stderr

    project.job(["mpirun", "sh", "-c", '[ "$RANK" = 0 ] && sleep 600; exit 3'], engine="mpi", workers=2, setup=setup)
    run = project.json("train", status=1)
    assert run["exit_code"] == 3
    assert re.search(r"MPI rank 1, of worker 1 on \S+ exited with status 3", project.log(run["id"]))


def test_a_cancel_lets_ranks_save_though_others_end_at_once(project, version):
    setup = on_one_node(project, version)
    project.write("train.py", SAVER)
    command = "mpirun python3 train.py 1\necho the next line"
    project.job(command, engine="mpi", workers=3, checkpoints="checkpoints", grace="10m", setup=setup)
    run = project.submit()
    for rank in range(3):
        project.until_logged(run, f"training on {rank}")

    project.run("cancel", run)

    assert project.json("wait", run, status=None)["state"] == "cancelled"
    assert [path.name for path in (project.share / "runs" / run / "checkpoints").iterdir()] == ["saved-1"]
    assert "saved by 1" in project.log(run)
    assert "the next line" not in project.log(run)


def test_mistakes_are_named_and_strangers_are_turned_away(project):
    setup = on_one_node(project, 4)
    release = project.scratch / "release"
    command = f"""
        echo "relay at ${{GPUYARD_PEERS%%,*}}"
        until [ -e {release} ]; do sleep 0.1; done
        mpirun -H elsewhere true || echo "refused: $?"
        horovodrun --gloo true || horovodrun -np 2 true || echo "no Horovod"
        timeout 1 mpirun -np 1 sleep 600 || echo "timed out: $?"
    """
    project.job(command, engine="mpi", workers=2, setup=setup)
    run = project.submit()
    address, port = re.search(r"relay at (\S+):(\d+)", project.until_logged(run, "relay at")).groups()
    with socket.create_connection((address, int(port)), timeout=60) as stranger:
        assert stranger.recv(100) == b""
    release.touch()

    ended = project.json("wait", run)
    assert "elsewhere is no live worker of this run" in project.log(run)
    assert "horovodrun's --gloo does not work" in project.log(run)
    assert "Horovod is missing here" in project.log(run)
    assert "timed out: 124" in project.log(run)
    assert [warning.partition(".")[0] for warning in ended["warnings"]] == ["Rank 1: No MPI rank ran there"]


def test_mpich_fails_and_never_makes_worlds_of_one(project):
    setup = on_one_node(project, 4)
    mpich, script = environment_of("mpich"), "from mpi4py import MPI; print('a world of', MPI.COMM_WORLD.size)"
    command = f"""
        mpirun {mpich}/bin/python -c "{script}" || echo "its program failed"
        export PATH=${{PATH/\\/usr\\/bin/{mpich}/bin:/usr/bin}}
        mpiexec python -c "{script}"
    """
    project.job(command, engine="mpi", workers=2, setup=setup)
    log = project.log(project.json("train", status=1)["id"])
    assert "its program failed" in log
    assert "launches neither MPICH nor Intel MPI" in log
    assert "a world of" not in log


def test_containers_without_python_sum_across_two_hosts(project, lab, dockerd):
    for _ in range(2):
        add_ordinary_user(project, lab, dockerd)
        shutil.rmtree(project.scratch / "scratch")
    lab.declare()
    (project.scratch / "scratch").mkdir()
    shutil.chown(project.scratch / "scratch", UID, UID)
    dockerd.run("import", "--change=ENV PATH=/bin", "-", "mpi:4", input=mpi.image_files(project.scratch), text=False)
    whole_node = len(os.sched_getaffinity(0))
    for user in (UID, 0):
        project.job("mpirun -np 4 sum", engine="mpi", workers=2, image="mpi:4", root=not user, cpus=whole_node)
        run = project.json("train")
        nodes = run["history"][0]["nodes"]
        assert len(set(nodes)) == 2
        expected = [f"rank {rank} of 4 on {nodes[rank // 2]} as {user}: sum 6" for rank in range(4)]
        assert sorted(re.findall("rank .*", project.log(run["id"]))) == expected
    assert dockerd.containers() == []


def test_ranks_on_slurm_sum_across_two_nodes_and_save_on_its_term(project, site):
    site.declare(prelude=f"export PATH={mpi.path_with_open_mpi(4)}", options=["--ntasks-per-node=1"])
    project.write("train.py", SAVER)
    command = f"mpirun python3 {EXAMPLES / 'mpi' / 'train.py'}\nmpirun python3 train.py 3"
    project.job(command, engine="mpi", workers=2, gpus=2, checkpoints="checkpoints")
    run = project.submit()
    assert "4 ranks found y = 3.000 x -1.000" in project.until_logged(run, "training on 3")

    site.cluster.run("scancel", *site.cluster.jobs(), user="ml")

    assert len(set(project.json("wait", run, status=None)["history"][0]["nodes"])) == 2
    assert (project.share / "runs" / run / "checkpoints" / "saved-3").exists()


def test_an_imported_batch_ai_job_keeps_its_launch(project):
    setup = on_one_node(project, 4)
    project.write("scripts/sum.py", "from mpi4py import MPI\nprint(f'sum {MPI.COMM_WORLD.allreduce(1)}\\n', end='')\n")
    line = "mpirun -mca btl_tcp_if_exclude docker0 --allow-run-as-root --hostfile $AZ_BATCHAI_MPI_HOST_FILE"
    script = "$AZ_BATCHAI_MOUNT_ROOT/scripts/sum.py"
    for block in (
        {"horovodSettings": {"pythonScriptFilePath": script, "pythonInterpreterPath": "python3"}},
        {"customToolkitSettings": {"commandLine": f"{line} python3 {script}"}},
    ):
        old = project.write("old/job.json", json.dumps({"properties": {"nodeCount": 2, **block}}))
        job = yaml.safe_load(project.run("import", "batchai", old, "--mount=scripts=./scripts").stdout)
        project.job(**job | {"setup": f"{setup}\n{job['setup']}"})
        assert project.log(project.json("train")["id"]).count("sum 2") == 2


def test_a_jobs_own_launch_agent_is_kept(project):
    project.job("echo $OMPI_MCA_plm_rsh_agent", engine="mpi", env={"OMPI_MCA_plm_rsh_agent": "ssh"})
    assert project.log(project.json("train")["id"]) == "ssh\n"
