"""Build a plan's packages on a login node and save them on the share, for compute nodes that have no network."""

import os
import socket
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gpuyard.errors import HostError
from gpuyard.node.home import NodeConfig
from gpuyard.plan.value import Plan
from gpuyard.runs.journal import Held, Ready
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare, remove_tree
from gpuyard.share.mounted import MountedShare
from gpuyard.worker.doing import Doing
from gpuyard.worker.failure import SetupFailure
from gpuyard.worker.folder import Assignment, WorkerFolder, WorkerKey, folders_of
from gpuyard.worker.images import apptainer
from gpuyard.worker.images.choice import provide_image
from gpuyard.worker.job import write_container_script
from gpuyard.worker.packages.provide import save_packages
from gpuyard.worker.packages.scripts import Scripts
from gpuyard.worker.preparation import Preparation
from gpuyard.worker.recording.recorder import Recorder
from gpuyard.worker.runtimes.choice import runtime_for
from gpuyard.worker.staging.stage import unpack


def build_ahead(root: Path, plan: Plan, secrets: Mapping[str, str], doing: Doing) -> None:
    """As its first worker would, in a folder that is then removed. Raises HostError with the installer's words."""
    home = Path(tempfile.mkdtemp(prefix="gpuyard-packages-"))
    folder, pins = WorkerFolder(home / str(WorkerKey(plan.id, 0, 0))), plan.pins
    earlier = Ready.pinned(pins) if pins else None
    config = NodeConfig(str(root), plan.pool, f"{socket.gethostname()}-{os.getpid()}", str(home))
    assignment = Assignment(home.name, config, plan, 1, Held("", [], []), [], image=earlier)
    recorder = Recorder(folder, assignment, secrets.values())
    preparation = Preparation(folder, assignment, secrets, recorder, doing)
    try:
        for path in (folder.control, folder.code, cache := home / "job-cache"):
            path.mkdir(parents=True)
        # The run has no folder on the share yet.
        folders = replace(folders_of(folder, assignment), output=str(folder.root), checkpoints=str(folder.root))
        folders = replace(folders, cache=str(cache))
        image = apptainer.pulled(plan, plan.image_digest) if plan.image else Ready()
        scripts = Scripts(preparation, runtime_for(assignment), folders, image.image, threading.Lock())

        def unpack_all() -> None:
            unpack(DiskShare(root), plan.code, folder.code, "the code", doing)
            if plan.image:
                write_container_script(folder)
                provide_image(preparation, plan.image, Ready)

        share = MountedShare(root, layout.AGENTS)
        save_packages(preparation, scripts, image, earlier.packages if earlier else {}, share, unpack_all)
    except SetupFailure as failure:
        raise HostError(f"it {failure}", evidence=recorder.tail()[-15:]) from None
    finally:
        remove_tree(home)
