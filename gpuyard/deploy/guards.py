"""What stops an `up` or a `destroy`: data that was not named for deletion, a move, and runs that are active."""

from collections.abc import Callable, Collection, Mapping, Sequence

from gpuyard.deploy.changes import Change
from gpuyard.errors import GpuyardError, Refused

_PART_OF_AN_ACCOUNT = ("storage account", "share soft delete", "blob soft delete")


def _word_for(change: Change) -> str | None:
    """What the user calls it in `up --delete`."""
    return {"share": change.name, "container": change.name, "registry": "registry", "vault": "vault"}.get(change.kind)


def lost_data(changes: Sequence[Change]) -> list[Change]:
    return [change for change in changes if change.protected and change.removes]


def require_data_kept(changes: Sequence[Change], named: Collection[str]) -> None:
    lost = lost_data(changes)
    if unmatched := set(named) - {_word_for(change) for change in lost}:
        raise Refused(
            f"`--delete {min(unmatched)}` names nothing that this update would delete.",
            next_step="Remove the share, container, registry or vault from the stack's file first.",
        )
    # An account goes with its last share, since any other share in it would be listed here too.
    emptied = {change.account for change in lost if _word_for(change) in named}
    unasked = [
        change
        for change in lost
        if _word_for(change) not in named and not (change.kind in _PART_OF_AN_ACCOUNT and change.account in emptied)
    ]
    if not unasked:
        return
    flags = " ".join(sorted({f"--delete {word}" for word in map(_word_for, lost) if word}))
    moves = any(_word_for(change) is None and change.kind not in _PART_OF_AN_ACCOUNT for change in unasked)
    other_way = (
        "To move a stack, copy its data out, and run `gpuyard destroy --delete-data` first."
        if moves or not flags
        else f"If that data is no longer needed, run `gpuyard up {flags}`."
    )
    raise Refused(
        "This update would delete data.",
        evidence=[f"{change.action} {change.kind} {change.name}" for change in unasked],
        next_step=f"Undo the edit to the stack's file. {other_way}",
    )


def require_same_group(changes: Sequence[Change]) -> None:
    """Pulumi would delete the parts of a network in an order that Azure refuses, and stop halfway."""
    if any(change.kind == "node group" and change.action == "replace" for change in changes):
        raise Refused(
            "An update cannot move the pools to another resource group.",
            next_step="Run `gpuyard destroy`, which keeps the data, and then `gpuyard up`.",
        )


def harm_to_all_pools(changes: Sequence[Change]) -> str | None:
    """What an update would do to the runs of the pools that stay."""
    if any(change.kind in ("share", "container", "vault") for change in lost_data(changes)):
        return "This would delete data that active runs may need."
    if any(change.kind == "vault" and change.action == "create" for change in changes):
        return "This would add a vault, and active runs would not find the secrets that wait on the share."
    fields = {field for change in changes if change.kind == "storage account" for field in change.fields}
    has_new_address = "publicNetworkAccess" in fields and any(change.kind == "private endpoint" for change in changes)
    if has_new_address or "enableHttpsTrafficOnly" in fields:
        return "This would cut active runs off from their shares."
    return None


def require_no_runs(
    pools: Sequence[str], active_runs: Callable[[Sequence[str]], Mapping[str, Sequence[str]]], harm: str | None = None
) -> None:
    """`harm` is what would happen to those runs, unless it is only that their pool is removed."""
    if not pools:
        return
    try:
        active = active_runs(pools)
    except GpuyardError as error:
        raise Refused(
            "Cannot tell whether runs are active.",
            evidence=[error.message, *error.evidence],
            next_step=f"{error.next_step} To go on without knowing, pass --force.".strip(),
        ) from error
    if busy := [f"pool {pool}: {', '.join(active[pool])}" for pool in pools if active.get(pool)]:
        forced = "goes on" if harm else "removes their nodes"
        raise Refused(
            harm or "This would remove a pool that has active runs.",
            evidence=busy,
            next_step=f"Wait for them, or end them with `gpuyard cancel RUN`. --force {forced} regardless.",
        )
