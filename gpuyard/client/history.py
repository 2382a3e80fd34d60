"""The ids of the runs on a share, newest first. Only as much is listed as the caller goes on to use."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from gpuyard.share import layout
from gpuyard.share.layout import submission_of
from gpuyard.share.parallel import in_parallel
from gpuyard.share.protocol import Share

T = TypeVar("T")


def growing_batches(items: Iterable[T], first: int, most: int) -> Iterator[list[T]]:
    """Small at first, for a search that ends soon. Then large, for one that does not."""
    rest, size = iter(items), min(first, most)
    while batch := list(itertools.islice(rest, size)):
        yield batch
        size = min(size * 4, most)


def submitted_ids(share: Share) -> Iterator[str]:
    pages = [f"{layout.HISTORY}/{page}" for page in sorted(share.names(layout.HISTORY), reverse=True)]
    for batch in growing_batches(pages, 1, 16):
        for names in in_parallel(share.names, batch):
            yield from (ticket.run for ticket in reversed(layout.tickets(names)))


def active_ids(share: Share, own_pools: Iterable[str]) -> list[str]:
    """The runs in the queues, of other stacks' pools too. All that have not ended are among them."""
    others = layout.pool_names(share.names(layout.POOLS))
    queues = in_parallel(lambda pool: share.names(layout.PoolPaths(pool).active), {*own_pools, *others})
    return [
        ticket.run for ticket in sorted((one for names in queues for one in layout.queued_tickets(names)), reverse=True)
    ]


def one_of_each_submission() -> Callable[[str], bool]:
    """A filter for ids that passes only the first run that it sees of each sweep."""
    first: dict[str, str] = {}
    return lambda run: first.setdefault(submission_of(run), run) == run
