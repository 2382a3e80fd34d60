"""Wake a node's agent, and start one if none runs. This runs on the node, called by a client."""

import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from gpuyard.errors import HostError
from gpuyard.node.home import Home, NodeConfig
from gpuyard.node.local_files import ring
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare
from gpuyard.share.protocol import CACHED_S, read_one
from gpuyard.share.records import unseal

WAKE = b"w"
START_S = 30.0


def wake(config: NodeConfig, environment: Mapping[str, str]) -> None:
    home = config.folder
    if not ring(home.bell, WAKE):
        _start(config, home, environment)


def _start(config: NodeConfig, home: Home, environment: Mapping[str, str]) -> None:
    # Most calls find an agent, and these imports would double the time that the link takes to start.
    import subprocess

    from gpuyard.agent import loader
    from gpuyard.agent.bundle import comment_of
    from gpuyard.pools.heartbeats import Beat

    # After a change of `scratch`, the agent in the old folder serves until it is idle. Two must never run.
    last = unseal(Beat, read_one(DiskShare(Path(config.share)), layout.PoolPaths(config.pool).beat(config.node)))
    if last and last.home and ring(Home(Path(last.home)).bell, WAKE):
        return
    agents, deadline = Path(config.share, layout.AGENTS), time.monotonic() + CACHED_S
    while not (agents.is_dir() and (newest := loader.newest(os.listdir(agents)))):
        if time.monotonic() > deadline:
            raise HostError(
                f"{config.share} on {config.node} lacks what the pool's other hosts see there.",
                next_step="Mount the same folder at that path on every host of the pool.",
            )
        time.sleep(0.2)
    archive = read_one(DiskShare(agents), newest)
    if archive is not None and comment_of(archive) is None:
        raise HostError(f"The agent {newest} is damaged on the share.", next_step="The next `train` sends it again.")

    home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    staged = home.config.with_suffix(f".{os.getpid()}")
    staged.write_text(config.text())
    staged.replace(home.config)
    with home.log.open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", loader.__file__, str(home.config)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env=environment,
            start_new_session=True,
        )
    deadline = time.monotonic() + START_S
    while not ring(home.bell, WAKE):
        if time.monotonic() > deadline:
            process.kill()
            raise HostError(
                f"The agent on {config.node} did not start.",
                evidence=home.log.read_text(errors="replace").splitlines()[-10:],
                next_step=f"Its whole log is {home.log} on that node.",
            )
        time.sleep(0.005)
