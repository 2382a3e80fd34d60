"""A pool's nodes and limits, from one answer of `sinfo`."""

import re

from gpuyard.agent.slurm.commands import seconds
from gpuyard.errors import Refused
from gpuyard.frozen import frozen
from gpuyard.plan.placement import Resources
from gpuyard.pools.heartbeats import Gpu, Hardware
from gpuyard.providers.base import Machine
from gpuyard.spec.problems import suggest
from gpuyard.spec.slurm import SlurmPool

FIELDS = ["NodeList", "Partition", "StateLong", "CPUs", "Memory", "Gres", "GresUsed", "Time", "DefaultTime", "Size"]
FIELDS += ["Threads", "Reason"]

_GRES = re.compile(r"\bgpu(?::(?!\d+(?:[(,]|$))([^:,]+))?(?::no_consume)?:(\d+)(?:\(IDX:([\d,-]+)\))?")
_MARKS = {"*": "not responding", "~": "powered down", "#": "powering up", "%": "powering down"}
_IN_SERVICE = {"idle": "idle", "planned": "idle", "allocated": "busy", "mixed": "busy", "completing": "busy"}


@frozen
class Partitions:
    """Those of one pool, taken together. A limit is the most that any of them allows, and None if one has none."""

    names: list[str]
    machines: list[Machine]
    max_nodes: int | None = None
    max_time_s: float | None = None
    default_time_s: float | None = None
    threads: int = 1  # of a core

    @property
    def per_node(self) -> list[Resources]:
        """The most that one job can have. Nodes that are down count, since Slurm lets a job wait for them."""
        found = [machine.hardware.resources(machine.name, usable_only=False) for machine in self.machines]
        found = [Resources(one.node, one.gpus, one.cpus, one.memory_bytes, int(one.cpus)) for one in found]
        return sorted(found, key=lambda one: (-one.gpus, -one.cpus))[: self.max_nodes]


def read_partitions(text: str, pool: SlurmPool, preferred: str) -> Partitions:
    """`preferred` is the user's own default. Where there is none at all, the site's rules choose among them."""
    cells = (line.split("|") for line in text.splitlines())
    rows = [dict(zip(FIELDS, map(str.strip, row), strict=False)) for row in cells if len(row) > len(FIELDS)]
    known = list(dict.fromkeys(row["Partition"].rstrip("*") for row in rows))
    default = [row["Partition"][:-1] for row in rows if row["Partition"].endswith("*")][:1]
    names = (pool.partition or preferred).split(",") if pool.partition or preferred else default or known
    for name in names:
        if name not in known:
            raise Refused(f"The cluster has no partition `{name}`.", next_step=suggest(name, known))
    rows = [row for row in rows if row["Partition"].rstrip("*") in names]
    types = sorted({kind for row in rows for kind, _, _ in _GRES.findall(row["Gres"]) if kind})
    if pool.gpu_type and pool.gpu_type not in types:
        step = suggest(pool.gpu_type, types) if types else "Its GPUs have no types. Leave `gpu_type` out."
        raise Refused(f"The partition {','.join(names)} has no GPU of type `{pool.gpu_type}`.", next_step=step)

    def most(limits: list[float | None]) -> float | None:
        return None if None in limits else max(filter(None, limits), default=None)

    sizes = [row["Size"].rpartition("-")[2] for row in rows]
    return Partitions(
        names,
        [_machine(row, pool.gpu_type) for row in {row["NodeList"]: row for row in rows}.values()],
        max(map(int, sizes)) if sizes and all(size.isdecimal() for size in sizes) else None,
        most([seconds(row["Time"]) for row in rows]),
        most([seconds(row["DefaultTime"]) for row in rows]),
        max((int(row["Threads"].rstrip("+")) for row in rows), default=1),
    )


def _machine(row: dict[str, str], gpu_type: str | None) -> Machine:
    kinds = [kind for kind, count, _ in _GRES.findall(row["Gres"]) for _ in range(int(count))]
    taken: set[int] = set()
    for _, count, indexes in _GRES.findall(row["GresUsed"]):
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", indexes) if indexes else [("0", str(int(count) - 1))]:
            taken.update(range(int(first), int(last or first) + 1))
    gpus = [
        Gpu(index, kind or "GPU", condition="in_use" if index in taken else "")
        for index, kind in enumerate(kinds)
        if gpu_type in (None, kind)
    ]
    cpus, memory_mib = (int(row[name].rstrip("+")) for name in ("CPUs", "Memory"))
    word = re.sub(r"[^a-z_].*", "", row["StateLong"])
    marks = [meaning for mark, meaning in _MARKS.items() if mark in row["StateLong"]]
    state = _IN_SERVICE.get(word, word)
    reason = "" if row["Reason"].lower() in ("none", "(null)") else row["Reason"]
    hardware = Hardware(gpus, cpus, memory_mib << 20)
    return Machine(row["NodeList"], hardware, marks[0] if marks and state == "idle" else state, reason)
