"""`--key`: of all submissions with one key, the first makes the runs and the others attach to them."""

import time
from typing import NamedTuple

from gpuyard.client.stack import Selection, StackClient, read_plans
from gpuyard.frozen import frozen
from gpuyard.pools.gates import clear_gate
from gpuyard.providers.base import PoolClient
from gpuyard.share import layout
from gpuyard.share.protocol import read_one
from gpuyard.share.records import seal, unseal

KEY_PATIENCE_S = 20.0  # for the client that has claimed a key to get any further
_LOOK_S = 0.2


@frozen
class KeyRecord:
    runs: list[str]


class _Progress(NamedTuple):
    gates: list[layout.Gate]
    claims: set[str]
    pieces: int  # markers and folders of runs


def submitted_with(client: StackClient, pool: PoolClient, key: str) -> Selection | None:
    record = unseal(KeyRecord, read_one(pool.share, layout.key_record(key)))
    plans = read_plans(pool, record.runs) if record else []
    return client.select(pool, plans, plans[0].sweep) if plans else None


def record_key(selection: Selection, key: str) -> None:
    selection.pool.share.write({layout.key_record(key): seal(KeyRecord([plan.id for plan in selection.plans]))})


def await_other(client: StackClient, selection: Selection, key: str) -> Selection | None:
    """The runs of the client that has claimed the key. None if it has withdrawn or died, and the key is now ours."""
    pool, paths = selection.pool, layout.PoolPaths(selection.pool.name)
    client.listener.phase("Waiting for another submission with this key")
    seen, deadline = None, 0.0
    while not (earlier := submitted_with(client, pool, key)) and not pool.share.claim(layout.key_claim(key)):
        if (progress := _progress(selection)) != seen:
            seen, deadline = progress, time.monotonic() + KEY_PATIENCE_S
        elif time.monotonic() >= deadline and all(
            gate.token in progress.claims or pool.share.claim(paths.gate_claim(gate)) for gate in progress.gates
        ):
            for gate in progress.gates:
                clear_gate(pool.share, pool.name, gate, pool.secrets)
            break
        time.sleep(_LOOK_S)
    return earlier


def queued_before(selection: Selection) -> set[str]:
    """Those of the runs that are in the queue or have been. A client that was given up may have left a bare plan."""
    share = selection.pool.share
    listed = {ticket.run for ticket in layout.tickets(share.names(layout.PoolPaths(selection.pool.name).active))}
    planned = {plan.id for plan in read_plans(selection.pool, [plan.id for plan in selection.plans])}
    records = {layout.RunPaths(run).records: run for run in planned - listed}
    return planned - {records[path] for path in share.missing(list(records))}


def _progress(selection: Selection) -> _Progress:
    """The ids come from the key, so the other client's are the same as ours."""
    if not selection.sweep:
        return _Progress([], set(), 0)
    share, paths = selection.pool.share, layout.PoolPaths(selection.pool.name)
    queue = share.names(paths.active)
    gates = [gate for gate in layout.gates(queue) if gate.sweep == selection.sweep]
    runs = [*(ticket.run for ticket in layout.tickets(queue)), *share.names(layout.RUNS)]
    claims = {gate.token for gate in gates}.intersection(share.names(paths.gate_claims))
    return _Progress(gates, claims, sum(layout.sweep_of(run) == selection.sweep for run in runs))
