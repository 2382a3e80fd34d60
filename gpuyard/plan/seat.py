"""A worker's place in its run, and where the others can be reached."""

from dataclasses import field

from gpuyard.frozen import frozen

PORTS_PER_WORKER = 4  # the first checks reach; the others are the engine's


@frozen
class Peer:
    """Where one worker of a run can be reached."""

    node: str
    address: str
    ports: list[int]

    @property
    def host(self) -> str:
        """Its address as a URL has it."""
        return f"[{self.address}]" if ":" in self.address else self.address

    def endpoint(self, port: int) -> str:
        return f"{self.host}:{self.ports[port]}"


@frozen
class Seat:
    """A worker's place in its run."""

    attempt: int
    rank: int
    peers: list[Peer]
    gpus: list[int]
    interface: str = ""
    fabric: dict[str, str] = field(default_factory=dict)  # NCCL's settings for the node's adapters
    node_cpus: float = 0
    node_gpus: int = 0  # real ones
    cuda_devices: list[str] = field(default_factory=list)  # its GPUs' UUIDs, where CUDA has to be told by those

    @property
    def processes(self) -> int:
        """For an engine that starts one for each GPU."""
        return max(1, len(self.gpus))
