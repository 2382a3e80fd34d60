def test_with_no_client_a_run_moves_to_its_next_pool_after_its_queue_timeout(project):
    pool = {"runtime": "host", "gpus": 1}
    project.stack("local", provider="local", pools={"first": pool, "second": pool})
    project.job("echo holding; sleep 600", pool="first")
    project.until_logged(project.submit(), "holding")
    project.job("echo on $GPUYARD_NODE", pool=["first", "second"], queue_timeout="2s")
    run = project.submit()
    project.until_logged(run, "on ")
    state = project.json("wait", run)
    assert (state["state"], [attempt["pool"] for attempt in state["history"]]) == ("succeeded", ["second"])
    assert "It moved from pool first to second. It did not start within its queue_timeout" in state["warnings"][0]
