"""A job's processes: `BUNDLE slurm SHARE head NAME RUN...`, and `BUNDLE slurm SHARE task RUN STEP`."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from gpuyard.agent.slurm.task import GREETING, SlurmTask


def run_in_job(share: Path, words: Sequence[str], bundle: Path) -> int:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    role, first, *rest = words
    if role == "head":
        from gpuyard.agent.slurm.head import JobHead

        return JobHead(share, first, rest[int(os.environ.get("SLURM_ARRAY_TASK_ID", 0))], bundle).run()
    try:
        task = SlurmTask(share, first, int(rest[0]), bundle)
    except OSError as error:
        os.write(1, os.fsencode(f"On {os.environ['SLURMD_NODENAME']}: {error}.\n{GREETING}-failed\n"))
        return 1
    task.run()
    return 0
