"""Put prepared runs on the share. They are queued last, so nothing starts before all that it needs is there."""

import functools
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from gpuyard.client.listener import Listener
from gpuyard.client.packs import await_removals
from gpuyard.client.stack import Selection, StackClient
from gpuyard.client.submit import keys
from gpuyard.client.submit.prepare import Prepared, read_secrets
from gpuyard.client.submit.queueing import Queueing
from gpuyard.client.submit.upgrade import await_upgrade
from gpuyard.errors import Refused
from gpuyard.plan import fit
from gpuyard.plan.value import Plan
from gpuyard.providers.base import Delegating, Growable, PoolClient
from gpuyard.share import layout
from gpuyard.share.protocol import CACHED_S, Share, Upload


def submit(client: StackClient, prepared: Prepared) -> tuple[Selection, bool]:
    """The runs, and whether they are new. A key that was used before gives that submission's runs."""
    selection, listener = prepared.selection, client.listener
    pool, plan = selection.pool, selection.plans[0]
    secrets = read_secrets(plan, client)
    if plan.key and (earlier := keys.submitted_with(client, pool, plan.key)):
        return earlier, False
    listener.phase("Deploying")
    for one in selection.pools:
        one.deploy()
        _check_fit(one, plan.on(one.name))
        _check_same_share(pool, one)
    _check_share_inputs(pool.share, plan)

    packs = list(map(layout.pack, prepared.packs))
    lacking = pool.share.missing([*packs, *(layout.PoolPaths(one.name).upgraded for one in selection.pools)])
    _upload(pool.share, prepared, lacking, listener)
    digests = {}
    for one in selection.pools:
        if isinstance(one, Delegating):
            digests[one.name] = one.prepare(plan.on(one.name), secrets, listener.phase)
        elif layout.PoolPaths(one.name).upgraded in lacking:
            await_upgrade(one, listener)
    if digests:
        selection = replace(selection, plans=[_with_digests(one, digests) for one in selection.plans])

    stored: set[str] = set()
    if plan.key and not pool.share.claim(layout.key_claim(plan.key)):
        if earlier := keys.await_other(client, selection, plan.key):
            return earlier, False
        # The ids come from the key, so going on completes the other client's runs and doubles none.
        stored = keys.queued_before(selection)

    def secure_packs(while_waiting: Callable[[], None]) -> None:
        """`rm` or a node may have cleared one that was there at the first look."""
        await_removals(pool.share, prepared.packs, listener, while_waiting)
        _upload(pool.share, prepared, pool.share.missing(packs), listener)

    listener.phase("Queueing")
    Queueing(selection, secrets, stored, prepared.sweep).run(secure_packs, listener)
    return selection, True


def _check_fit(pool: PoolClient, plan: Plan) -> None:
    """A pool that grows was planned for as the stack file has it, and has only now learnt what is deployed."""
    if isinstance(pool, Growable) and fit.capacity(plan.shape, per_node := pool.offer().per_node) < plan.shape.workers:
        raise Refused(
            f"The job does not fit the pool {pool.name} as it is deployed: {fit.arithmetic(plan.shape, per_node)}.",
            next_step="Ask for less, or deploy the larger pool with `gpuyard up`.",
        )


def _check_same_share(first: PoolClient, other: PoolClient) -> None:
    """A run that moves keeps its records and checkpoints where they are. Different hosts may well mount one share."""
    if other.share_id == first.share_id:
        return
    probe, deadline = layout.probe(os.urandom(4).hex()), time.monotonic() + CACHED_S
    first.share.write({probe: b""})
    try:
        while other.share.missing([probe]):
            if time.monotonic() > deadline:
                raise Refused(
                    f"A run cannot move from pool {first.name} to {other.name}, since they have different shares.",
                    next_step="Give both pools one share, or name only one of them in `pool`.",
                )
            time.sleep(0.25)
    finally:
        first.share.remove([probe])


def _with_digests(plan: Plan, digests: dict[str, str]) -> Plan:
    fallbacks = [replace(one, image_digest=digests[one.pool]) for one in plan.fallbacks]
    return replace(plan, image_digest=digests[plan.pool], fallbacks=fallbacks)


def _check_share_inputs(share: Share, plan: Plan) -> None:
    shared = {item.path: name for name, item in plan.inputs.items() if item.kind == "share"}
    on_work = {path.removeprefix("work/"): name for path, name in shared.items() if path.startswith("work/")}
    for path in share.missing(list(on_work)) if on_work else ():
        raise Refused(f"Input {on_work[path]} is share:work/{path}, which does not exist.")


def _upload(share: Share, prepared: Prepared, lacking: list[str], listener: Listener) -> None:
    packs = {path: pack for digest, pack in prepared.packs.items() if (path := layout.pack(digest)) in lacking}
    total = sum(pack.size for pack in packs.values())
    sent: dict[str, int] = {}

    def chunks(path: str) -> Iterator[bytes]:
        done = sum(sent.values()) - sent.get(path, 0)
        sent[path] = 0
        for chunk in packs[path].chunks():
            yield chunk
            sent[path] += len(chunk)
            listener.transfer("Uploading", done + sent[path], total)

    if packs:
        share.upload([Upload(path, pack.size, functools.partial(chunks, path)) for path, pack in packs.items()])
