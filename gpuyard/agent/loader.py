"""Start the newest agent on the share, and start it again when it fails or asks to be replaced.

Usage: python3 loader.py NODE.json [ROLE]

With a role, it runs the newest agent once in that role, if there is one.

This file stands alone, since it is on a node before any agent is. What it knows of the share must never change:
agents are the files `agents/<serial>-<version>-<digest>.zip`.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterable
from pathlib import Path

REPLACE_ME = 75  # the agent's exit status when a newer one is on the share
_NAME = re.compile(r"(\d+)-(\d+(?:\.\d+)*)-([0-9a-f]+)\.zip")


def parse_name(name: str) -> tuple[tuple[int, ...], int, str] | None:
    """An agent's version, serial and digest, which is also the order from oldest to newest."""
    parts = _NAME.fullmatch(name)
    return (tuple(map(int, parts[2].split("."))), int(parts[1]), parts[3]) if parts else None


def newest(names: Iterable[str]) -> str | None:
    return max(((order, name) for name in names if (order := parse_name(name))), default=(None, None))[1]


def unpack_newest(share: Path, home: Path) -> Path | None:
    try:
        name = newest(os.listdir(share / "agents"))
    except FileNotFoundError:
        return None
    if name is None:
        return None
    folder = home / "agents" / name.removesuffix(".zip")
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        staging = tempfile.mkdtemp(dir=folder.parent)
        try:
            with zipfile.ZipFile(share / "agents" / name) as archive:
                archive.extractall(staging)
                borrow_bytecode(staging, archive.namelist())
            with contextlib.suppress(OSError):  # another loader was quicker
                os.rename(staging, folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return folder


def borrow_bytecode(agent: str, names: Iterable[str]) -> None:
    """Compiling is a third of a new agent's start, and the package that this file is in may have the same sources.

    Python takes bytecode only for a source with the time and size that it notes, so what is stale does no harm.
    """
    root, is_in_package, _ = os.path.abspath(__file__).rpartition("/gpuyard/agent/")
    if not is_in_package:
        return
    for name in names:
        folder, file = os.path.split(name)
        compiled = f"{folder}/__pycache__/{file.removesuffix('.py')}.{sys.implementation.cache_tag}.pyc"
        with contextlib.suppress(OSError), open(f"{root}/{name}", "rb") as twin, open(f"{agent}/{name}", "rb") as own:
            modified = os.fstat(twin.fileno()).st_mtime
            if os.path.exists(f"{root}/{compiled}") and twin.read() == own.read():
                os.makedirs(f"{agent}/{folder}/__pycache__", exist_ok=True)
                # Half a file, as a full disk leaves it, would fail its import.
                os.rename(shutil.copyfile(f"{root}/{compiled}", f"{agent}/{compiled}.part"), f"{agent}/{compiled}")
                os.utime(own.name, (time.time(), modified))


def run_once(config: Path, role: str) -> int:
    settings = json.loads(config.read_text())
    agent = unpack_newest(Path(settings["share"]), Path(settings["home"]))
    return subprocess.call([sys.executable, "-I", "-S", str(agent), role, str(config)]) if agent else 0


def main(config: Path) -> None:
    settings = json.loads(config.read_text())
    share, home = Path(settings["share"]), Path(settings["home"])
    pause_s = 0.2
    while config.exists():
        started = time.monotonic()
        try:
            agent = unpack_newest(share, home)
            if agent is None:
                (home / "waiting").write_text(str(started))
            else:
                (home / "waiting").unlink(missing_ok=True)
                status = subprocess.call([sys.executable, "-I", "-S", str(agent), "agent", str(config)])
                if status == 0:
                    return
                if status == REPLACE_ME or time.monotonic() - started > 10:
                    pause_s = 0.05
        except (OSError, zipfile.BadZipFile) as error:
            sys.stderr.write(f"Cannot load an agent from {share}: {error}\n")
        time.sleep(pause_s)
        pause_s = min(pause_s * 2, 5)


if __name__ == "__main__":
    if sys.argv[2:]:
        sys.exit(run_once(Path(sys.argv[1]), sys.argv[2]))
    main(Path(sys.argv[1]))
