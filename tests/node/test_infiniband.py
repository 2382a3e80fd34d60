from gpuyard.engines.registry import ENGINES
from gpuyard.node import infiniband
from gpuyard.plan.container import ContainerHost, create_arguments
from gpuyard.plan.seat import Peer, Seat
from gpuyard.plan.value import Plan
from gpuyard.plan.worker import Folders, environment

FOLDERS = Folders("/code", "/control", "/output", "/checkpoints")
PEERS = [Peer("a", "10.0.0.4", [1, 2, 3, 4]), Peer("b", "10.0.0.5", [5, 6, 7, 8])]


def test_on_azure_nccl_is_told_the_infiniband_adapters_and_not_the_ethernet_card(tmp_path):
    def add(name, layer):
        (tmp_path / name / "ports" / "1").mkdir(parents=True)
        (tmp_path / name / "ports" / "1" / "link_layer").write_text(f"{layer}\n")

    def told():
        seat = Seat(1, 0, PEERS, [0], "eth0", infiniband.azure_fabric(infiniband.infiniband_adapters(tmp_path)))
        variables = environment(Plan("run", "run", "true"), ENGINES["none"], seat, FOLDERS)
        return variables.get("NCCL_IB_HCA"), variables.get("NCCL_IB_DISABLE")

    add("mlx5_an0", "Ethernet")
    assert told() == (None, "1")
    add("mlx5_ib0", "InfiniBand")
    add("mlx5_ib1", "InfiniBand")
    assert told() == ("=mlx5_ib0,mlx5_ib1", None)


def test_a_container_gets_the_infiniband_devices_and_the_nodes_nccl_files_only_where_there_are_any():
    def arguments(**node):
        return set(
            create_arguments(Plan("run", "run", "true"), "id", "image", FOLDERS, ContainerHost("1:1", 1, 1, **node))
        )

    assert arguments(infiniband=True, nccl_files=["/etc/nccl.conf"]) - arguments() == {
        "--device=/dev/infiniband",
        "--ulimit=memlock=-1",
        "--cap-add=IPC_LOCK",
        "--mount=type=bind,source=/etc/nccl.conf,target=/etc/nccl.conf,readonly",
    }
    assert "--cap-drop=NET_RAW" in arguments()


def test_a_container_gets_the_nodes_nccl_settings_unless_they_are_a_graph_of_all_its_gpus(tmp_path):
    (tmp_path / "etc").mkdir()
    settings = tmp_path / "etc/nccl.conf"
    assert infiniband.nccl_files([], tmp_path) == []
    settings.write_text("NCCL_IB_GID_INDEX=3\n")
    assert infiniband.nccl_files([], tmp_path) == [str(settings)]
    settings.write_text("NCCL_TOPO_FILE=/opt/microsoft/ncv4/topo.xml\nNCCL_GRAPH_FILE=/opt/microsoft/ncv4/graph.xml\n")
    assert infiniband.nccl_files([], tmp_path) == []
    assert infiniband.nccl_files(["mlx5_ib0"], tmp_path) == [str(settings)]
