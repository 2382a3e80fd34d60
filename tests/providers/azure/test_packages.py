"""Packages on a pool that grows from zero."""

from uv import find_uv_bin

from tests.support.index import Index


def test_a_pool_that_grew_from_zero_again_installs_nothing(cloud, project, gpuyard):
    cloud.with_agents = True
    cloud.declare(runtime="host", max=1, idle="1s")
    with Index() as index:
        index.add("alpha", "1.0")
        path = f"{find_uv_bin().rpartition('/')[0]}:/usr/bin:/bin"
        project.job("alpha", packages=["alpha"], env={"PIP_INDEX_URL": index.url, "PATH": path})
        first = gpuyard("train --json").json
        cloud.until_nodes(0)
        assert index.requests
        index.requests.clear()
        second = gpuyard("train --json").json
        assert (project.log(second["id"]), index.requests) == ("alpha 1.0\n", [])
    assert first["history"][0]["nodes"] != second["history"][0]["nodes"]
