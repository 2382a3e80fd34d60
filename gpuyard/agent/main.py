"""The agent's main loop: look at the node and its own runs, decide, act, and wait.

The heartbeat and the scheduler each have a thread, so that neither the pool's size nor one slow read can cost a worker.
If this loop is stuck for long, the heartbeat stops too: its workers are then fenced, and its peers take over.
"""

import contextlib
import logging
import time
from pathlib import Path

from gpuyard.agent import loader
from gpuyard.agent.actions import Executor
from gpuyard.agent.decide import Facts, decide
from gpuyard.agent.heartbeat import Heartbeat, HeartbeatLoop
from gpuyard.agent.inventory import Inventory
from gpuyard.agent.own_runs import OwnRuns
from gpuyard.agent.pacing import pause_after
from gpuyard.agent.platform import AgentView, Platform
from gpuyard.agent.scheduling.loop import SchedulerLoop
from gpuyard.agent.scheduling.scheduler import PoolPicture, Scheduler
from gpuyard.agent.upkeep import Upkeep
from gpuyard.agent.wake import WAKE
from gpuyard.agent.workers import NodeWorkers
from gpuyard.node.home import NodeConfig
from gpuyard.node.local_files import Bell, ring, try_lock
from gpuyard.pools.active import ActiveRuns
from gpuyard.pools.heartbeats import BUSY_BEAT_S, IDLE_BEAT_S, Beat, Node, NodeWatch
from gpuyard.pools.markers import may_move_to
from gpuyard.pools.settings import Settings
from gpuyard.runs.journal import StoredRun
from gpuyard.share.disk import DiskShare
from gpuyard.share.mounted import ShareAway
from gpuyard.share.patient_reads import PatientReads

log = logging.getLogger("gpuyard.agent")

_NEWS_S = 30.0  # how often settings and newer agents are looked for, unless a client rings
_INBOX_S = 2.0  # how often the inbox is listed while nothing happens
_EAGER_BEAT_S = 0.05
_REMOUNT_S = 86400.0  # how long an agent waits for a share that went away while runs were active


class Finished(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


def run_agent(config_path: Path, bundle: Path) -> int:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    config = NodeConfig.load(config_path)
    home = config.folder
    while try_lock(home.lock) is None:  # held until this process ends
        if ring(home.bell, WAKE):
            return 0
        time.sleep(0.05)  # the other agent is starting or leaving
    return Agent(config, bundle).run()


def _platform_for(config: NodeConfig, share: DiskShare, settings: Settings) -> Platform:
    if config.azure:
        from gpuyard.agent.azure.platform import AzureNode  # only a node on Azure pays for its imports

        return AzureNode(config, share, settings)
    return Platform(config, share, settings)


class Agent:
    def __init__(self, config: NodeConfig, bundle: Path) -> None:
        self._config = config
        self._home = config.folder
        self._name = bundle.name
        self._upkeep = Upkeep(config, bundle.name)
        self._share = self._upkeep.share
        self._settings = self._upkeep.settings()
        self._platform = _platform_for(config, self._share, self._settings)
        self._bell = Bell(self._home.bell)
        self._workers = NodeWorkers(config, bundle)
        self._inventory = Inventory(self._home, config.node, self._settings, self._workers.gpus)
        self._own = OwnRuns(self._share, config.pool, config.node, time.monotonic)
        self._heartbeat = Heartbeat(self._share, config.pool, self._home, time.monotonic)
        secrets, complain = self._platform.secrets, self._upkeep.reserve.complain
        self._beating = HeartbeatLoop(self._heartbeat, complain)
        self._executor = Executor(
            self._own.reader, secrets, self._workers, self._start_worker, self._heartbeat.was_out_at, complain
        )
        peers = NodeWatch(
            self._share, config.pool, time.monotonic, PatientReads(self._share), self._heartbeat.in_touch_since
        )
        scheduler = Scheduler(
            self._share, config.pool, config.node, peers, self._heartbeat, secrets, complain, time.monotonic
        )
        self._scheduling = SchedulerLoop(scheduler, lambda: ring(self._home.bell), complain)
        self._known: list[StoredRun] = []
        self._changed_at = self._busy_at = time.monotonic()
        self._news_at = self._inbox_at = float("-inf")
        self._is_rung = False  # by a client
        self._had_active_runs = False  # when the pool was last seen

    def run(self) -> int:
        log.info("agent %s started on %s", self._name, self._config.node)
        try:
            while self._home.lock.exists():
                self._wait(self._try_tick())
        except Finished as finished:
            return finished.status
        finally:
            self._scheduling.stop()
        return 0

    def _wait(self, pause_s: float) -> None:
        if rung := self._bell.wait(pause_s):
            self._inbox_at = float("-inf")
        if WAKE in rung:
            self._is_rung = True
            self._changed_at = self._busy_at = time.monotonic()

    def _try_tick(self) -> float:
        try:
            return self._tick()
        except OSError as error:
            self._upkeep.reserve.complain(error)
            self._heartbeat.note_failure()
            if isinstance(error, ShareAway):
                self._give_up_on_a_share_that_is_gone()
            return 0.25

    def _tick(self) -> float:
        """Returns how long to wait for the next."""
        begun = time.monotonic()
        self._workers.look()
        pool = self._scheduling.picture
        beat = self._publish(pool)
        if self._is_rung or begun - self._news_at > _NEWS_S:
            self._read_news()
            beat = self._publish(pool)
        self._scheduling.update(beat, self._settings.has_peers)
        if self._is_rung:
            self._is_rung = False
            self._scheduling.poke()
        is_idle = pool is not None and not pool.queue
        if not is_idle and (begun - self._inbox_at >= _INBOX_S or begun - self._changed_at < _INBOX_S):
            self._own.check_inbox()
            self._inbox_at = begun
        survey = self._own.survey(self._workers.workers)
        for error in survey.unreadable.values():
            self._upkeep.reserve.complain(error)
        if not any(key.run in survey.unreadable for key in self._workers.workers):
            self._heartbeat.note_attended()
        runs = [watched.run for watched in survey.runs]
        if runs != self._known:
            self._known, self._changed_at = runs, time.monotonic()

        facts = Facts(
            Node(beat),
            survey.runs,
            dict(self._workers.workers),
            survey.unreadable,
            settled=self._heartbeat.is_settled_since(begun) or not self._settings.has_peers,
        )
        if self._executor.carry_out(decide(facts)):
            return 0
        if away := [error for error in survey.unreadable.values() if isinstance(error, ShareAway)]:
            raise away[0]
        self._own.drop_served_notices(self._workers.workers)
        self._tend_platform(beat, pool)
        since = max(self._changed_at, pool.busy_since) if pool else self._changed_at
        return pause_after(since, longest_s=1.0 if runs else 2.0)

    def _publish(self, pool: PoolPicture | None) -> Beat:
        is_busy = pool is None or bool(pool.queue or self._known)
        self._inventory.refresh(self._workers.gpus, older_than_s=3 if is_busy else 60)
        beat = Beat(
            self._config.node,
            self._platform.state,
            self._inventory.current(self._workers.gpus),
            [worker.status.progress for worker in self._workers.workers.values()],
            self._name,
            self._config.home,
            queue=pool.queue if pool and pool.is_scheduler else "",
        )
        is_eager = pool and pool.is_eager(time.monotonic())
        self._beating.update(beat, _EAGER_BEAT_S if is_eager else BUSY_BEAT_S if is_busy else IDLE_BEAT_S)
        return beat

    def _read_news(self) -> None:
        if self._upkeep.has_newer_agent():
            raise Finished(loader.REPLACE_ME)
        if (settings := self._upkeep.settings()) != self._settings:
            log.info("the pool's settings have changed")
            self._settings = settings
            self._platform.adopt(settings)
            self._inventory = Inventory(self._home, self._config.node, settings, self._workers.gpus)
        self._news_at = time.monotonic()
        self._upkeep.tidy()

    def _give_up_on_a_share_that_is_gone(self) -> None:
        if self._share.is_landmark_removed():  # another share has taken its place
            raise Finished(loader.REPLACE_ME)
        patience_s = _REMOUNT_S if self._had_active_runs else self._settings.idle_s
        if self._workers.is_idle and time.monotonic() - self._busy_at > patience_s:
            raise Finished(0)

    def _tend_platform(self, beat: Beat, pool: PoolPicture | None) -> None:
        """Tell the platform how the pool stands, and exit if it says so."""
        has_workers = not self._workers.is_idle
        if has_workers or (pool and pool.queue):
            self._busy_at = time.monotonic()
        if pool is None:
            return
        self._had_active_runs = bool(pool.queue)
        runs = {run.id: run for run in pool.runs} | {run.id: run for run in self._known if run.is_placed}
        unneeded_s = time.monotonic() - self._busy_at
        view = AgentView(list(runs.values()), has_workers, unneeded_s, pool.nodes, pool.is_scheduler, pool.queue)
        if self._platform.tend(view):
            # From here on a client's ring fails, and it starts a new agent. Whoever rang before has a run listed.
            self._bell.close()
            with contextlib.suppress(OSError):
                if beat.state != "ready" or not self._may_be_needed():
                    self._beating.sign_off(beat)
                    raise Finished(0)
                self._busy_at = time.monotonic()
            self._bell = Bell(self._home.bell)

    def _may_be_needed(self) -> bool:
        share, pool = self._share, self._config.pool
        return may_move_to(share, pool) or bool(ActiveRuns(share, pool, time.monotonic).survey().runs)

    def _start_worker(self, run: StoredRun, rank: int, secrets: dict[str, str]) -> bool:
        return self._workers.hold(run, rank, self._inventory, self._settings, secrets)
