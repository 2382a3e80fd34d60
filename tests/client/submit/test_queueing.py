import errno
import itertools
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuyard import api
from gpuyard.client.listener import Listener
from gpuyard.client.stack import StackClient
from gpuyard.client.submit import keys, queueing
from gpuyard.client.submit.enqueue import submit
from gpuyard.client.submit.interrupts import InterruptedLate
from gpuyard.client.submit.prepare import prepare
from gpuyard.errors import HostError
from gpuyard.pools.gates import clear_gate
from gpuyard.share import layout
from gpuyard.share.disk import remove_tree
from gpuyard.spec.project import select_target
from tests.client.idle_pool import PATHS

TRACES = ("runs", "history", "secrets", "keys", PATHS.active)


class Killed(BaseException):
    """Nothing catches it, so the client makes no further call."""


@pytest.fixture
def submission(idle, monkeypatch):
    """Prepares a job once. Each call of the result submits it, and runs `fault` before the call of that number."""
    monkeypatch.setattr(queueing, "_RUNS_A_CALL", 2)
    monkeypatch.setattr(keys, "KEY_PATIENCE_S", 0)
    monkeypatch.setattr(keys, "_LOOK_S", 0)
    monkeypatch.setenv("TOKEN", "secret")

    def prepared_with(runs, key=None):
        idle.project.job("true", secrets=["TOKEN"], **({"sweep": {"N": list(range(runs))}} if runs > 1 else {}))
        client = StackClient(select_target(None), Listener())
        prepared = prepare(client, None, key=key)

        def attempt(number=None, fault=None):
            calls = itertools.count()
            idle.before = lambda *call: fault(*call) if next(calls) == number else None
            return submit(client, prepared)

        attempt()
        clear(idle)
        return attempt

    return prepared_with


def clear(idle):
    for folder in (*TRACES, PATHS.gate_claims):
        remove_tree(idle.share.root / folder)


def press(*_):
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("runs", [1, 5])
def test_ctrl_c_at_any_call_queues_all_runs_or_leaves_no_trace_and_tells_which(idle, submission, runs):
    attempt, outcomes = submission(runs, key="commit"), set()
    for number in itertools.count():
        try:
            attempt(number, press)
            break
        except InterruptedLate as late:
            outcomes.add("all" if late.is_certain else "unknown")
            assert len(idle.queued()) == len(idle.files("secrets")) == runs
        except KeyboardInterrupt:
            outcomes.add("none")
            assert idle.files(*TRACES) == []
        clear(idle)
    assert outcomes == {"all", "none"}


@pytest.mark.parametrize("runs", [1, 5])
def test_a_client_killed_within_any_call_queues_all_runs_or_none_and_its_key_then_makes_each_once(
    idle, submission, runs
):
    def kill(call, argument):
        if call == "write":
            idle.share.write(dict(list(argument.items())[:-1]))
        raise Killed

    attempt, counts = submission(runs, key="commit"), set()
    for number in itertools.count():
        try:
            attempt(number, kill)
            break
        except Killed:
            counts.add(len(idle.queued()))
        selection, _ = attempt()
        assert sorted(set(idle.queued())) == [plan.id for plan in selection.plans]
        assert len(idle.files("secrets")) == runs
        clear(idle)
    assert counts == {0, runs}


def test_a_share_that_fills_up_leaves_nothing_of_a_sweep(idle, submission):
    def fill(call, argument):
        if call == "write" and any(path.endswith("-3/plan.json") for path in argument):
            raise OSError(errno.ENOSPC, "No space left on device")

    submission(5)
    idle.before = fill
    assert "No space left" in idle.cli("train", "--detach", status=3).err
    assert idle.files(*TRACES) == []


def test_a_client_that_was_given_up_for_dead_queues_nothing_when_it_comes_back(idle, submission):
    def give_up(*_):
        for gate in layout.gates(idle.share.names(PATHS.active)):
            if idle.share.claim(PATHS.gate_claim(gate)):
                clear_gate(idle.share, PATHS.pool, gate, None)

    attempt, refusals = submission(5), 0
    for number in range(25):
        try:
            attempt(number, give_up)
            assert len(idle.queued()) == 5
        except HostError as error:
            refusals += "given up" in error.message
            assert idle.files(*TRACES) == []
        clear(idle)
    assert refusals > 5


def test_a_key_queues_every_run_after_a_client_that_was_given_up_wrote_more_plans(idle, submission):
    def give_up(call, argument):
        if call == "write" and any(path.endswith("-3/plan.json") for path in argument):
            (gate,) = layout.gates(idle.share.names(PATHS.active))
            clear_gate(idle.share, PATHS.pool, gate, None)

    submission(5)
    idle.before = give_up
    assert "given up" in idle.cli("train", "--detach", "--key", "commit", status=3).err
    idle.before = lambda *_: None
    idle.submit("--key", "commit")
    assert len(idle.queued()) == 5


def test_the_api_submits_a_sweep_from_a_thread_that_is_not_the_main_one(idle):
    idle.project.job("true", sweep={"N": [1, 2]})
    with ThreadPoolExecutor(1) as threads:
        runs = threads.submit(api.submit_sweep).result()
    assert [run.id for run in runs] == idle.queued() != []


def test_ctrl_c_too_late_names_the_sweep_on_the_command_line_and_in_the_api(idle, capsys):
    idle.project.job("true", sweep={"N": [1, 2]})
    idle.before = lambda call, paths: press() if call == "remove" and "/gate-" in paths[0] else None
    said = idle.cli("train", status=130).out
    sweep = layout.sweep_of(idle.queued()[0])
    assert f"Interrupted too late: {sweep} is submitted." in said
    assert f"gpuyard cancel {sweep}" in said
    with pytest.raises(KeyboardInterrupt, match="is submitted"):
        api.submit_sweep("job.yaml")
    assert len(idle.queued()) == 4


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_real_client_stopped_amid_a_thousand_runs_queues_none_and_that_is_said(idle, how):
    idle.project.job("true", sweep={"N": list(range(1000))})
    client = idle.project.start("train", "--detach")
    while len(idle.share.names("runs")) < 100:
        assert client.poll() is None, client.communicate()
    client.send_signal(how)
    said = idle.project.finish(client, status=None).stdout
    if idle.queued():
        assert len(idle.files("history")) == 1000  # this process stood still until the client was through
        assert "Nothing" not in said
        return
    listing = idle.cli("runs", "--json")
    assert listing.out.strip() == "[]"
    if how == signal.SIGINT:
        assert (client.returncode, said.strip(), idle.files(*TRACES)) == (
            130,
            "Interrupted. Nothing was submitted.",
            [],
        )
    else:
        assert "is not complete, so none of its runs is queued" in " ".join(listing.err.split())
        sweep = layout.sweep_of(idle.share.names("runs")[0])
        assert "is not complete" in idle.cli("status", sweep, status=2).err


def test_a_run_that_is_found_by_its_key_can_be_followed_to_its_later_pools(idle):
    pool = {"runtime": "host"}
    idle.project.stack("local", provider="local", pools={"first": pool, "second": pool})
    idle.project.job("true", pool=["first", "second"])
    client = StackClient(select_target(None), Listener())
    prepared = prepare(client, None, key="commit")
    submit(client, prepared)
    found, is_new = submit(client, prepared)
    assert (is_new, [pool.name for pool in found.pools]) == (False, ["first", "second"])
