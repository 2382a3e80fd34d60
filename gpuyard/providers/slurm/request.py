"""What a run asks of `sbatch`."""

import math
from collections.abc import Sequence

from gpuyard import wording
from gpuyard.agent.slurm.commands import seconds
from gpuyard.errors import Refused
from gpuyard.plan.value import Plan, Shape
from gpuyard.providers.slurm.partitions import Partitions
from gpuyard.spec.slurm import SlurmPool

NORMAL_NICE = 100  # what a bare `--nice` gives. Users can only lower a priority, so `high` needs this room above it
_NICE_STEPS = {"high": -NORMAL_NICE, "normal": 0, "low": 10_000}
_MOST_NICE = 2**31 - 3
_ALARM_MINUTES = 5
SPARE_S = 15 * 60  # beyond a job's `timeout`, which counts neither its start nor the saving of its files

_MEMORY = ("--mem", "--mem-per-cpu", "--mem-per-gpu")
_CPUS = ("--cpus-per-task", "-c", "--cpus-per-gpu")
_BY_GPU = ("--cpus-per-gpu", "--mem-per-gpu", "--gpu-bind", "--gpu-freq")  # with which a job without GPUs would fail


def run_options(plan: Plan, pool: SlurmPool, partitions: Partitions) -> list[str]:
    either = [value for value in _values(pool.options, "--dependency", "-d")[-1:] if "?" in value]
    if either and (plan.after or plan.parallel):
        raise Refused(
            f"Slurm cannot add `{'after' if plan.after else 'parallel'}` to the pool's dependency `{either[0]}`.",
            next_step="Take the `?` out of the pool's `options`: with commas, all of several must be met.",
        )
    options = sbatch_options(plan.shape, plan.timeout_s, pool, partitions)
    return [*(one for one in options if _name(one) != "--nice"), f"--nice={nice(plan.priority, pool)}"]


def alarm_options(pool: SlurmPool, partitions: Partitions) -> list[str]:
    """For a job that needs one CPU for a moment."""
    minutes = min(_ALARM_MINUTES, math.ceil((partitions.max_time_s or 60 * _ALARM_MINUTES) / 60))
    options = sbatch_options(Shape(cpus=1), 0, pool, partitions)
    return [*(one for one in options if _name(one) not in ("--time", "-t", "--time-min")), f"--time={minutes}"]


def nice(priority: str, pool: SlurmPool) -> int:
    """A `--nice` in the pool's options is that of `normal`. Only if it is negative may the user go below 0."""
    normal = int(next(reversed(_values(pool.options, "--nice")), "") or NORMAL_NICE)
    return max(-_MOST_NICE if normal < 0 else 0, min(normal + _NICE_STEPS[priority], _MOST_NICE))


def sbatch_options(shape: Shape, timeout_s: float, pool: SlurmPool, partitions: Partitions) -> list[str]:
    """The pool's `options` win over gpuyard's own choices. A job's `cpus` and `memory` win over those."""
    named = {"partition": pool.partition, "account": pool.account, "qos": pool.qos}
    own = ["--requeue", *(f"--{name}={value}" for name, value in named.items() if value), f"--ntasks={shape.workers}"]
    cpus = math.ceil(shape.cpus) or _asked_cpus(pool)
    replaced = [*(_MEMORY if shape.memory_bytes else ()), *(_CPUS if cpus else ()), "--gres"]
    replaced += () if shape.gpus else _BY_GPU
    theirs = [option for option in pool.options if _name(option) not in replaced]
    gres = _values(pool.options, "--gres")
    gpus = ":".join(filter(None, [pool.gpu_type, str(shape.gpus)]))

    # Counts by node are what every site understands. Counts by task are for workers that Slurm may put side by side.
    is_alone = shape.workers == 1 or _values(pool.options, "--ntasks-per-node") == ["1"]
    is_alone = is_alone or all(node.holds(shape) <= 1 for node in partitions.per_node)
    if is_alone:
        own += [f"--nodes={shape.workers}", "--ntasks-per-node=1"]
        gres += [f"gpu:{gpus}"] if shape.gpus else []
    elif shape.gpus:
        own.append(f"--gpus-per-task={gpus}")
    if gres:
        own.append(f"--gres={','.join(gres)}")
    if not is_alone and cpus > 1:  # `srun` gives each task whole cores, and waits for ever if the job has too few
        cpus += -cpus % partitions.threads
    if cpus:
        own.append(f"--cpus-per-task={cpus}")
    if shape.memory_bytes:
        name, parts = ("mem", 1) if is_alone else ("mem-per-gpu", shape.gpus) if shape.gpus else ("mem-per-cpu", cpus)
        own.append(f"--{name}={math.ceil(shape.memory_bytes / max(parts, 1) / 2**20)}M")
    if limit_s := _time_limit_s(timeout_s, pool, partitions):
        own.append(f"--time={math.ceil(limit_s / 60)}")
    if is_alone and shape.workers > len(partitions.per_node):
        raise Refused(
            f"The job can never fit: it needs {shape.workers} nodes, and a job in partition "
            f"{','.join(partitions.names)} can have {len(partitions.per_node)}."
        )
    return [*own, *theirs]


def asked_time_s(pool: SlurmPool) -> float | None:
    return next(map(seconds, reversed(_values(pool.options, "--time", "-t"))), None)


def _asked_cpus(pool: SlurmPool) -> int:
    return int(next(filter(str.isdecimal, reversed(_values(pool.options, "--cpus-per-task", "-c"))), 0))


def _time_limit_s(timeout_s: float, pool: SlurmPool, partitions: Partitions) -> float | None:
    """None leaves it to the pool's `options` or to Slurm, which then takes the most that all its limits allow."""
    most_s = partitions.max_time_s
    if _values(pool.options, "--time", "-t"):
        if most_s and (asked_s := asked_time_s(pool) or math.inf) > most_s and not pool.qos:  # a QOS may lift it
            asked = wording.duration(asked_s) if asked_s < math.inf else "unlimited time"
            raise Refused(
                f"The job can never start: the pool's `options` ask for {asked}, and partition "
                f"{','.join(partitions.names)} allows {wording.duration(most_s)}.",
                next_step="Ask for less. A run goes on from its checkpoints when its job reaches the limit.",
            )
        return None
    if timeout_s and timeout_s + SPARE_S < (most_s or math.inf):
        return timeout_s + SPARE_S
    return most_s if partitions.default_time_s else None


def _name(option: str) -> str:
    return option.partition("=")[0] if option.startswith("--") else option[:2]


def _values(options: Sequence[str], *names: str) -> list[str]:
    return [option[len(_name(option)) :].removeprefix("=") for option in options if _name(option) in names]
