from dataclasses import replace

from gpuyard.client.listener import Listener
from gpuyard.client.stack import StackClient
from gpuyard.client.states import retire
from gpuyard.plan.value import Fallback, Login, Plan
from gpuyard.runs.journal import Move, Step
from gpuyard.runs.reader import RunReader
from gpuyard.share import layout
from gpuyard.share.records import seal
from gpuyard.spec.project import select_target


def test_a_client_that_ends_a_moved_run_removes_the_password_that_only_its_first_pool_needed(idle):
    idle.project.stack("local", provider="local", pools={"first": {"runtime": "host"}, "second": {"runtime": "host"}})
    client, paths = StackClient(select_target(None), Listener()), layout.RunPaths("run")
    plan = Plan("run", "run", "true", pool="first", fallbacks=[Fallback("second")])
    plan = replace(plan, login=Login("r.example", "me", "PASSWORD"))
    ended = Step("ended", 2, moves=[Move("first", "second", "It waited too long.")])
    idle.share.root.mkdir(parents=True)
    idle.share.write({paths.plan: seal(plan), paths.step(2): seal(ended)})
    pool = client.pools["first"]
    pool.secrets.put(["run"], {"PASSWORD": "password"})
    run = RunReader(idle.share, "run").read()
    assert run.plan.secret_names == []

    retire(client.select(pool, [plan]).only(run))
    assert pool.secrets.get("run") is None
