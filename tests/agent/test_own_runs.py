from dataclasses import replace

from gpuyard.agent.own_runs import OwnRuns
from gpuyard.plan.value import Fallback, Plan, Shape
from gpuyard.pools.inbox import Notice
from gpuyard.runs.journal import Cancel, Exit, Move
from gpuyard.runs.reader import RunReader
from gpuyard.runs.transitions import placed_on
from gpuyard.share.disk import DiskShare
from gpuyard.share.layout import PoolPaths, RunPaths
from gpuyard.share.records import seal


def test_a_run_is_followed_while_a_rank_here_is_unfinished_and_not_for_ever_after(tmp_path):
    share, reader, now = DiskShare(tmp_path), RunReader(DiskShare(tmp_path), "run"), 0
    share.write({RunPaths("run").plan: seal(Plan("run", "run", "true", shape=Shape(2, 1)))})
    reader.append(reader.read(), placed_on(reader.read(), ["a", "b"]))
    share.write({Notice("a", "run", 1).path("gpu"): b""})
    own = OwnRuns(share, "gpu", "a", lambda: now)

    def followed():
        own.check_inbox()
        return [watched.run.id for watched in own.survey([]).runs]

    assert followed() == ["run"]
    share.remove(["pools"])
    now = 1000
    assert followed() == ["run"]
    reader.report(1, 0, Exit("succeeded"))
    assert followed() == followed() == ["run"]
    now = 2000
    assert followed() == []


def test_a_node_sees_for_itself_that_a_trials_sweep_is_cancelled(tmp_path):
    share, trial = DiskShare(tmp_path), "sweep-abcdef-1"
    share.write({RunPaths(trial).plan: seal(Plan(trial, "trial", "true")), Notice("a", trial, 1).path("gpu"): b""})
    own = OwnRuns(share, "gpu", "a", lambda: 0)
    own.check_inbox()
    assert own.survey([]).runs[0].run.cancel is None
    share.write({PoolPaths("gpu").sweep_cancel("sweep-abcdef", "ada"): b""})
    assert own.survey([]).runs[0].run.cancel == Cancel("ada")


def test_a_run_that_has_moved_on_is_left_to_the_next_pools_node_of_the_same_name(tmp_path):
    share, reader = DiskShare(tmp_path), RunReader(DiskShare(tmp_path), "run")
    plan = Plan("run", "run", "true", pool="spot", fallbacks=[Fallback("regular")])
    share.write({RunPaths("run").plan: seal(plan)})
    reader.append(reader.read(), replace(placed_on(reader.read(), ["a"]), moves=[Move("spot", "regular", "evicted")]))

    def followed_in(pool):
        share.write({Notice("a", "run", 1).path(pool): b""})
        own = OwnRuns(share, pool, "a", lambda: 0)
        own.check_inbox()
        return [watched.run.id for watched in own.survey([]).runs]

    assert (followed_in("spot"), followed_in("regular")) == ([], ["run"])
