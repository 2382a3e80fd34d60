"""What a stack costs, as lines of a bill. These are estimates, in USD."""

from gpuyard.frozen import frozen

HOURS_A_MONTH = 730


@frozen
class Charge:
    """One line of the bill, an hour: with every pool at `min` and empty shares, and with everything at its limit."""

    item: str
    idle: float | None  # None where the price is unknown
    full: float | None
    note: str = ""
    outlives_destroy: bool = False


@frozen
class StackCost:
    charges: tuple[Charge, ...]

    @property
    def idle(self) -> float:
        return sum(charge.idle or 0 for charge in self.charges)

    @property
    def full(self) -> float:
        return sum(charge.full or 0 for charge in self.charges)

    @property
    def unpriced(self) -> list[str]:
        """What the totals leave out."""
        return [charge.item for charge in self.charges if charge.full is None]

    def after_destroy(self) -> "StackCost":
        return StackCost(tuple(charge for charge in self.charges if charge.outlives_destroy))
