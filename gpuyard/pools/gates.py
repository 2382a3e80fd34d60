"""A sweep is queued whole or not at all.

Its client writes a gate into the queue first, and removes it last. While the gate stands, nobody reads the runs behind
it. If it stands for too long, anyone may clear those runs. The client may only be slow, so a claim decides between the
two.
"""

from collections.abc import Callable, Sequence

from gpuyard.share import layout
from gpuyard.share.layout import Gate, Ticket
from gpuyard.share.parallel import in_parallel
from gpuyard.share.protocol import Share
from gpuyard.share.secrets import SecretStore

ABANDONED_S = 600.0  # a submission that has stood half made for this long was left by a client that died
_RUNS_A_CALL = 32  # that a node clears at one time, so that its other work goes on


def older_by_s(share: Share, path: str, later_path: str) -> float:
    """By the share's clock. An agent may not live long enough to time a half-made submission on its own."""
    files = [*share.walk(path), *share.walk(later_path)]
    return (files[1].modified_ns - files[0].modified_ns) / 1e9 if len(files) == 2 else 0


def erase(share: Share, pool: str, ticket: Ticket, secrets: SecretStore | None) -> None:
    """Remove a run that was never queued. Its marker goes last, since the rest is found by that."""
    run = layout.RunPaths(ticket.run)
    if secrets:
        secrets.remove(ticket.run)
    share.remove([run.plan, run.folder, layout.history_entry(ticket), layout.PoolPaths(pool).marker(ticket)])


def remove_gate(share: Share, pool: str, gate: Gate) -> None:
    """The claim goes last: whoever wins it afterwards finds no gate, and so knows that it has come too late."""
    paths = layout.PoolPaths(pool)
    share.remove([paths.gate(gate), paths.gate_claim(gate)])


def clear_gate(share: Share, pool: str, gate: Gate, secrets: SecretStore | None, at_most: int | None = None) -> None:
    """Erase runs behind a gate, and after the last one the gate. For whoever has its claim."""
    names = share.names(layout.PoolPaths(pool).active)
    stands = gate in layout.gates(names)
    behind = [ticket for ticket in layout.tickets(names) if stands and layout.sweep_of(ticket.run) == gate.sweep]
    in_parallel(lambda ticket: erase(share, pool, ticket, secrets), behind[:at_most])
    if at_most is None or len(behind) <= at_most:
        if stands:
            share.remove([layout.SweepPaths(gate.sweep).folder])
        remove_gate(share, pool, gate)


class GateWatch:
    """Finds the gates whose client has died, and clears them."""

    def __init__(self, share: Share, pool: str, clock: Callable[[], float]) -> None:
        self._share = share
        self._paths = layout.PoolPaths(pool)
        self._clock = clock
        self._since: dict[Gate, float] = {}
        self._compared: dict[Gate, Ticket] = {}
        self._claimed: set[Gate] = set()  # won or lost

    def look(self, names: list[str]) -> list[str]:
        """The sweeps that are abandoned, given the names in the queue."""
        now = self._clock()
        self._since = {gate: self._since.get(gate, now) for gate in layout.gates(names)}
        self._compared = {gate: ticket for gate, ticket in self._compared.items() if gate in self._since}
        self._claimed &= self._since.keys()
        for gate in self._since.keys() - self._claimed:
            self._since[gate] = min(self._since[gate], now - self._age_s(gate, layout.queued_tickets(names)))
        return [gate.sweep for gate, since in self._since.items() if now - since > ABANDONED_S]

    def clear(self, sweep: str, secrets: SecretStore) -> None:
        """Clear a part of an abandoned sweep, and after the last part its gate."""
        gate = min((gate for gate in self._since if gate.sweep == sweep), key=self._since.__getitem__)
        if gate not in self._claimed:
            won = self._share.claim(self._paths.gate_claim(gate))
            self._claimed.add(gate)
            if not won:  # a sign of life, from its client or from another who clears it
                self._since[gate] = self._clock()
                return
        clear_gate(self._share, self._paths.pool, gate, secrets, _RUNS_A_CALL)

    def _age_s(self, gate: Gate, queued: Sequence[Ticket]) -> float:
        if not queued or self._compared.get(gate) == queued[-1]:
            return 0
        self._compared[gate] = queued[-1]
        return older_by_s(self._share, self._paths.gate(gate), self._paths.marker(queued[-1]))
