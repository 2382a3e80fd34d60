"""While a node still boots, pull the image of the run that it was added for.

This takes no lock: Docker lets a worker's pull of the same image join this one, and the worker then shows the progress.
"""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

from gpuyard.node import commands
from gpuyard.node.home import NodeConfig
from gpuyard.node.local_files import save
from gpuyard.pools.active import ActiveRuns
from gpuyard.runs.journal import Stage, StoredRun
from gpuyard.share.disk import DiskShare
from gpuyard.worker.images.docker import image_cache

log = logging.getLogger("gpuyard.agent")

_DEADLINE_S = 3600.0


def image_to_pull(runs: Sequence[StoredRun]) -> str | None:
    """That of the first run that waits. Where none does, this node replaces one whose run still seems to be on it."""
    live = [run for run in runs if not run.has_ended and not run.cancel]
    run = min(live, key=lambda run: run.step.phase == "placed", default=None)
    if run is None or run.plan.build or run.plan.login:  # its worker has the context, or the password
        return None
    return run.step.image_source or run.plan.image


def pull_ahead(config_path: Path) -> int:
    config = NodeConfig.load(config_path)
    survey = ActiveRuns(DiskShare(Path(config.share)), config.pool, time.monotonic).survey()
    image = image_to_pull([watched.run for watched in survey.runs])
    if not image or commands.run(["docker", "image", "inspect", image], 60).status == 0:
        return 0
    home, began_at = config.folder, time.time()
    image_cache(home).own(image)  # first, for a worker may find the image the moment that it is there
    save(home.early_pull, Stage("early pull", began_at, 0))
    answer = commands.run(["docker", "pull", "--quiet", image], _DEADLINE_S)
    save(home.early_pull, Stage("early pull", began_at, time.time()))
    if answer.status:
        log.warning("Could not pull %s: %s", image, answer.complaint)
    return answer.status
