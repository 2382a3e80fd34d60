"""Write runs into a pool's queue: all of them or none, however the client ends.

One call decides. For a single run it writes the plan, and for a sweep it removes the gate.
"""

import contextlib
import os
from collections.abc import Callable, Collection, Sequence

from gpuyard.client.batches import batches
from gpuyard.client.listener import Listener
from gpuyard.client.packs import pack_list
from gpuyard.client.stack import Selection, read_plans
from gpuyard.client.submit.interrupts import InterruptedLate, held_interrupt
from gpuyard.client.submit.keys import record_key
from gpuyard.errors import GpuyardError, HostError, Refused, Unreachable
from gpuyard.pools import gates
from gpuyard.providers.base import Delegating
from gpuyard.runs.sweeps import Sweep
from gpuyard.share import layout
from gpuyard.share.layout import Ticket
from gpuyard.share.parallel import in_parallel
from gpuyard.share.protocol import Share
from gpuyard.share.records import seal

_SecurePacks = Callable[[Callable[[], None]], None]  # it calls its argument again and again while it waits

_RUNS_A_CALL = 64  # Ctrl-C takes effect between two calls


class Queueing:
    def __init__(
        self, selection: Selection, secrets: dict[str, str], stored: Collection[str] = (), sweep: Sweep | None = None
    ) -> None:
        """`stored` are runs that a client with the same key queued before it died. They may have begun."""
        self._selection = selection
        self._pool, self._share = selection.pool, selection.pool.share
        self._paths = layout.PoolPaths(selection.pool.name)
        self._plans = {plan.id: plan for plan in selection.plans if plan.id not in stored}
        self._key = selection.plans[0].key
        self._secrets = secrets
        self._stored = stored
        self._sweep = sweep
        self._gate = layout.Gate(os.urandom(4).hex(), selection.sweep) if selection.sweep and not stored else None
        self._begun: list[Ticket] = []
        self._is_deciding = bool(stored)

    def run(self, secure_packs: _SecurePacks, listener: Listener) -> None:
        """`secure_packs` is called once a marker lists the packs, and must see that they are all on the share."""
        with held_interrupt() as pressed:

            def stop_if_pressed() -> None:
                if pressed.is_set() and not self._stored:
                    listener.phase("Withdrawing the submission")
                    self._withdraw()
                    raise KeyboardInterrupt

            try:
                self._write(secure_packs, stop_if_pressed)
            except KeyboardInterrupt:
                if self._is_deciding:
                    raise InterruptedLate(self._selection, is_certain=False) from None
                raise
            except (GpuyardError, OSError) as error:
                is_reachable = not isinstance(error, Unreachable)
                if self._is_deciding and not (is_reachable and self._lacks_plans()):
                    raise self._undecided(error) from error
                if is_reachable:  # else the agents clear what is left
                    with contextlib.suppress(GpuyardError, OSError):
                        self._withdraw()
                raise
            self._hand_over()
        if pressed.is_set():
            raise InterruptedLate(self._selection, is_certain=True)

    def _write(self, secure_packs: _SecurePacks, stop_if_pressed: Callable[[], None]) -> None:
        tickets = [Ticket(number, run) for number, run in enumerate(self._plans, _last_ticket(self._share) + 1)]
        packs = self._selection.plans[0].packs
        if self._gate:
            self._share.write({self._paths.gate(self._gate): b""})
        # The markers first: if this client dies, they are how the rest is found and removed.
        for batch in batches(tickets, _RUNS_A_CALL):
            stop_if_pressed()
            self._begun += batch
            self._share.write(
                {self._paths.marker(one): pack_list(packs) if one == tickets[0] else b"" for one in batch}
            )
        secure_packs(stop_if_pressed)
        if self._gate and not self._holds_gate():
            raise self._given_up()
        if self._sweep:
            self._write_sweep(self._sweep)
        for batch in batches(tickets, _RUNS_A_CALL):
            stop_if_pressed()
            self._write_runs(batch)
        if self._gate:
            stop_if_pressed()
            self._open_gate(self._gate)
        if self._key:
            record_key(self._selection, self._key)

    def _hand_over(self) -> None:
        """Runs that are queued and not handed over are submitted by the next client that looks at the pool."""
        if not isinstance(self._pool, Delegating) or not self._plans:
            return
        try:
            self._pool.hand_over(list(self._plans.values()))
        except KeyboardInterrupt:
            raise InterruptedLate(self._selection, is_certain=False) from None
        except Refused:
            self._gate = None  # it has been removed already
            self._withdraw()
            raise
        except HostError as error:
            raise HostError(
                f"{self._selection.id} is queued, but the cluster may not have it yet. {error.message}",
                evidence=error.evidence,
                next_step=f"Do not submit it again: `gpuyard wait {self._selection.id}` sees that it runs once.",
            ) from error

    def _write_sweep(self, sweep: Sweep) -> None:
        paths = layout.SweepPaths(sweep.id)
        if self._key and not self._stored:  # an earlier release's `rm` frees the key, and leaves the scores
            self._share.remove([paths.folder])
        self._share.write({paths.record: seal(sweep)})

    def _write_runs(self, tickets: Sequence[Ticket]) -> None:
        if self._secrets:
            self._pool.secrets.put([ticket.run for ticket in tickets], self._secrets)
        files = {layout.history_entry(ticket): b"" for ticket in tickets}
        files |= {layout.RunPaths(ticket.run).plan: seal(self._plans[ticket.run]) for ticket in tickets}
        if not self._gate:  # again, since an agent takes a marker away that has stood long without its plan
            files |= {self._paths.marker(ticket): b"" for ticket in tickets}
            self._is_deciding = True
        self._share.write(files)

    def _holds_gate(self) -> bool:
        """Nobody has begun to clear it."""
        assert self._gate
        claim = self._paths.gate_claim(self._gate)
        return self._share.missing([claim, self._paths.gate(self._gate)]) == [claim]

    def _open_gate(self, gate: layout.Gate) -> None:
        if not self._share.claim(self._paths.gate_claim(gate)) or self._share.missing([self._paths.gate(gate)]):
            raise self._given_up()
        self._is_deciding = True
        gates.remove_gate(self._share, self._pool.name, gate)

    def _lacks_plans(self) -> bool:
        """As when the share is full."""
        try:
            return not read_plans(self._pool, [self._selection.plans[0].id])
        except (GpuyardError, OSError):
            return False

    def _withdraw(self) -> None:
        if self._stored or (self._key and self._gate and not self._holds_gate()):
            return  # runs of these ids may be another client's
        secrets = self._pool.secrets if self._secrets else None
        in_parallel(lambda ticket: gates.erase(self._share, self._pool.name, ticket, secrets), self._begun)
        if self._sweep:
            self._share.remove([layout.SweepPaths(self._sweep.id).folder])
        if self._gate:
            gates.remove_gate(self._share, self._pool.name, self._gate)
        if self._key:
            self._share.remove([layout.key_claim(self._key)])

    def _given_up(self) -> HostError:
        return HostError(
            f"The submission of {self._selection.id} stood still for so long that it was given up.",
            next_step="This command has queued none of its runs. Run it again.",
        )

    def _undecided(self, error: Exception) -> HostError:
        return HostError(
            f"{self._selection.id} may have been submitted, but the share failed at the last step.",
            evidence=str(error).splitlines(),
            next_step="See `gpuyard runs` before you submit it again.",
        )


def _last_ticket(share: Share) -> int:
    for page in sorted(share.names(layout.HISTORY), reverse=True):
        if tickets := layout.tickets(share.names(f"{layout.HISTORY}/{page}")):
            return tickets[-1].number
    return 0
