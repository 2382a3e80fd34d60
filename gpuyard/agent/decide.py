"""What an agent does next for its own node, as a pure function of what it knows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import field, replace

from gpuyard.frozen import frozen
from gpuyard.pools.heartbeats import Node
from gpuyard.runs.journal import Backtraces, Exit, Held, Ready, Step, StoredRun
from gpuyard.runs.transitions import Watched, next_step
from gpuyard.worker.folder import Orders, Status, WorkerKey
from gpuyard.worker.orders import orders_for


@frozen
class Worker:
    """A worker on this node."""

    held: Held
    status: Status
    orders: Orders = field(default_factory=Orders)
    supervised: bool = True


@frozen
class Facts:
    node: Node  # this one
    runs: Sequence[Watched]  # those that are placed here, or just were
    workers: Mapping[WorkerKey, Worker]
    unreadable: Collection[str] = ()  # runs that are known only from an earlier look, if at all
    settled: bool = True  # not just back from an outage, when the others may be giving its work away


@frozen
class Append:
    run: StoredRun
    step: Step


@frozen
class Hold:
    """Lease GPUs and start a supervisor."""

    run: StoredRun
    rank: int
    waited_s: float


@frozen
class Report:
    run: StoredRun
    rank: int
    record: Held | Ready | Backtraces | Exit


@frozen
class Order:
    key: WorkerKey
    orders: Orders


@frozen
class Reap:
    """End what is left of a worker whose supervisor is gone."""

    key: WorkerKey


@frozen
class Discard:
    key: WorkerKey


Action = Append | Hold | Report | Order | Reap | Discard


def decide(facts: Facts) -> list[Action]:
    runs = {watched.run.id: watched for watched in facts.runs}
    actions: list[Action] = []
    # In the order in which they ended, so that a failure is on record before the ones that it caused.
    for key, worker in sorted(facts.workers.items(), key=lambda item: item[1].status.ended):
        if key.run not in facts.unreadable:
            actions += _tend(facts, key, worker, runs.get(key.run))
    for watched in facts.runs:
        if watched.run.id in facts.unreadable or not watched.run.is_placed:
            continue
        # What takes the other nodes' heartbeats to see, such as their loss, is left to the scheduler.
        if step := next_step(watched, {facts.node.beat.node: facts.node}):
            actions.append(Append(watched.run, step))
        elif watched.run.plan.is_understood:
            actions += _take_up(facts, watched)
    return actions


def _tend(facts: Facts, key: WorkerKey, worker: Worker, watched: Watched | None) -> Iterator[Action]:
    status = worker.status
    if not worker.supervised and not status.exit:
        yield Reap(key)
    if not (watched and watched.run.is_placed and watched.run.step.placement == key.placement):
        # The run has gone on without this worker, which must not disturb the newer attempt.
        if status.exit:
            yield Discard(key)
        elif worker.orders.stop != "at_once":
            yield Order(key, replace(worker.orders, stop="at_once"))
        return

    run = watched.run
    records = (worker.held, status.ready, status.stacks, status.exit)
    on_share: list[Collection[int]] = [run.held, run.ready, run.backtraces, run.exits]
    for record, published in zip(records, on_share, strict=True):
        if record and key.rank not in published:
            yield Report(run, key.rank, record)
    if key.rank in run.exits and status.exit:
        yield Discard(key)
    elif not status.exit:
        orders = orders_for(watched, worker.orders, facts.node.is_evicted, may_start=facts.settled)
        if orders != worker.orders:
            yield Order(key, orders)


def _take_up(facts: Facts, watched: Watched) -> Iterator[Action]:
    """Answer for each rank that is placed here and has no worker."""
    run = watched.run
    for rank, node in run.unfinished.items():
        if node != facts.node.beat.node or WorkerKey(run.id, run.step.placement, rank) in facts.workers:
            continue
        if rank in run.held:
            yield Report(run, rank, Exit("node_lost", "was lost when its node restarted.", began=run.all_held))
        elif run.step.phase == "stopping" or not facts.node.is_offered:
            yield Report(run, rank, Exit("declined", "was not taken up."))
        elif facts.settled and run.claimed == run.step.number:
            yield Hold(run, rank, watched.step_age_s)
