"""What `doctor` finds on a cluster. It starts no job."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from gpuyard import wording
from gpuyard.errors import GpuyardError
from gpuyard.node import hardware
from gpuyard.node.examine import HostFacts
from gpuyard.plan.value import Shape
from gpuyard.providers.base import Check
from gpuyard.providers.checks import disk_check
from gpuyard.providers.slurm.partitions import Partitions
from gpuyard.providers.slurm.request import asked_time_s, sbatch_options
from gpuyard.remote.link import CALL_S, Link
from gpuyard.share.records import from_data
from gpuyard.spec.slurm import SlurmPool


def cluster_checks(
    pool: SlurmPool, link: Link, call: Callable[..., Any], read_partitions: Callable[[], Partitions]
) -> Iterator[Check]:
    name = "login node"
    try:
        facts = from_data(HostFacts, link.call("examine", None, False, timeout_s=5 * hardware.DEADLINE_S + CALL_S))
        yield Check(name, "ok", f"It lets you in. The client is {link.dialer.choice}." if pool.login else "This host.")
        yield Check("Python", "ok", facts.python)
        yield disk_check("share", facts.disks["share"], runs_programs=False)
        if pool.runtime == "apptainer":
            program = call("which", ["apptainer", "singularity"])
            missing = Check("Apptainer", "failed", "It is not on the PATH.", "Load it in the pool's `prelude`.")
            yield Check("Apptainer", "ok", program) if program else missing
        name = "partition"
        yield _partition(pool, partitions := read_partitions())
        name = "sbatch"
        shape = Shape(gpus=int(any(node.gpus for node in partitions.per_node)))
        version, is_taken, words = call("rehearse", sbatch_options(shape, 0, pool, partitions))
        if is_taken:
            yield Check(name, "ok", f"{version} would take a small job.")
        else:
            step = "Check the pool's `partition`, `account`, `qos` and `options`."
            yield Check(name, "failed", f"{version} refuses a small job. {words}", step)
    except GpuyardError as error:
        yield Check(name, "failed", " ".join([error.message, *error.evidence]), error.next_step)


def _partition(pool: SlurmPool, partitions: Partitions) -> Check:
    machines = partitions.machines
    models = Counter(gpu.model for machine in machines for gpu in machine.hardware.gpus)
    gpus = ", ".join(f"{number} {model}" for model, number in models.items()) or "no GPUs"
    limit_s = asked_time_s(pool) or partitions.max_time_s or partitions.default_time_s
    limit = f"A job may run for {wording.duration(limit_s)}." if limit_s else "It has no time limit."
    detail = f"{','.join(partitions.names)} has {wording.count(len(machines), 'node')}, with {gpus}. {limit}"
    if all(machine.state in ("down", "drained", "draining", "not responding") for machine in machines):
        return Check("partition", "warning", f"{detail} No node takes jobs now.", "See `gpuyard nodes`.")
    return Check("partition", "ok", detail)
