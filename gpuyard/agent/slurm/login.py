"""The calls that a client makes on a login node, through its link. Nothing stays running there after it."""

import contextlib
import os
import queue
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import gpuyard
from gpuyard.agent.slurm import commands, handover
from gpuyard.agent.slurm.conventions import RESERVE
from gpuyard.agent.slurm.handover import Batch
from gpuyard.agent.slurm.settle import Settling, cancel_jobs, end_refused
from gpuyard.agent.upkeep import Upkeep
from gpuyard.errors import GpuyardError, HostError, Refused
from gpuyard.node.home import NodeConfig
from gpuyard.plan.value import Plan
from gpuyard.runs.reader import RunReader
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare
from gpuyard.share.records import from_data, to_data

_live_turns: dict[str, dict[str, handover.Turn]] = {}  # by pool and run, for as long as the link lasts


class LoginNode:
    """Each call yields its replies, as the link's own do."""

    def __init__(self, share: DiskShare, pool: str) -> None:
        self._share = share
        self._pool = pool

    def answer(self, name: str, arguments: Sequence[Any]) -> Iterator[Any]:
        try:
            yield from getattr(self, name)(*arguments)
        except (OSError, HostError):
            raise
        except Exception as error:  # or the client would see only a closed connection
            evidence = traceback.format_exc().splitlines()[-7:]
            raise HostError(f"gpuyard failed: {error!r}", evidence=evidence) from error

    def sinfo(self, fields: list[str]) -> Iterator[Any]:
        """Also the partition that the user's profile has made their default."""
        text = commands.ask("sinfo", "--noheader", "--Node", "--all", commands.columns(fields))
        yield text, os.environ.get("SBATCH_PARTITION", "")

    def hand_over(self, batch: Any, turns: dict[str, int], may_refuse: bool) -> Iterator[Any]:
        """Each run's job, and Slurm's words if it refuses. Unless it `may_refuse` all of them, refused runs end."""
        runs, jobs = list(turns), dict[str, str]()
        ready = replace(from_data(Batch, batch), python=sys.executable, code=self._put_code())
        ready = replace(ready, cluster=commands.cluster())
        Upkeep(NodeConfig(str(self._share.root), self._pool, RESERVE, os.devnull), "").tidy()
        size = max(1, commands.array_limit()) if len(runs) > 1 else 1
        for start in range(0, len(runs), size):
            yield b""  # a sign of life
            try:
                jobs |= handover.submit(self._share, ready, {run: turns[run] for run in runs[start : start + size]})
            except Refused as refusal:
                if may_refuse and not jobs:
                    yield jobs, refusal.evidence
                    return
                for run in runs[start:]:
                    end_refused(self._share, RunReader(self._share, run), refusal)
                break
        yield jobs, []

    def pull(self, plan: Any, secrets: dict[str, str]) -> Iterator[Any]:
        from gpuyard.worker.images.apptainer import pull_to_share

        yield from _reporting(lambda doing: pull_to_share(self._share.root, from_data(Plan, plan), secrets, doing))

    def build_packages(self, plan: Any, secrets: dict[str, str]) -> Iterator[Any]:
        from gpuyard.worker.packages.ahead import build_ahead

        yield from _reporting(lambda doing: build_ahead(self._share.root, from_data(Plan, plan), secrets, doing))

    def settle(self) -> Iterator[Any]:
        yield to_data(Settling(self._share, self._pool, _live_turns.setdefault(self._pool, {})).run())

    def release(self, runs: list[str]) -> Iterator[Any]:
        turns = {run: handover.last_turn(self._share, run) for run in runs}
        turns = {run: turn for run, turn in turns.items() if not turn.is_elsewhere()}
        cancel_jobs([turn.job for turn in turns.values() if turn.job])
        for run, turn in turns.items():
            handover.file_log(self._share, run, turn)
        yield None

    def rehearse(self, options: list[str]) -> Iterator[Any]:
        """Slurm's version, and whether it would take a job with these options, in its own words."""
        version = commands.ask("sbatch", "--version").strip()
        done = commands.call(["sbatch", "--test-only", *options, "--wrap=true"], env=handover.environment())
        yield version, not done.returncode, " ".join(done.stderr.split())

    def which(self, programs: list[str]) -> Iterator[Any]:
        yield next(filter(None, map(shutil.which, programs)), None)

    def _put_code(self) -> str:
        """A job runs the code of the client that submitted it, and never another user's."""
        source = Path(gpuyard.__file__).parent.parent  # which the link has named by its digest
        place = f"{layout.PoolPaths(self._pool).slurm}/code-{os.getuid()}-{source.name}"
        if self._share.missing([place]):
            staging = tempfile.mkdtemp(dir=self._share.make_folder(os.path.dirname(place)))
            try:
                shutil.copytree(source, staging, dirs_exist_ok=True)
                with contextlib.suppress(OSError):  # another client was quicker
                    os.rename(staging, self._share.root / place)
            except shutil.Error as error:
                raise HostError(f"cannot write to {self._share.root}: {error.args[0][0][2]}") from None
            finally:
                shutil.rmtree(staging, ignore_errors=True)
        return place


def _reporting(work: Callable[[Callable[[str], None]], str | None]) -> Iterator[Any]:
    """What long work says that it is doing, as bytes, with signs of life in between. Then its result."""
    said = queue.SimpleQueue[str | None]()
    threads = ThreadPoolExecutor(1)
    (done := threads.submit(work, said.put)).add_done_callback(lambda _: said.put(None))
    while not done.done():
        with contextlib.suppress(queue.Empty):
            yield (said.get(timeout=5) or "").encode(errors="replace")
        yield b""
    try:
        result = done.result()
    except GpuyardError as error:
        raise HostError(error.message, evidence=error.evidence, next_step=error.next_step) from None
    yield result
