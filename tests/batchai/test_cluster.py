import json

import pytest

from gpuyard.batchai.convert import convert
from gpuyard.batchai.job import Destination
from gpuyard.infra.boot import MOUNTS
from gpuyard.spec.azure.sizes import catalog
from gpuyard.spec.stack import load_stack

SUBNET = (
    "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g"
    "/providers/Microsoft.Network/virtualNetworks/n/subnets/s"
)


@pytest.fixture
def imported(tmp_path):
    """Returns the stack as gpuyard reads it back, and the notes as one text."""

    def run(**properties):
        (tmp_path / "GPU_1.json").write_text(json.dumps({"location": "West Europe", "properties": properties}))
        converted = convert(tmp_path / "GPU_1.json", Destination())
        (tmp_path / "Pulumi.new.yaml").write_text(converted.text)
        return load_stack(tmp_path / "Pulumi.new.yaml"), "\n".join(converted.notes)

    return run


def test_a_cluster_becomes_a_stack_with_a_pool_and_shares_and_without_its_passwords(imported):
    key = {"accountKey": "M4rker-key"}
    stack, notes = imported(
        vmSize="STANDARD_NC24r",
        vmPriority="LowPriority",
        subnet={"id": SUBNET},
        scaleSettings={"autoScale": {"minimumNodeCount": 0, "maximumNodeCount": 6, "initialNodeCount": 1}},
        virtualMachineConfiguration={"imageReference": {"offer": "UbuntuServer", "sku": "16.04-LTS"}},
        userAccountSettings={"adminUserName": "ada", "adminUserPassword": "M4rker-password"},
        nodeSetup={
            "setupTask": {
                "commandLine": "bash $AZ_BATCHAI_MOUNT_ROOT/afs/setup.sh M4rker-key",
                "environmentVariables": [{"name": "MODE", "value": "a b"}],
                "secrets": [{"name": "HIDDEN", "value": "M4rker-secret"}],
            },
            "mountVolumes": {
                "azureFileShares": [{"azureFileUrl": "https://a/sets", "relativeMountPath": "afs", "credentials": key}],
                "azureBlobFileSystems": [{"containerName": "images", "relativeMountPath": "bfs"}],
                "fileServers": [{"fileServer": {"id": "/fileServers/big"}, "relativeMountPath": "nfs"}],
            },
            "performanceCountersSettings": {"appInsightsReference": {"instrumentationKey": "M4rker-insights"}},
        },
    )
    pool = stack.pools["gpu-1"]
    assert (pool.size, pool.min, pool.max, pool.spot) == ("Standard_NC64as_T4_v3", 0, 6, True)
    assert (stack.location, stack.network.subnet, stack.ssh.user) == ("westeurope", SUBNET, "ada")
    assert {name: share.protocol for name, share in stack.shares.items()} == {
        "work": "smb",
        "sets": "smb",
        "big": "nfs",
    }
    assert list(stack.containers) == ["images"]
    assert f'ln -sfn {MOUNTS}/sets "$AZ_BATCHAI_MOUNT_ROOT/afs"\n' in pool.setup
    assert 'export MODE="a b"\nbash $AZ_BATCHAI_MOUNT_ROOT/afs/setup.sh' in pool.setup
    assert "M4rker" not in stack.model_dump_json() + notes
    for word in ["retired", "no InfiniBand", "initialNodeCount", "virtualMachine", "performanceCounters", "HIDDEN"]:
        assert word in notes


def test_a_fixed_cluster_stays_fixed_with_a_word_on_the_bill(imported):
    stack, notes = imported(vmSize="Standard_NC4as_T4_v3", scaleSettings={"manual": {"targetNodeCount": 2}})
    assert (stack.pools["gpu-1"].min, stack.pools["gpu-1"].max, stack.pools["gpu-1"].spot) == (2, 2, False)
    assert "billed while idle" in notes
    assert "vmSize" not in notes


def test_every_retired_size_gets_one_that_can_be_used(imported):
    for size in catalog().values():
        if size.status == "retired":
            stack, notes = imported(vmSize=size.name)
            assert stack.size_of("gpu-1").status == "current"
            assert f"The pool has {stack.pools['gpu-1'].size}" in notes


def test_a_job_finds_the_pool_of_its_imported_cluster_though_the_name_was_cut(tmp_path):
    name = "Vision_Team_Training_Cluster_West_Europe"
    cluster = {"name": name, "properties": {"vmSize": "Standard_NC6"}}
    job = {"cluster": {"id": f"/clusters/{name}"}, "customToolkitSettings": {"commandLine": "true"}}
    (tmp_path / "cluster.json").write_text(json.dumps(cluster))
    (tmp_path / "job.json").write_text(json.dumps(job))
    (tmp_path / "Pulumi.new.yaml").write_text(convert(tmp_path / "cluster.json", Destination()).text)
    (pool,) = load_stack(tmp_path / "Pulumi.new.yaml").pools
    assert f"pool: {pool}\n" in convert(tmp_path / "job.json", Destination([pool])).text
