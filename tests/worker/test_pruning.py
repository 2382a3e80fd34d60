import errno
import threading
from types import SimpleNamespace

import pytest

from gpuyard.node.home import NodeConfig
from gpuyard.plan.value import Plan, Search
from gpuyard.runs.journal import Held
from gpuyard.share.disk import DiskShare
from gpuyard.share.layout import SweepPaths
from gpuyard.worker import pruning
from gpuyard.worker.folder import Assignment
from tests.support.project import until

SCORES = SweepPaths("sweep").scores


class Troubled(DiskShare):
    def __init__(self, root):
        super().__init__(root)
        self.trouble = lambda: None
        self.listings = 0

    def names(self, folder):
        self.trouble()
        self.listings += 1
        return super().names(folder)

    def write(self, files, private=False):
        self.trouble()
        super().write(files, private)

    def add(self, *names):
        super().write({f"{SCORES}/{name}": b"" for name in names})

    def own(self):
        return {name for name in super().names(SCORES) if name.startswith("1_")}


@pytest.fixture
def share(tmp_path, monkeypatch):
    monkeypatch.setattr(pruning, "_PAUSE_S", 0.01)
    return Troubled(tmp_path)


def pruner_on(share, attempt=1, azure=None, is_watching=True):
    search = Search(metric="loss", lowest=True, stop_early=True)
    plan = Plan("sweep-1", "sweep", "true", sweep="sweep", search=search)
    config = NodeConfig(str(share.root), "gpu", "a", "", azure=azure or {})
    pruner = pruning.Pruner(Assignment("id", config, plan, attempt, Held("", [], []), []), share, lambda: None)
    if is_watching:
        threading.Thread(target=pruner.watch, daemon=True).start()
    return pruner


def report(pruner, *steps):
    pruner.take("own", [{"step": step, "loss": 5} for step in steps])


def test_a_trial_that_was_first_at_a_rung_is_pruned_by_one_that_comes_later_and_records_no_more(share):
    report(pruner := pruner_on(share), 2)
    until(lambda: share.listings)
    share.add("2_2_1")
    report(pruner, 4)
    assert "loss 5 at step 2, where 1 of 2" in until(lambda: pruner.verdict).message
    report(pruner, 6)
    assert (pruner.finish("pruned"), share.own()) == ([], {"1_2_5"})


def test_steps_that_start_again_in_each_epoch_do_not_bring_back_the_first_epochs_rungs(share):
    (pruner := pruner_on(share, is_watching=False)).take("own", [{"step": 1, "loss": 5}, {"step": 3, "loss": 5}])
    pruner._look()
    share.add("2_3_1")
    report(pruner, 1, 3, 4)
    pruner._due_at = 0
    pruner._look()
    assert pruner.verdict is None


def test_total_steps_says_nothing_of_a_trial_that_counts_epochs(share):
    share.add("2_1_1")
    (pruner := pruner_on(share)).take("own", [{"epoch": 1, "loss": 5, "total_steps": 10_000}])
    assert until(lambda: pruner.verdict).reason == "pruned"


def test_a_trial_that_ends_by_itself_records_every_rung_and_its_last_step(share):
    report(pruner := pruner_on(share), *range(1, 11))
    assert (pruner.finish("succeeded"), share.own()) == ([], {"1_1_5", "1_3_5", "1_9_5", "1_10_end"})


def test_a_later_attempt_keeps_its_rungs_though_it_reports_before_the_share_answers(share):
    share.add("1_1_7", "1_3_6")
    share.trouble = (answers := threading.Event()).wait
    report(pruner := pruner_on(share, attempt=2), *range(5, 11))
    answers.set()
    pruner.finish("exit")
    assert share.own() == {"1_1_7", "1_3_6", "1_9_5"}


def test_a_share_that_hangs_holds_up_neither_the_reports_nor_the_end(share, monkeypatch):
    monkeypatch.setattr(pruning, "_LAST_SCORES_S", 0.01)
    share.trouble = (answers := threading.Event()).wait
    report(pruner := pruner_on(share), 1, 2, 3)
    assert (pruner.finish("succeeded"), pruner.verdict) == ([], None)
    answers.set()


@pytest.mark.parametrize("recovers", [True, False])
def test_a_share_that_fails_is_asked_again_and_is_a_warning_if_it_never_answers(share, recovers):
    failures = []

    def fail():
        if len(failures) < 3 or not recovers:
            failures.append(1)
            raise OSError(errno.EIO, "Input/output error")

    share.add("2_1_1")
    share.trouble = fail
    report(pruner := pruner_on(share), 1)
    until(lambda: pruner.verdict if recovers else len(failures) > 3)
    assert ["out of reach" in text for text in pruner.finish("succeeded")] == ([] if recovers else [True])


def test_on_azure_ten_hours_of_a_report_every_five_seconds_take_few_listings(share, monkeypatch):
    pruner, now = pruner_on(share, azure={"size": "any"}, is_watching=False), SimpleNamespace(s=0)
    monkeypatch.setattr(pruning, "time", SimpleNamespace(monotonic=lambda: now.s))
    for now.s in range(5, 36_000, 5):
        report(pruner, now.s)
        pruner._look()
    assert 10 < share.listings < 250


@pytest.mark.parametrize(
    ("rows", "advice"),
    [
        ([{"step": 1, "val_loss": 1}], "never reported `loss`. Set `search.metric`"),
        ([{"loss": 1}, {"step": 0, "loss": 1}], "with no `step` or `epoch` above 0"),
        ([{"step": 7, "loss": 1}], "at the same steps"),
        ([{"step": 7, "loss": 1}, {"step": 1, "loss": 1}], "had gone back"),
        ([{"step": 7, "loss": 1, "total_steps": 10_000}], "no rung from step 100 on"),
    ],
)
def test_a_trial_that_could_not_be_judged_says_what_to_do(share, rows, advice):
    share.add("2_5_1", "3_6_1")
    (pruner := pruner_on(share)).take("own", rows)
    if "same" in advice:
        until(lambda: share.listings)
    assert [advice in warning for warning in pruner.finish("succeeded")] == [True]
