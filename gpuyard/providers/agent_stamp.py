"""Which of two agents of one version is the newer. Each archive says so in its comment, which loaders pass over."""

import functools
import hashlib
import socket
from dataclasses import field
from pathlib import Path

import gpuyard
from gpuyard.agent.bundle import bundle, comment_of
from gpuyard.frozen import frozen
from gpuyard.git import git
from gpuyard.plan.value import FEATURES
from gpuyard.share.records import unseal

_ROOT = Path(gpuyard.__file__).parent.parent


@frozen
class AgentStamp:
    checkout: str = ""  # a digest of its host and folder
    changed_at: float = 0
    features: list[str] = field(default_factory=list)

    def outranks(self, ours: "AgentStamp") -> bool:
        """Never if it could not run our plans. And a checkout may always go back on what it has sent itself."""
        if self.checkout == ours.checkout or not set(self.features).issuperset(ours.features):
            return False
        return (len(self.features), self.changed_at, self.checkout) > (
            len(ours.features),
            ours.changed_at,
            ours.checkout,
        )


def read_stamp(archive: bytes | None) -> AgentStamp | None:
    """None if the archive is damaged. One that has no stamp gets a blank one, which outranks nothing."""
    comment = comment_of(archive or b"")
    return None if comment is None else unseal(AgentStamp, comment) or AgentStamp()


@functools.cache
def own_stamp() -> AgentStamp:
    checkout = hashlib.sha256(socket.gethostname().encode() + bytes(_ROOT)).hexdigest()[:16]
    return AgentStamp(checkout, changed_at(_ROOT, [name for name in bundle().files if "/" in name]), sorted(FEATURES))


def changed_at(root: Path, files: list[str]) -> float:
    """Git knows when committed files changed. Their own times tell only when they were checked out."""
    ask = functools.partial(git, root, timeout_s=10)
    committed = ask("log", "-1", "--format=%ct", "--", *files) or ""
    if committed.isdecimal() and not ask("status", "--porcelain", "--", *files):
        return float(committed)
    return max((root / name).stat().st_mtime for name in files)
