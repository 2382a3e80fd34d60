"""Into a worker on a node of a scale set."""

import time

from tests.client.attach.test_forward import announced, page
from tests.client.attach.test_shell import through_its_config
from tests.support.docker import IMAGE
from tests.support.project import until
from tests.support.sshd import free_port
from tests.support.terminal import Terminal

IDLE_S = 5


def test_dev_grows_the_pool_lets_people_in_and_leaves_no_node_when_forgotten(cloud, project, dockerd):
    cloud.use_ssh()
    cloud.with_agents, cloud.docker = True, dockerd
    cloud.declare(runtime="docker", max=1, idle="5s")
    project.job("exit 1", image=IMAGE, secrets=["TOKEN"])
    terminal = Terminal(project, "dev", "--idle", f"{IDLE_S}s", env={"TOKEN": "s3cret-of-dev"})
    run = terminal.expect(r"\((\S+)\) code [$#]")[1]
    (vm,), port = cloud.vms, free_port()
    project.write("index.html", "edited")
    until(lambda: terminal.ask("cat index.html") == "edited")
    terminal.type(f"echo made >made.txt; python3 -m http.server --bind 127.0.0.1 {port}\n")

    tunnel = project.start("forward", run, port, "--json")
    assert page(announced(tunnel)["url"]) == "edited"
    assert through_its_config(project, run, "sh -c 'echo $TOKEN $PWD'") == "job.yaml\ns3cret-of-dev /gpuyard/code\n"
    assert f"HostKeyAlias {vm.vm_id}" in (project.scratch / "editor-config").read_text()

    terminal.client.kill()  # the laptop is gone
    time.sleep(IDLE_S + 2)
    assert vm.is_busy, "its GPU is at work"
    load = vm.gpus.folder / "gpus"
    load.write_text(load.read_text().replace(", 87, ", ", 0, "))
    cloud.until_nodes(0)
    project.finish(tunnel)
    state = project.json("status", run)
    assert (state["state"], state["warnings"]) == ("succeeded", [f"It ended, since it was idle for {IDLE_S}s."])
    project.run("fetch", run, "--out", "results")
    assert [path.name for path in (project.root / "results" / "workdir").iterdir()] == ["made.txt"]
