import pytest

from gpuyard.plan.value import Fallback, Login, Origin, Plan
from gpuyard.pools.active import ActiveRuns
from gpuyard.runs.journal import Move, Step
from gpuyard.runs.reader import RunReader
from gpuyard.runs.transitions import placed_on
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare
from gpuyard.share.records import seal
from gpuyard.share.secrets import ShareSecrets

RUN = layout.RunPaths("run")


class Pool:
    """One run is placed on the node `a`, and has been read."""

    def __init__(self, root):
        self.share, self.now = DiskShare(root), 0
        self._active = ActiveRuns(self.share, "gpu", lambda: self.now)
        self.share.write({layout.PoolPaths("gpu").marker(layout.Ticket(1, "run")): b""})
        self.submit(at=1, node="a")
        assert self.seen() == [(1, ["a"])]

    def submit(self, at, node=None):
        self.share.write({RUN.plan: seal(Plan("run", "run", "true", origin=Origin(submitted_at=at)))})
        if node:
            reader = RunReader(self.share, "run")
            reader.append(reader.read(), placed_on(reader.read(), [node]))

    def seen(self):
        return [(one.run.plan.origin.submitted_at, one.run.step.nodes) for one in self._active.survey().runs]


@pytest.fixture
def pool(tmp_path):
    return Pool(tmp_path)


def test_a_removed_run_is_not_taken_for_the_next_one_with_its_id(pool):
    pool.share.remove([RUN.folder])
    assert pool.seen() == []
    pool.submit(at=2)
    assert pool.seen() == [(2, [])]


@pytest.mark.parametrize(("after_s", "node"), [(1, None), (60, "b")])
def test_a_run_that_is_replaced_between_two_looks_is_read_anew(pool, after_s, node):
    pool.share.remove([RUN.folder])
    pool.submit(at=2, node=node)
    pool.now += after_s
    assert pool.seen() == [(2, [node] if node else [])]


def test_neither_a_stale_listing_nor_a_damaged_plan_takes_back_what_was_seen(pool):
    pool.share.remove([RUN.records])
    assert pool.seen() == [(1, ["a"])]
    pool.share.write({RUN.plan: b""})
    assert pool.seen() == [(1, ["a"])]


def test_the_registrys_password_is_removed_when_a_run_ends_in_a_later_pool_without_containers(tmp_path):
    share = DiskShare(tmp_path)
    plan = Plan("run", "run", "true", pool="gpu", login=Login("r.example", "me", "P"), fallbacks=[Fallback("host")])
    ended = Step("ended", 2, moves=[Move("gpu", "host", "It waited too long.")])
    marker = layout.PoolPaths("host").marker(layout.Ticket(1, "run"))
    share.write({RUN.plan: seal(plan), RUN.step(2): seal(ended), marker: b""})
    secrets, active = ShareSecrets(share), ActiveRuns(share, "host", lambda: 0)
    secrets.put(["run"], {"P": "password"})
    active.survey()
    active.retire("run", secrets)
    assert secrets.get("run") is None
