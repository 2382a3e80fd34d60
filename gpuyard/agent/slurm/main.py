"""A job's processes: `BUNDLE slurm SHARE`, and then one of these.

`head NAME RUN...`, `task RUN STEP`, `alarm POOL NAME COUNT` or `ports`.
"""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from gpuyard.agent.slurm.conventions import TASK_FAILED


def run_in_job(share: Path, words: Sequence[str], bundle: Path) -> int:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    if words[0] == "ports":
        from gpuyard.agent.slurm.ports import serve_ports

        serve_ports()
        return 0
    role, first, *rest = words
    if role == "head":
        from gpuyard.agent.slurm.head import JobHead

        index = int(os.environ.get("SLURM_ARRAY_TASK_ID", "0"))
        return JobHead(share, first, index, rest[index], bundle).run()
    if role == "alarm":
        from gpuyard.agent.slurm.settle import ring_alarm

        ring_alarm(share, first, rest[0], int(rest[1]))
        return 0
    from gpuyard.agent.slurm.task import SlurmTask

    try:
        task = SlurmTask(share, first, int(rest[0]), bundle)
    except OSError as error:
        os.write(1, os.fsencode(f"On {os.environ['SLURMD_NODENAME']}: {error}.\n{TASK_FAILED}\n"))
        return 1
    task.run()
    return 0
