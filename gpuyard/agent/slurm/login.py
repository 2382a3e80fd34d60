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
from gpuyard.agent.reserve import ShareReserve
from gpuyard.agent.slurm import alarm, chains, commands, dispatch, handover
from gpuyard.agent.slurm.conventions import RESERVE
from gpuyard.agent.slurm.handover import Batch, PoolBatch
from gpuyard.agent.slurm.settle import Memory, Settling
from gpuyard.errors import GpuyardError, HostError
from gpuyard.plan.value import Plan
from gpuyard.pools.markers import move_markers
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare
from gpuyard.share.mounted import MountedShare
from gpuyard.share.records import from_data, to_data

_memories: dict[str, Memory] = {}  # by pool, for as long as the link lasts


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

    def complete(self, batch: Any) -> Iterator[Any]:
        """The batch, with what only this node knows."""
        ready = replace(from_data(PoolBatch, batch), python=sys.executable, code=self._put_code())
        ShareReserve(MountedShare(self._share.root, layout.AGENTS), self._pool, RESERVE).restore()
        yield to_data(replace(ready, cluster=commands.cluster()))

    def hand_over(self, batch: Any, turns: dict[str, int], may_refuse: bool) -> Iterator[Any]:
        """Each run's job, and Slurm's words if it refuses them or their alarm.

        Unless it `may_refuse` all of them, refused runs end.
        """

        def send(_: Callable[[str], None]) -> Any:
            sent = dispatch.send(self._share, from_data(Batch, batch), turns)
            if sent.refusal and may_refuse and not sent.jobs:
                move_markers(self._share, sent.pool, turns, self._pool)  # where the client withdraws them
                return sent.jobs, sent.refusal.evidence, ""
            dispatch.end_refused(self._share, sent.refused, sent.refusal)
            return sent.jobs, [], sent.alarm_fault

        yield from _reporting(send)

    def pull(self, plan: Any, secrets: dict[str, str]) -> Iterator[Any]:
        from gpuyard.worker.images.apptainer import pull_to_share

        yield from _reporting(lambda doing: pull_to_share(self._share.root, from_data(Plan, plan), secrets, doing))

    def build_packages(self, plan: Any, secrets: dict[str, str]) -> Iterator[Any]:
        from gpuyard.worker.packages.ahead import build_ahead

        yield from _reporting(lambda doing: build_ahead(self._share.root, from_data(Plan, plan), secrets, doing))

    def settle(self) -> Iterator[Any]:
        yield to_data(Settling(self._share, self._pool, _memories.setdefault(self._pool, Memory(self._share))).run())

    def release(self, runs: list[str]) -> Iterator[Any]:
        turns = {run: handover.last_turn(self._share, run) for run in runs}
        turns = {run: turn for run, turn in turns.items() if not turn.is_elsewhere()}
        chains.end_followers(self._share, runs)
        commands.cancel_jobs([turn.job for turn in turns.values() if turn.job])
        for name, group in handover.by_submission(turns).items():
            is_whole = group == [name] or len(group) == len(chains.runs_named(self._share, name))
            alarm.cancel_alarms(turns[group[0]], [name] if is_whole else [])
        for run, turn in turns.items():
            handover.file_log(self._share, run, turn)
        yield None

    def rehearse(self, options: list[str]) -> Iterator[Any]:
        """Slurm's version, and whether it would take a job with these options, in its own words."""
        version = commands.ask("sbatch", "--version").strip()
        done = handover.rehearse(options)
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


def _reporting(work: Callable[[Callable[[str], None]], Any]) -> Iterator[Any]:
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
