"""What a pool can give a job, at its largest."""

from dataclasses import field

from gpuyard.frozen import frozen
from gpuyard.plan.placement import Resources


@frozen
class Offer:
    pool: str
    runtime: str
    per_node: list[Resources]
    faults: list[str] = field(default_factory=list)  # why some of its nodes are not in `per_node`
    shares: tuple[str, ...] = ("work",)
    simulated: bool = False
    simulated_gpus: bool = False
    allowed_gpus: list[str] | None = None  # the UUIDs of those in `per_node`, if the caller may not use all
    host_path: str = ""
    node_usd_per_hour: float = 0
    waits_are_long: bool = False  # as on a shared cluster, where a day in the queue is no sign of a fault

    @property
    def has_gpus(self) -> bool:
        return any(resources.gpus for resources in self.per_node)
