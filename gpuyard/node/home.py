"""A node's own folder, on its own disk, and the settings that it was started with."""

import hashlib
import json
import os
from dataclasses import field
from pathlib import Path
from typing import Any

from gpuyard.errors import HostError
from gpuyard.frozen import frozen
from gpuyard.share.records import FORMAT, from_data, to_data


@frozen
class NodeConfig:
    """node.json. The loader reads `share` and `home` too."""

    share: str
    pool: str
    node: str
    home: str
    address: str = ""  # on which its peers reach it. Default: that of its default route
    mounts: dict[str, str] = field(default_factory=dict)  # where each share is mounted, by name
    azure: dict[str, Any] = field(default_factory=dict)  # what a node on Azure was told at its boot

    @classmethod
    def load(cls, path: Path) -> "NodeConfig":
        return from_data(cls, json.loads(path.read_text()))

    @property
    def folder(self) -> "Home":
        return Home(Path(self.home))

    def text(self) -> str:
        return json.dumps({"format": FORMAT, **to_data(self)})


@frozen
class Home:
    root: Path

    @property
    def config(self) -> Path:
        return self.root / "node.json"

    @property
    def log(self) -> Path:
        return self.root / "agent.log"

    @property
    def lock(self) -> Path:
        return self.root / "agent.lock"

    @property
    def bell(self) -> Path:
        return self.root / "bell"

    @property
    def renewed(self) -> Path:
        """Holds the monotonic time at which the last heartbeat that reached the share was begun."""
        return self.root / "renewed"

    @property
    def hardware(self) -> Path:
        return self.root / "hardware.json"

    @property
    def early_pull(self) -> Path:
        """When a booting node began to pull a run's image, and when it was done."""
        return self.root / "early-pull.json"

    @property
    def ports_script(self) -> Path:
        """A Slurm task's, which carries a client's connections. Later releases run it, so its name stays."""
        return self.root / "ports"

    @property
    def workers(self) -> Path:
        return self.root / "workers"

    @property
    def trash(self) -> Path:
        return self.root / "trash"

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def unsaved(self) -> Path:
        """Files that workers made and that were not saved. They stay until the space is needed."""
        return self.root / "unsaved"


def home_in(scratch: Path, share: Path, pool: str, node: str) -> Path:
    """Where a node has its folder on a disk that other users may use too. It makes the user's own folder above it."""
    base = scratch / f"gpuyard-{os.getuid()}"
    base.mkdir(mode=0o700, parents=True, exist_ok=True)
    if base.lstat().st_uid != os.getuid():
        raise HostError(f"{base} belongs to another user.", next_step="Remove it, or set the pool's `scratch`.")
    return base / f"{pool}-{node}-{hashlib.sha256(bytes(share)).hexdigest()[:8]}"
