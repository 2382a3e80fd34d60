import json
import os
import shutil
import subprocess
import sys

import pytest

from gpuyard.engines.registry import ENGINES
from gpuyard.engines.spark import FIELD
from gpuyard.node import network
from gpuyard.plan.seat import Peer, Seat
from gpuyard.plan.value import Plan
from gpuyard.plan.worker import Folders, environment

FOLDERS = Folders("/code", "/control", "/output", "/checkpoints")
PEERS = [Peer("a", "10.0.0.4", [1, 2, 3, 4]), Peer("b", "10.0.0.5", [5, 6, 7, 8])]
NODE = """
ip link set lo up
ip link add docker0 type bridge && ip address add 172.17.0.1/16 dev docker0 && ip link set docker0 up
ip link add enP1s1 type veth peer name ib9 && ip link set enP1s1 up && ip link set ib9 up
ip address add 10.0.0.4/24 dev enP1s1
"""


def found_on_a_node(more="", address="", interface=None):
    """Real interfaces, in a network namespace from which nothing leads out."""
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("needs root and iproute2")
    code = f"import json; from gpuyard.node.network import find; print(json.dumps(find({address!r}, {interface!r})))"
    command = ["unshare", "--net", "sh", "-ec", f'{NODE}{more}\nexec "$@"', "sh", sys.executable, "-c", code]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def test_of_lo_docker0_and_one_not_named_eth0_nccl_and_gloo_are_told_the_last():
    address, interface = found_on_a_node()
    told = environment(Plan("run", "run", "true"), ENGINES["none"], Seat(1, 0, PEERS, [], interface), FOLDERS)
    assert (address, told["NCCL_SOCKET_IFNAME"], told["GLOO_SOCKET_IFNAME"]) == ("10.0.0.4", "=enP1s1", "enP1s1")


@pytest.mark.parametrize(
    ("route", "given", "expected"),
    [
        ("ip route add default dev ib9", {}, ["10.9.0.4", "ib9"]),
        ("ip route add default dev enP1s1", {}, ["10.0.0.4", "enP1s1"]),
        ("ip route add default dev enP1s1", {"address": "10.9.0.4"}, ["10.9.0.4", "ib9"]),
        ("", {"address": "10.0.0.4", "interface": "ib9"}, ["10.9.0.4", "ib9"]),
    ],
)
def test_the_pools_interface_wins_over_the_one_of_ssh_and_that_over_the_default_route(route, given, expected):
    assert found_on_a_node(f"ip address add 10.9.0.4/24 dev ib9\n{route}", **given) == expected


@pytest.mark.parametrize(
    ("more", "given", "expected"),
    [
        ("", {"address": "fd00:9::4"}, ["fd00:9::4", "ib9"]),
        ("", {"interface": "ib9"}, ["fd00:9::4", "ib9"]),
        ("", {"address": "fe80::4%ib9"}, ["fd00:9::4", "ib9"]),
        ("", {"address": "::1"}, ["::1", "lo"]),
        ("ip -6 route add default dev ib9", {}, ["fd00:9::4", "ib9"]),
        ("ip address flush dev enP1s1", {}, ["fd00:9::4", "ib9"]),
        ("ip address add fd00:9::5/64 dev ib9 nodad preferred_lft 0", {"interface": "ib9"}, ["fd00:9::4", "ib9"]),
        ("ip address add 10.9.0.4/24 dev ib9", {"interface": "ib9"}, ["10.9.0.4", "ib9"]),
        ("ip address add 10.9.0.4/24 dev ib9", {"address": "fd00:9::4"}, ["fd00:9::4", "ib9"]),
    ],
)
def test_an_interface_is_found_by_ipv6_as_by_ipv4(more, given, expected):
    assert found_on_a_node(f"ip address add fd00:9::4/64 dev ib9 nodad\n{more}", **given) == expected


def test_spark_is_told_ipv6_addresses_in_brackets_but_its_launcher_dials_them_bare():
    seat = Seat(1, 1, [Peer("a", "fd00::4", [1, 2, 3, 4]), Peer("b", "fd00::5", [5, 6, 7, 8])], [])
    spark, plan = ENGINES["spark"], Plan("run", "run", "true", extra={FIELD: {}})
    told, settings = spark.variables(seat), json.loads(spark.launcher(plan, seat).files["seat.json"])
    assert (told["SPARK_MASTER_URL"], told["SPARK_LOCAL_HOSTNAME"]) == ("spark://[fd00::4]:2", "[fd00::5]")
    assert (settings["host"], settings["master"]) == ("[fd00::5]", "fd00::4")


def test_an_interface_that_the_node_lacks_is_named_with_those_that_it_has():
    with pytest.raises(OSError, match=r"no interface eth0 .* it has lo, enP1s1"):
        network.choose({"lo": ["127.0.0.1"], "enP1s1": ["10.0.0.4"]}, None, "", "eth0")


def test_workers_are_told_their_interface_and_peers_but_a_users_own_value_wins(project):
    project.job(
        'echo "$NCCL_SOCKET_IFNAME $GLOO_SOCKET_IFNAME $GPUYARD_HOSTS"',
        workers=2,
        env={"NCCL_SOCKET_IFNAME": "^docker"},
    )
    assert project.log(project.json("train")["id"], rank=1) == "^docker lo 127.0.0.1,127.0.0.1\n"
