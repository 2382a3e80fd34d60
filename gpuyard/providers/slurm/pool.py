"""A pool that is a part of a Slurm cluster. The share and Slurm are both reached through one link to the login node."""

import functools
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from gpuyard.agent.slurm import commands
from gpuyard.agent.slurm.commands import SlurmJob
from gpuyard.agent.slurm.handover import Batch, PoolBatch, by_submission
from gpuyard.agent.slurm.settle import Findings
from gpuyard.errors import HostError, Refused, Unreachable
from gpuyard.plan.offer import Offer
from gpuyard.plan.value import Plan
from gpuyard.providers.agent_upload import publish_agent
from gpuyard.providers.base import Check, JobStanding, Machine, Warn
from gpuyard.providers.key_files import key_files
from gpuyard.providers.slurm import partitions
from gpuyard.providers.slurm.login import LoginDialer, LoginLink
from gpuyard.providers.slurm.partitions import Partitions
from gpuyard.providers.slurm.reasons import waiting_for
from gpuyard.providers.slurm.request import alarm_options, run_options
from gpuyard.remote.connection import NodeAccess
from gpuyard.remote.link import CALL_S
from gpuyard.remote.route import find_route
from gpuyard.remote.share import LinkShare
from gpuyard.runs.journal import StoredRun
from gpuyard.share import layout
from gpuyard.share.protocol import read_one
from gpuyard.share.records import from_data, to_data, unseal
from gpuyard.share.secrets import ShareSecrets
from gpuyard.spec.project import Target
from gpuyard.spec.slurm import SlurmPool
from gpuyard.spec.ssh import SshAccess

ASK_S = 10.0  # the least time between two questions about jobs. Sites ask for that, since all users share a controller
_ANSWER_S = 8 * commands.DEADLINE_S + CALL_S  # each of Slurm's commands has its own deadline on the login node


class SlurmPoolClient:
    def __init__(self, target: Target, name: str, pool: SlurmPool, access: SshAccess, warn: Warn) -> None:
        self.name = name
        self._pool = pool
        self._warn = warn
        self._target, self._access = target, access
        self._others: dict[str, SlurmPoolClient] = {}
        find = None
        if pool.login:
            root = target.project.root if target.project else Path.cwd()
            find = functools.partial(find_route, pool.login, *key_files(root, access.identity, access.known_hosts))
        self._link = LoginLink(LoginDialer(find, access.client, warn, pool.prelude), pool.share, python=pool.python)
        self.share = LinkShare([self._link], warn)
        self.share_id = f"{pool.login or ''}:{pool.share}"
        self.secrets = ShareSecrets(self.share)
        self._jobs: dict[str, SlurmJob] = {}
        self._asking = threading.Lock()
        self._asked_at = -math.inf
        self._trouble = ""

    def connect_ahead(self) -> None:
        self._link.open_ahead()

    def offer(self) -> Offer:
        return Offer(self.name, self._pool.runtime, self._partitions.per_node, waits_are_long=True)

    def machines(self) -> list[Machine]:
        return self._read_partitions().machines

    def checks(self) -> Iterator[Check]:
        from gpuyard.providers.slurm.checks import cluster_checks

        return cluster_checks(self._pool, self._link, self._call, self._read_partitions)

    def open_share(self, name: str) -> LinkShare:
        return self.share

    def deploy(self) -> None:
        """Jobs run their own client's code. The agent is what marks the folder as a share."""
        if not self.share.names(layout.AGENTS):
            publish_agent(self.share, self._warn)

    def wake(self) -> None:
        """Record what Slurm has done to the pool's jobs, and submit runs that have none."""
        with self._asking:
            if time.monotonic() - self._asked_at < ASK_S:
                return
            try:
                found = from_data(Findings, self._call("settle"))
                self._jobs, self._trouble = found.jobs, ""
                self._send_unsent(found.unsent)
            except Unreachable:
                raise
            except HostError as error:  # the share still has all that the jobs themselves have said
                if error.message != self._trouble:
                    self._warn(f"{error}\nRuns go on, but their states may be out of date.")
                self._trouble = error.message
            finally:
                self._asked_at = time.monotonic()

    def grow(self) -> str:
        return ""  # Slurm sees to that

    def connect(self, node: str) -> NoReturn:
        raise Refused(
            f"{node} is Slurm's, which lets users in only through their jobs.",
            next_step="Enter a worker with `gpuyard shell RUN`, take one with `gpuyard dev`, or use `gpuyard run`.",
        )

    def close(self) -> None:
        for client in (self, *self._others.values()):
            client._link.close()

    def prepare(self, plan: Plan, secrets: dict[str, str], doing: Callable[[str], None]) -> str:
        def say(what: str) -> None:
            doing(f"On the login node: {what}")

        if plan.after:  # one that it follows may have no job for Slurm to wait for
            self.wake()
        if plan.image:
            plan = replace(plan, image_digest=self._call("pull", to_data(plan), secrets, doing=say))
        if plan.packages:
            try:
                self._call("build_packages", to_data(plan), secrets, doing=say)
            except Unreachable:
                raise
            except HostError as error:
                self._warn(f"{error}\nA compute node will try in its turn. That can succeed only if it has a network.")
        return plan.image_digest

    def check(self, plan: Plan) -> None:
        run_options(plan, self._pool, self._partitions)

    def hand_over(self, plans: Sequence[Plan]) -> None:
        self._hand_over(plans[0], {plan.id: 0 for plan in plans}, may_refuse=True)

    def standing(self, run: str) -> JobStanding:
        job = self._jobs.get(run)
        if job is None:
            return JobStanding("", "Slurm to take it")
        warning = f"Slurm has suspended job {job.id}." if job.state in ("SUSPENDED", "STOPPED") else ""
        return JobStanding(job.id, waiting_for(job), warning)

    def release(self, runs: Sequence[str]) -> None:
        self._call("release", runs)

    def reach_worker(self, run: StoredRun, rank: int) -> tuple[NodeAccess, str]:
        from gpuyard.providers.slurm.job_access import reach_worker

        return reach_worker(self.share, self._link.dialer, run, rank)

    def _hand_over(self, plan: Plan, turns: Mapping[str, int], may_refuse: bool) -> None:
        jobs, refusal, alarm_fault = self._call("hand_over", to_data(self._batch(plan)), turns, may_refuse)
        if alarm_fault:
            self._warn(
                "Slurm refuses the small job that would move the run to its next pool after its `queue_timeout`, "
                f"so only a client can. {alarm_fault}"
            )
        if refusal:
            step = "Check the pool's `partition`, `account`, `qos` and `options`, and the job's size."
            raise Refused("Slurm refuses the job.", evidence=refusal, next_step=step)
        self._jobs |= {run: SlurmJob(job, "PENDING") for run, job in jobs.items()}
        self._asked_at = time.monotonic()

    def _send_unsent(self, turns: Mapping[str, int]) -> None:
        """Their client died before Slurm had them."""
        for runs in by_submission(turns).values():
            if plan := unseal(Plan, read_one(self.share, layout.RunPaths(runs[0]).plan)):
                try:
                    self._hand_over(plan.on(self.name), {run: turns[run] for run in runs}, may_refuse=False)
                except Refused as refusal:  # the stack file has changed since
                    self._warn(f"{plan.sweep or plan.id} cannot be given to Slurm. {refusal}")

    def _batch(self, plan: Plan) -> Batch:
        """With the later pools' too, as far as the stack has them, since a job moves its run with no client there."""
        known = itertools.takewhile(self._target.stack.pools.__contains__, plan.pools[1:])
        clients = [self, *map(self._other, known)]
        first, *later = (
            client._pool_batch(plan.on(client.name), following)
            for client, following in itertools.zip_longest(clients, clients[1:])
        )
        return Batch(**vars(first), later=later)

    def _pool_batch(self, plan: Plan, following: "SlurmPoolClient | None") -> PoolBatch:
        pool, options = self._pool, run_options(plan, self._pool, self._partitions)
        batch = PoolBatch(self.name, options, pool.prelude, pool.scratch or "", pool.interface or "")
        if following and plan.queue_timeout_s:
            batch = replace(batch, alarm_options=alarm_options(following._pool, following._partitions))
        return from_data(PoolBatch, self._call("complete", to_data(batch)))

    def _other(self, name: str) -> "SlurmPoolClient":
        """A pool that is reached in the same way uses this one's link, which spares a sign-in."""
        if name not in self._others:
            pool = self._target.stack.pools[name]
            assert isinstance(pool, SlurmPool)
            other = self._others[name] = SlurmPoolClient(self._target, name, pool, self._access, self._warn)
            if all(getattr(pool, key) == getattr(self._pool, key) for key in ("login", "share", "prelude", "python")):
                other._link = self._link
        return self._others[name]

    @functools.cached_property
    def _partitions(self) -> Partitions:
        return self._read_partitions()

    def _read_partitions(self) -> Partitions:
        text, preferred = self._call("sinfo", partitions.FIELDS)
        return partitions.read_partitions(text, self._pool, preferred)

    def _call(self, name: str, *arguments: Any, doing: Callable[[str], None] = lambda _: None) -> Any:
        with self._link.exchange(_ANSWER_S) as session:
            session.send(["slurm", name, self.name, *arguments])
            while isinstance(reply := session.receive(), bytes):
                if reply:
                    doing(reply.decode(errors="replace"))
            return reply
