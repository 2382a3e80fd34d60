"""The bundle's `__main__.py`: `python3 BUNDLE ROLE PATH [WORD...]`.

The roles `agent` and `pull-ahead` take a NODE.json. `supervise`, `relay` and `enter` take a worker's folder,
and `slurm` takes the share.
"""

import gc
import sys
from pathlib import Path


def main(role: str, path: Path) -> int:
    gc.set_threshold(50_000)  # a run waits for these imports, whose objects are never garbage
    if role == "agent":
        from gpuyard.agent.main import run_agent

        return run_agent(path, Path(sys.argv[0]))
    if role == "pull-ahead":
        from gpuyard.agent.azure.pull_ahead import pull_ahead

        return pull_ahead(path)
    if role == "slurm":
        from gpuyard.agent.slurm.main import run_in_job

        return run_in_job(path, sys.argv[3:], Path(sys.argv[0]))
    if role == "relay":
        from gpuyard.worker.visits.relay import relay

        return relay(path)
    if role == "enter":
        from gpuyard.worker.visits.visitor import enter

        return enter(path, sys.argv[3:])
    from gpuyard.worker.supervisor import supervise

    return supervise(path)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
