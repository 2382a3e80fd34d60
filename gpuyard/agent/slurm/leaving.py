"""The ways in which a job gives up its nodes while its run goes on."""

import contextlib
import logging
from dataclasses import replace

from gpuyard.agent.slurm import alarm, chains, commands, dispatch, endings, handover
from gpuyard.agent.slurm.handover import Turn
from gpuyard.errors import GpuyardError, HostError
from gpuyard.runs.journal import StoredRun
from gpuyard.runs.transitions import Watched
from gpuyard.share.disk import DiskShare

log = logging.getLogger("gpuyard.agent")


class Leaving:
    """Where a site lets a job neither requeue itself nor submit another, the next client sends one."""

    def __init__(self, share: DiskShare, run_id: str, turn: Turn, job: str, restarts: int) -> None:
        self._share, self._run_id, self._turn = share, run_id, turn
        self._job, self._restarts = job, restarts
        self._has_begun = self._is_requeued = False
        self._successors: list[str] = []

    def go_on(self, run: StoredRun) -> None:
        """In whichever pool the run is now."""
        if run.plan.pool != self._turn.pool:
            self._move(run)
            return
        self.requeue()
        if self._is_requeued and self._turn.handover:
            with contextlib.suppress(GpuyardError, OSError):
                alarm.set_alarm(self._share, self._turn.handover.batch, run.id, Watched(run))

    def wait_again(self, run: StoredRun) -> None:
        """For an informed run whose job has started too early, as when one that it follows has got a new job."""
        log.info("%s still waits for %s", run.id, ", ".join(run.awaited))
        wait = chains.wait_of(self._share, run, self._restarts)
        self.requeue(is_early=True)
        # Slurm changes only jobs that wait. The other members of an array would start in vain too.
        changes = [f"StartTime=now+{wait.pause_s}", *([f"Dependency={wait.dependency}"] if wait.jobs else [])]
        for job in (self._job.partition("_")[0], self._job) if self._is_requeued else ():
            if not commands.call(["scontrol", "update", f"JobId={job}", *changes]).returncode:
                break  # else the TERM that follows a requeue may have hit it

    def requeue(self, is_early: bool = False) -> None:
        """Where a site forbids that, a new job takes this one's place."""
        if self._has_begun or not self._turn.handover:
            return
        self._has_begun = True
        log.info(endings.LEAVING_MARK)
        # A node that was cut off may come back while the job already runs elsewhere.
        if not (job := commands.job_with(self._job)):
            return
        try:
            if job.restarts == self._restarts:
                commands.ask("scontrol", "requeue", self._job)
            log.info(endings.REQUEUE_MARK)
            self._is_requeued = True
        except HostError as refusal:
            log.warning("%s", refusal)
            job = commands.job_with(self._job)
            self._is_requeued = job is not None and job.restarts != self._restarts
            if job and not self._is_requeued:
                batch = self._turn.handover.batch
                batch = replace(batch, waits=batch.waits + is_early)
                with contextlib.suppress(GpuyardError, OSError):
                    sent = dispatch.send(self._share, batch, {self._run_id: self._turn.number}, is_in_job=True)
                    self._successors += sent.jobs.values()
                    if not sent.refusal:
                        handover.file_log(self._share, self._run_id, self._turn)

    def call_off(self) -> None:
        """On TERM a job is requeued, or gets a successor, before the step that may end or move its run."""
        commands.cancel_jobs([*self._successors, self._job] if self._has_begun else [])

    def _move(self, run: StoredRun) -> None:
        with contextlib.suppress(GpuyardError, OSError):
            last = handover.last_turn(self._share, run.id)
            if last.pool == run.plan.pool:  # its successor was refused, or a client was quicker
                self._successors = [job for job in self._successors if job != last.job]
            elif last.handover:
                dispatch.send_moved(self._share, [run], {run.id: last}, is_in_job=True)
            handover.file_log(self._share, run.id, self._turn)
        self.call_off()
