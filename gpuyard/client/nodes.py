"""A stack's nodes and queues."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace

from gpuyard.client.listener import Listener
from gpuyard.client.stack import Selection, StackClient
from gpuyard.errors import HostError
from gpuyard.frozen import frozen
from gpuyard.pools.active import ActiveRuns
from gpuyard.pools.heartbeats import Gpu, Node, NodeWatch
from gpuyard.providers.base import Growable, Machine, PoolClient
from gpuyard.runs.journal import StoredRun
from gpuyard.runs.state import RunState
from gpuyard.share import layout
from gpuyard.spec.project import Target


@frozen
class GpuState:
    index: int
    model: str
    memory_bytes: int
    used_bytes: int
    busy_percent: int
    run: str | None
    problem: str
    is_taken: bool = False  # by a run, or by a job that is not gpuyard's


@frozen
class NodeState:
    """The names of these fields are JSON that programs read."""

    name: str
    pool: str
    state: str  # idle, busy, unusable, leaving, or what the provider says
    detail: str
    simulated: bool
    cpus: float
    memory_bytes: int
    gpus: list[GpuState]
    runs: list[str]


def active_runs(target: Target) -> dict[str, list[str]]:
    with StackClient(target, Listener()) as client:
        return {name: [run.id for run in _active(pool)] for name, pool in client.pools.items()}


def node_states(client: StackClient) -> list[NodeState]:
    states = []
    for pool in client.pools.values():
        machines, runs, nodes = pool.machines(), list[StoredRun](), dict[str, Node]()
        if any(machine.state != "unreachable" for machine in machines) and pool.share.names(layout.AGENTS):
            watch = NodeWatch(pool.share, pool.name, time.monotonic)
            watch.look()
            runs, nodes = _active(pool), watch.nodes
        states += [_node_state(pool.name, machine, nodes.get(machine.name), runs) for machine in machines]
    return states


def with_shortage(selection: Selection, states: Sequence[RunState]) -> list[RunState]:
    """The same states, with a warning on each run that cannot go on until a client grows its pool."""

    def warned(state: RunState) -> RunState:
        shortage, nodes = shortages.get(state.pool, ("", set()))
        gone = sorted({one.node for one in state.workers if one.phase != "exited"} - nodes)
        if not shortage or not (gone or state.place_in_line):
            return state
        return replace(state, warnings=[*state.warnings, *(f"Node {node} is gone." for node in gone), shortage])

    shortages, in_use = {}, {state.pool for state in states if not state.has_ended}
    for pool in selection.pools:
        if isinstance(pool, Growable) and pool.name in in_use:
            with contextlib.suppress(HostError):  # a state needs only the share
                shortages[pool.name] = pool.shortage(selection.plans[0].on(pool.name).shape)
    return [state if state.has_ended else warned(state) for state in states]


def _active(pool: PoolClient) -> list[StoredRun]:
    active = ActiveRuns(pool.share, pool.name, time.monotonic)
    return [watched.run for watched in active.read_runs(also=set(active.list_runs())).runs if not watched.run.has_ended]


def _node_state(pool: str, machine: Machine, node: Node | None, runs: list[StoredRun]) -> NodeState:
    here = [(run, rank) for run in runs for rank, name in run.unfinished.items() if name == machine.name]
    holders = {gpu: run.id for run, rank in here if rank in run.held for gpu in run.held[rank].gpus}
    beat = node.beat if node and node.beat.state != "left" else None
    hardware = machine.hardware if machine.hardware.cpus or not beat else beat.hardware
    agents_word = {gpu.index: gpu.problem for gpu in beat.hardware.gpus} if beat else {}

    def gpu_state(gpu: Gpu) -> GpuState:
        problem = "" if gpu.index in holders else gpu.problem or agents_word.get(gpu.index, "")
        use = gpu.memory_bytes, gpu.used_bytes, gpu.busy_percent
        is_taken = gpu.index in holders or gpu.condition == "in_use"
        return GpuState(gpu.index, gpu.model, *use, holders.get(gpu.index), problem, is_taken)

    leaving = "leaving" if beat and beat.state in ("leaving", "evicted") else ""
    return NodeState(
        machine.name,
        pool,
        machine.state or leaving or ("unusable" if hardware.problem else "busy" if here else "idle"),
        machine.detail or hardware.problem,
        machine.simulated,
        hardware.cpus,
        hardware.memory_bytes,
        [gpu_state(gpu) for gpu in hardware.gpus],
        list(dict.fromkeys(run.id for run, _ in here)),
    )
