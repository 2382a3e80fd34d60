"""Size a run's Spark cluster, and refuse executors that no worker can hold, for which Spark would wait for ever."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import field, replace

from gpuyard import wording
from gpuyard.engines.spark_submit import memory_mib, submissions
from gpuyard.frozen import frozen
from gpuyard.plan.placement import Resources, place
from gpuyard.plan.value import Shape

HEAP_SHARE = 0.75  # of a worker's memory. The rest is for Python, the driver and the JVMs themselves
_LEAST_HEAP_MIB = 450  # an executor with less refuses to start
_CORES, _MEMORY = "spark.executor.cores", "spark.executor.memory"
_GPUS, _TASK_GPUS = "spark.executor.resource.gpu.amount", "spark.task.resource.gpu.amount"


@frozen
class SparkSizes:
    """What each worker offers to executors, and the properties that hold unless the application sets its own."""

    cores: int
    memory_mib: int
    defaults: dict[str, str] = field(default_factory=dict)


def spread(shape: Shape, per_node: Sequence[Resources]) -> Shape:
    """Spark uses every core that it sees, so workers that claim nothing divide the nodes among them."""
    if shape.gpus or shape.cpus or shape.memory_bytes or not per_node:
        return shape
    cpus = min(resources.cpus for resources in per_node) / math.ceil(shape.workers / len(per_node))
    return replace(shape, cpus=max(0.25, math.floor(cpus * 100) / 100))


def size_cluster(command: str | list[str], shape: Shape, per_node: Sequence[Resources]) -> SparkSizes:
    """Raises ValueError for a command that could not run on it."""
    worker = _worker(shape, per_node)
    defaults = [_defaults(asked, worker, shape.gpus) for asked in submissions(command) or [{}]]
    return replace(worker, defaults=defaults[0])


def _worker(shape: Shape, per_node: Sequence[Resources]) -> SparkSizes:
    """What it claims, and of the rest its share of the smallest node that it could get."""
    neighbours = max(Counter(place(shape, per_node) or [""]).values())
    shares = [
        (resources, 1 / (neighbours if not shape.gpus and not shape.cpus else resources.holds(shape)))
        for resources in per_node
        if resources.holds(shape)
    ]
    cores = shape.cpus or max(shape.gpus, min(resources.cpus * share for resources, share in shares))
    memory_bytes = shape.memory_bytes or min(resources.memory_bytes * share for resources, share in shares)
    return SparkSizes(max(1, int(cores)), int(memory_bytes * HEAP_SHARE) >> 20)


def _defaults(asked: Mapping[str, str], worker: SparkSizes, worker_gpus: int) -> dict[str, str]:
    """One executor a GPU, or else one a worker. What the command leaves open is divided among them."""
    _check_destination(asked)
    known = {name: value for name, value in asked.items() if not re.search(r"[$`]", value)}
    task_cores, task_gpus = int(_amount(known, "spark.task.cpus", 1)), _amount(known, _TASK_GPUS, 0)
    gpus = int(_amount(known, _GPUS, math.ceil(task_gpus) or min(1, worker_gpus)))
    cores = int(_amount(known, _CORES, task_cores))
    memory = memory_mib(known[_MEMORY]) if _MEMORY in known else _LEAST_HEAP_MIB
    all_cores = int(_amount(known, "spark.cores.max", 0)) or worker.cores

    if memory < _LEAST_HEAP_MIB or not cores:
        raise ValueError(f"a Spark executor needs at least 1 core and {_LEAST_HEAP_MIB} MiB.")
    for needs, has, unit, setting in [
        (gpus, worker_gpus, "GPU", "gpus"),
        (cores, worker.cores, "core", "cpus"),
        (memory, worker.memory_mib, "MiB", "memory"),
    ]:
        if needs > has:
            raise ValueError(
                f"a Spark executor needs {_shown(needs, unit)}, but a worker has {_shown(has, unit)} for executors. "
                f"Ask for smaller executors, or for larger workers with `{setting}`."
            )
    for needs, has, unit, who, limit in [
        (task_cores, cores, "core", "task", "an executor has"),
        (math.ceil(task_gpus), gpus, "GPU", "task", "an executor has"),
        (cores, all_cores, "core", "executor", "spark.cores.max allows"),
    ]:
        if needs > has:
            raise ValueError(f"a Spark {who} needs {_shown(needs, unit)}, but {limit} {_shown(has, unit)}.")

    executors = min(worker.cores // cores, worker.memory_mib // memory, worker_gpus // gpus if gpus else worker.cores)
    if not gpus and _CORES not in known:
        executors = 1
    defaults = {_MEMORY: f"{worker.memory_mib // executors}m"}
    if executors > 1:  # without this, Spark starts one executor with all the cores
        defaults[_CORES] = str(min(worker.cores // executors, all_cores))
    defaults = {name: value for name, value in defaults.items() if name not in known}
    if gpus:  # always both, for Spark refuses a later application that has only the second
        defaults |= {_GPUS: str(gpus), _TASK_GPUS: "1"}
    return defaults


def _check_destination(asked: Mapping[str, str]) -> None:
    if "$" not in (master := asked.get("spark.master", "$")):
        raise ValueError(f"the master `{master}` is not this run's cluster. Leave it out: gpuyard sets it.")
    if asked.get("spark.submit.deployMode") == "cluster":
        raise ValueError("deploy mode `cluster` would hide the driver's log and exit status. Leave it out.")
    if "--properties-file" in asked and "--load-spark-defaults" not in asked:
        raise ValueError("`--properties-file` would hide the cluster's own settings. Add `--load-spark-defaults`.")


def _amount(known: Mapping[str, str], name: str, default: float) -> float:
    if name in known and not re.fullmatch(r"\d{1,9}(\.\d*)?|\.\d+", known[name]):
        raise ValueError(f"{name} must be a number, not `{known[name]}`.")
    return float(known.get(name, default))


def _shown(amount: int, unit: str) -> str:
    return f"{wording.size(amount << 20)} of memory" if unit == "MiB" else wording.count(amount, unit)
