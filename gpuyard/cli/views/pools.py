"""What `scale` and `reconcile` have done to a pool."""

from gpuyard import wording
from gpuyard.cli.output import Output
from gpuyard.providers.status import PoolStatus


def show_pool(output: Output, status: PoolStatus) -> None:
    output.line(status.summary, "bold")
    if status.added:
        output.line(f"  Asked Azure for {wording.count(status.added, 'node')}.")
    if status.removed:
        output.line(f"  Removing {', '.join(status.removed)}.")
    if status.ended:
        output.line(f"  Ended, since they cannot start: {wording.some(status.ended, 20)}.", "red")
    if status.moved:
        output.line(f"  Moved to their next pool: {wording.some(status.moved, 20)}.", "yellow")
    if status.problem:
        output.line(f"  {status.problem}\n  {status.next_step}", "red")
