"""Scripts that were written for sbatch, run as they stand on a real Slurm."""

import re

import pytest

from tests.support import mpi
from tests.support.engines import EXAMPLES, environment_of
from tests.support.saver import SAVER
from tests.support.sshd import free_port

TASK = 'echo "task $SLURM_PROCID of $SLURM_NTASKS with $CUDA_VISIBLE_DEVICES, $1" | tee "task-$SLURM_JOBID"'

WORLD = "from mpi4py import MPI\nprint(f'rank {MPI.COMM_WORLD.rank} of {MPI.COMM_WORLD.size}\\n', end='')"
ON_LOOPBACK = {"OMPI_MCA_oob_tcp_if_include": "lo", "OMPI_MCA_btl_tcp_if_include": "lo"}


def ranks_in(project, run):
    return sorted(re.findall(r"rank \d of \d", project.log(run["id"])))


@pytest.mark.parametrize("shell", ["/bin/bash -l", "/bin/sh"])
def test_srun_starts_one_task_a_worker_with_that_workers_gpus_and_folder(project, site, shell):
    site.declare(prelude='module() { echo "module $*"; }; export -f module')
    project.write("task.sh", TASK)
    script = f"""\
        #!{shell}
        #SBATCH --nodes=3
        cd $SLURM_SUBMIT_DIR
        first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
        first=$(srun --nodes=1 --ntasks=1 -w "$first" hostname)
        srun -l --gres gpu:2 -N$SLURM_NNODES --ntasks-per-node=1 sh task.sh "led by $first"
    """
    project.write("job.sh", script).chmod(0o755)
    project.job("./job.sh", setup="module load cuda", workers=3, gpus=2)
    run = project.json("train", "--out=out")

    for rank, (gpus, kept) in enumerate([("0,1", "workdir"), ("2,3", "workdir-1"), ("0,1", "workdir-2")]):
        said = f"task {rank} of 3 with {gpus}, led by n1"
        note = "[gpuyard] srun: the job file decides what a worker gets, so this is not used: -l --gres gpu:2"
        assert project.log(run["id"], rank=rank).splitlines() == ["module load cuda", note, said]
        assert (project.root / "out" / kept / f"task-{run['slurm_job']}").read_text() == f"{said}\n"


@pytest.mark.parametrize("option", ["--rdzv_id $RANDOM", "--rdzv-id=$RANDOM"])
def test_torchrun_under_srun_trains_one_model_on_two_nodes(project, site, option):
    project.write("train.py", (EXAMPLES / "pytorch" / "train.py").read_text())
    script = f"""\
        nodes=($(scontrol show hostnames $SLURM_JOB_NODELIST))
        srun torchrun --nnodes 2 --nproc_per_node 1 {option} --rdzv_backend c10d \\
            --rdzv_endpoint ${{nodes[0]}}:{free_port()} train.py
    """
    project.write("job.sh", script)
    project.job("bash job.sh", setup=f"PATH={environment_of('pytorch')}/bin:$PATH", workers=2, gpus=4)
    logs = project.run("train", timeout_s=500).stdout
    assert logs.count("--rdzv_id is now") == 2
    found = re.findall(r"process (\d of \d) on cpu has weights (.*)", logs)
    assert sorted(found) == [(f"{rank} of 2", found[0][1]) for rank in range(2)]


def test_a_master_address_that_each_worker_takes_for_its_own_is_refused(project, site):
    project.job("export MASTER_ADDR=$(hostname); srun true", workers=2, gpus=4)
    run = project.json("train", status=1)
    assert "MASTER_ADDR is this node" in project.log(run["id"], rank=1)
    assert project.log(run["id"]) == ""


def test_srun_refuses_what_a_worker_cannot_do(project, site):
    lines = ["-n 4", "--ntasks-per-node=2", "--container-image=x", "--export=A=1", "-nfour"]
    project.job("\n".join(f"srun {line} echo ran || echo refused" for line in lines), gpus=0)
    log = project.log(project.json("train")["id"])
    assert log.splitlines()[1::2] == ["refused"] * len(lines)
    assert "asks for 4 task(s), but each worker is one task, and the job has 1" in log


def test_a_trainer_under_srun_has_time_to_save(project, site):
    project.write("train.py", SAVER)
    project.write("job.sh", "srun python3 train.py\necho the next line\n")
    project.job("bash job.sh", grace="1m")
    run = project.submit()
    project.until_logged(run, "training")
    project.run("cancel", run)
    assert (project.share / "runs" / run / "checkpoints" / "saved").exists()
    assert "the next line" not in project.log(run)


@pytest.mark.parametrize(
    "line", ["srun --mpi=pmix", "PATH=/usr/bin:/bin mpirun", "mpirun -mca plm_rsh_args '-p 12345 -q'"]
)
def test_with_engine_mpi_each_way_of_launching_gives_one_world(project, site, line):
    mpi.path_with_open_mpi(4)
    project.job(f'{line} python3 -c "$WORLD"', engine="mpi", workers=2, gpus=3, env={"WORLD": WORLD})
    assert ranks_in(project, project.json("train")) == [f"rank {rank} of 6" for rank in range(6)]


@pytest.mark.parametrize("library", ["Open MPI 4", "Open MPI 5", "MPICH"])
def test_without_an_engine_mpi_stays_within_its_worker(project, site, library):
    path = f"{environment_of('mpich')}/bin" if library == "MPICH" else mpi.path_with_open_mpi(int(library[-1]))
    project.write("world.py", WORLD)
    more = "" if library == "MPICH" else "--oversubscribe"
    command = f"python3 world.py && mpiexec {more} -n 2 python3 world.py"
    project.job(command, setup=f"export PATH={path}:$PATH", workers=2, gpus=4, env=ON_LOOPBACK)
    assert ranks_in(project, project.json("train")) == ["rank 0 of 1", "rank 0 of 2", "rank 1 of 2"]
