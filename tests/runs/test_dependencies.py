from unittest.mock import Mock

import pytest

from gpuyard.runs.dependencies import Dependencies
from gpuyard.runs.journal import Outcome, Step
from gpuyard.runs.reader import RunReader
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare
from gpuyard.share.records import seal
from tests.agent.values import queued


@pytest.fixture
def share(tmp_path):
    return Mock(wraps=DiskShare(tmp_path))


def store(share, name, reason=None):
    share.write({layout.RunPaths(name).plan: seal(queued(name).plan)})
    if reason:
        RunReader(share, name).append(queued(name), Step("ended", outcome=Outcome(reason)))
    else:
        share.write({layout.PoolPaths("default").marker(layout.Ticket(1, name)): b""})


def endings(dependencies, *names):
    run = queued(after=list(names))
    dependencies.look([run])
    return dependencies.informed(run).endings


@pytest.mark.parametrize(("last", "ending"), [("pruned", "succeeded"), ("exit", "failed"), ("cancelled", "cancelled")])
def test_only_the_first_to_ask_how_a_sweep_has_ended_reads_its_trials(share, last, ending):
    for number, reason in enumerate([*["succeeded"] * 19, last], 10):
        store(share, f"sweep-abcdef-{number}", reason)
    assert endings(Dependencies(share, lambda: 0), "sweep-abcdef") == {"sweep-abcdef": ending}
    share.reset_mock()
    assert endings(Dependencies(share, lambda: 0), "sweep-abcdef") == {"sweep-abcdef": ending}
    assert len(share.mock_calls) == 2


def test_many_runs_that_go_on_take_one_listing_of_their_queue(share):
    names, dependencies = [f"run{number}" for number in range(20)], Dependencies(share, lambda: 0)
    for name in names:
        store(share, name)
    endings(dependencies, *names)
    share.reset_mock()
    assert (endings(dependencies, *names), len(share.mock_calls)) == ({}, 1)
    share.remove([layout.PoolPaths("default").marker(layout.Ticket(1, "run7"))])
    store(share, "run7", "succeeded")
    assert endings(dependencies, *names) == {"run7": "succeeded"}


def test_a_view_that_may_lag_takes_a_run_for_removed_only_after_that_time(share):
    dependencies = Dependencies(share, lambda: now, lag_s=5)
    for now, found in [(0, {}), (4, {}), (5, {"gone": "removed"})]:  # noqa: B007
        assert endings(dependencies, "gone") == found
