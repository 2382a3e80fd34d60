"""What a fetch brings into `workdir/` and `workdir-N/`: the files that workers kept, and the checkpoint folders."""

import os
import re
from dataclasses import field, replace

from gpuyard import wording
from gpuyard.client.transfer.download import Item, items_below
from gpuyard.frozen import frozen
from gpuyard.plan.value import Plan
from gpuyard.runs import kept
from gpuyard.share import layout
from gpuyard.share.chunks import read_chunks
from gpuyard.share.protocol import Share
from gpuyard.share.records import unseal

WORKDIR = re.compile(r"workdir(-\d+)?")


@frozen
class Workdirs:
    items: list[Item] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def workdirs_of(share: Share, plan: Plan, attempt: int, or_earlier: bool) -> Workdirs:
    """With `or_earlier`, an attempt that kept nothing gives way to the last one that did."""
    if not plan.keep.enabled:
        return Workdirs()
    found = _kept(share, plan, attempt)
    for number in range(attempt - 1, 0, -1) if or_earlier else ():
        earlier, names = _kept(share, plan, number), {item.name for item in found.items}
        if earlier.items and not found.items:
            note = f"Attempt {attempt} kept no files, so workdir/ has those of attempt {number}."
            found = Workdirs(earlier.items, [*found.warnings, *earlier.warnings, note])
        elif lacking := [item.entry for item in earlier.items if item.name not in names]:
            found.warnings.append(
                f"Attempt {number} kept what workdir/ lacks: {kept.describe(lacking)}. "
                f"`gpuyard fetch {plan.id} --attempt {number}` gets that."
            )
    checkpoints = _checkpoints(share, plan)
    # What the command put in the place of a checkpoint folder is newer than what that holds.
    taken = {item.name for item in found.items}
    others = [item for item in checkpoints.items if taken.isdisjoint(_with_parents(item.name))]
    return Workdirs([*found.items, *others], [*found.warnings, *checkpoints.warnings])


def _kept(share: Share, plan: Plan, attempt: int) -> Workdirs:
    paths, found = layout.RunPaths(plan.id), Workdirs()
    ranks = [rank for name in share.names(paths.all_kept(attempt)) if (rank := layout.kept_rank(name)) is not None]
    for rank in sorted(ranks):
        index = unseal(kept.KeptIndex, b"".join(read_chunks(share, paths.kept_index(attempt, rank))))
        if index is None:
            found.warnings.append(f"Rank {rank} has not saved the list of its files, so none of them is fetched.")
            continue
        folder, stored = f"workdir-{rank}" if rank else "workdir", set(share.names(paths.kept(attempt, rank)))
        items = [Item(paths.kept_file(attempt, rank, one.path), f"{folder}/{one.path}", one) for one in index.entries]
        absent = []
        for item in items:
            if item.entry.kind == "link" or os.path.basename(item.source) in stored:
                found.items.append(item)
            else:
                absent.append(item.entry)
        if absent:
            found.warnings.append(f"Rank {rank} has not saved all its files. {folder}/ lacks {kept.describe(absent)}.")
    return found


def _checkpoints(share: Share, plan: Plan) -> Workdirs:
    """A script often leaves its model beside its checkpoints, so these are chosen like the rest of its folder."""
    top, items = layout.RunPaths(plan.id).checkpoints, {}
    for folder, place in plan.checkpoint_places.items():
        for item in results_below(share, f"{top}/{place}".rstrip("/"), folder, f"checkpoints/{place}".rstrip("/")):
            if item.entry.kind != "folder":
                items[item.name] = replace(item, name=f"workdir/{item.name}", entry=replace(item.entry, path=item.name))
    entries = [item.entry for item in items.values()]
    chosen, others = (kept.matching(plan.keep, entries), []) if plan.keep.rules else kept.within_limit(entries)
    warning = (
        f"workdir/ has the newest {wording.size(kept.LIMIT_BYTES)} of the checkpoints, and lacks "
        f"{kept.describe(others)}. `gpuyard fetch {plan.id} --checkpoints` gets them all."
    )
    return Workdirs([items[entry.path] for entry in chosen], [warning] if others else [])


def results_below(share: Share, source: str, name: str, in_container: str) -> list[Item]:
    """A link like `$GPUYARD_OUTPUT/epoch9` is absolute on the node, and must become relative here."""
    in_code = rf"/gpuyard/code/{re.escape(name)}|/.*/workers/[^/]+/code/{re.escape(name)}"
    inside = re.compile(rf"(?:/gpuyard/{re.escape(in_container)}|/.*/{re.escape(source)}|{in_code})/(.+)")

    def moved(item: Item) -> Item:
        if not (target := inside.fullmatch(item.entry.target)):
            return item
        relative = os.path.relpath(f"/{name}/{target[1]}", f"/{os.path.dirname(item.name)}")
        return replace(item, entry=replace(item.entry, target=relative))

    return [moved(item) for item in items_below(share, source, name)]


def _with_parents(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[:length]) for length in range(1, len(parts) + 1)]
