"""A stack's nodes."""

from collections import Counter
from collections.abc import Sequence

from gpuyard import wording
from gpuyard.cli.output import Output
from gpuyard.client.nodes import NodeState


def show_nodes(output: Output, nodes: Sequence[NodeState]) -> None:
    if not nodes:
        output.line("No nodes are up.")
        return
    output.table(["node", "pool", "state", "GPUs", "free", "CPUs", "memory", "runs"], map(_row, nodes))
    for node in nodes:
        if node.detail:
            output.line(f"{node.name}: {node.detail}", "yellow")
        for gpu in node.gpus:
            if gpu.problem:
                output.line(f"{node.name}: GPU {gpu.index} is left out: {gpu.problem}.", "yellow")


def _row(node: NodeState) -> list[str]:
    models = ", ".join(f"{number} {model}" for model, number in Counter(gpu.model for gpu in node.gpus).items())
    free = sum(not gpu.is_taken and not gpu.problem for gpu in node.gpus)
    pool = f"{node.pool} (simulated)" if node.simulated and "simulated" not in models else node.pool
    facts = [models or "none", str(free), f"{node.cpus:g}", wording.size(node.memory_bytes)] if node.cpus else [""] * 4
    return [node.name, pool, node.state, *facts, " ".join(node.runs)]
