"""Fetch the snapshot of the code that a run started with."""

import os
import stat
import tempfile
from pathlib import Path

from gpuyard.client.damage import is_stand_in
from gpuyard.client.listener import Listener
from gpuyard.client.transfer.download import Download, items_below, sum_of
from gpuyard.client.transfer.previous import move_aside
from gpuyard.errors import HostError, Refused
from gpuyard.plan.value import Plan
from gpuyard.share import layout
from gpuyard.share.packs import DamagedPack, unpack
from gpuyard.share.parallel import in_parallel
from gpuyard.share.protocol import Share

CODE = "code"


def fetch_code(share: Share, plan: Plan, folder: Path, listener: Listener) -> None:
    """Into `code/`, which appears whole or not at all. One that is there and differs in any way is set aside."""
    if is_stand_in(plan):
        raise Refused(f"The plan of {plan.id} is damaged, so it is not known which code it ran.")
    digests = list(dict.fromkeys(plan.code.packs))
    packs = in_parallel(lambda digest: items_below(share, layout.pack(digest), digest), digests)
    if not all(packs):
        raise HostError(f"The share no longer has all the code of {plan.id}.")
    try:
        with tempfile.TemporaryDirectory(prefix=".code-", dir=folder) as staging:
            Download(share, Path(staging), listener).get([item for items in packs for item in items])
            new, place = Path(staging, CODE), folder / CODE
            unpack([Path(staging, digest) for digest in plan.code.packs], new, lambda _: None)
            if os.path.lexists(place):
                if _contents(place) == _contents(new):
                    return
                aside = move_aside(folder, [CODE], "edited")
                listener.warn(f"{place} was not the code of {plan.id}. It is now in {aside}.")
            new.rename(place)
    except DamagedPack as error:
        raise HostError(f"The code of {plan.id} is damaged on the share.") from error
    except OSError as error:
        raise HostError(
            f"Cannot write the code into {folder}: {error.strerror}.",
            next_step="The share still has it all. Mend that and fetch again, or choose another --out.",
        ) from error


def _contents(path: Path) -> object:
    """A value that is equal for two trees with the same names, bytes, modes and links."""
    mode = path.lstat().st_mode
    if stat.S_ISDIR(mode):
        return {child.name: _contents(child) for child in path.iterdir()}
    if stat.S_ISLNK(mode):
        return os.readlink(path)
    return mode, sum_of(path).digest() if stat.S_ISREG(mode) else None
