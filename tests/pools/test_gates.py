import os
import time

import pytest

from gpuyard.plan.value import Plan
from gpuyard.pools.active import ActiveRuns
from gpuyard.pools.gates import ABANDONED_S
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare
from gpuyard.share.records import seal
from gpuyard.share.secrets import ShareSecrets

PATHS, GATE = layout.PoolPaths("default"), layout.Gate("0a", "sweep-abcdef")


class Queue:
    """A gate with 40 runs behind it."""

    def __init__(self, root):
        self.share, self.now = DiskShare(root), 0
        self.active = ActiveRuns(self.share, "default", lambda: self.now)
        self.share.write({PATHS.gate(GATE): b""})
        for number in range(1, 41):
            self.add(number, f"sweep-abcdef-{number:02d}")

    def add(self, number, run):
        ticket, plan = layout.Ticket(number, run), seal(Plan(run, "name", "true"))
        self.share.write({PATHS.marker(ticket): b"", layout.history_entry(ticket): b"", f"runs/{run}/plan.json": plan})
        ShareSecrets(self.share).put([run], {"TOKEN": "secret"})

    def tend(self, after_s=0):
        self.now += after_s
        for _ in range(3):
            for name in self.active.survey().abandoned:
                self.active.retire(name, ShareSecrets(self.share))

    @property
    def files(self):
        return [entry.path for entry in self.share.walk("") if entry.kind == "file"]


@pytest.fixture
def queue(tmp_path):
    return Queue(tmp_path)


def test_runs_behind_a_gate_are_not_read_until_it_is_gone(queue):
    queue.add(41, "other-cd")
    assert [watched.run.id for watched in queue.active.survey().runs] == queue.active.listed == ["other-cd"]
    queue.share.remove([PATHS.gate(GATE)])
    assert queue.active.survey().runs[0].run.id == "sweep-abcdef-01"


def test_an_abandoned_sweep_is_cleared_with_its_secrets_and_the_gate_last(queue):
    before = queue.files
    queue.tend()
    queue.tend(ABANDONED_S - 1)
    assert queue.files == before
    queue.now += 2
    queue.active.retire(*queue.active.survey().abandoned, ShareSecrets(queue.share))
    assert PATHS.gate(GATE) in queue.files != before
    queue.tend()
    assert queue.files == queue.share.names("runs") == queue.share.names("pools/default/gates") == []


def test_a_new_agent_sees_from_a_later_marker_that_a_gate_is_old(queue):
    os.utime(queue.share.root / PATHS.gate(GATE), (0, 0))
    queue.add(41, "other-cd")
    queue.tend()
    assert queue.share.names("runs") == ["other-cd"]


def test_a_gate_that_its_client_has_claimed_gets_its_whole_time_again(queue):
    before = queue.files
    queue.tend()
    queue.share.claim(PATHS.gate_claim(GATE))
    queue.tend(ABANDONED_S + 1)
    assert queue.files == before
    queue.tend(ABANDONED_S + 1)
    assert queue.files == []


def test_nothing_is_cleared_if_the_client_finished_after_the_survey(queue):
    queue.tend()
    queue.now += ABANDONED_S + 1
    (sweep,) = queue.active.survey().abandoned
    queue.share.remove([PATHS.gate(GATE)])
    queue.active.retire(sweep, ShareSecrets(queue.share))
    assert len(queue.share.names("runs")) == 40


def test_one_name_cancels_a_sweep_and_no_other_run(queue):
    queue.add(0, "other-cd")
    queue.share.remove([PATHS.gate(GATE)])
    queue.share.write({PATHS.sweep_cancel("sweep-abcdef", "Zoë@host"): b""})
    *trials, other = (watched.run for watched in queue.active.survey().runs)
    assert (other.cancel, {trial.cancel.by for trial in trials}) == (None, {"Zoë@host"})


def test_a_marker_with_no_plan_is_abandoned_once_a_much_later_run_is_queued(queue):
    marker = PATHS.marker(layout.Ticket(90, "half"))
    queue.share.write({marker: b""})
    queue.add(91, "soon-after")
    assert "half" not in queue.active.survey().abandoned
    os.utime(queue.share.root / marker, (0, time.time() - ABANDONED_S - 60))
    queue.add(92, "much-later")
    assert "half" in queue.active.survey().abandoned
