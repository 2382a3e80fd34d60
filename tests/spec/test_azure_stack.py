import re
import subprocess
import sys

import pytest

from gpuyard.errors import Refused
from gpuyard.spec.azure import AzurePool, AzureStack, Names
from gpuyard.spec.azure.readiness import cautions, require_deployable
from gpuyard.spec.azure.sizes import catalog, size_key
from gpuyard.spec.problems import SpecError
from gpuyard.spec.stack import load_stack, stack_from_config
from tests.infra.stack_files import ELSEWHERE, ROOT, SSH, STACKS, names_of, public_key, shipped

H100 = "Standard_ND96isr_H100_v5"
PRIVATE = {"private_endpoints": True}
FOREIGN_IDENTITY = ELSEWHERE.replace("1111", "0000") + "/Microsoft.ManagedIdentity/userAssignedIdentities/x"


def pool(**fields):
    return {"pools": {"p": {"size": "Standard_NC4as_T4_v3"} | fields}}


def stack(**changes):
    return stack_from_config(shipped(**changes), "test")


@pytest.mark.parametrize(
    ("changes", "field", "message"),
    [
        (pool(size="standard_nc6"), "pools.p.size", "retired on 2023-09-06. Its successor is Standard_NC4as_T4_v3 or"),
        (pool(size="STANDARD_NC12"), "pools.p.size", "NC16as_T4_v3. Warning: that has fewer GPUs, 1 in place of 2."),
        (pool(size="Standard_NC24rs_v3"), "pools.p.size", "2 in place of 4. Warning: that has no InfiniBand."),
        (pool(size="Standard_ND96isr_MI300X_v5"), "pools.p.size", "AMD"),
        (pool(size="Standard_NC4as_T4_v4"), "pools.p.size", "Did you mean `Standard_NC4as_T4_v3`?"),
        (pool(size="Standard_ND128isr_GB300_v6"), "pools.p.image", "arm64"),
        (pool(size=H100, zones=[1, 2]), "pools.p.zones", "does not cross zones"),
        (pool(size=H100) | {"network": {"range": "172.16.4.0/24"}}, "network.range", "InfiniBand"),
        (pool(min=2), "pools.p.min", "above `max`"),
        (pool(max_price=1), "pools.p.max_price", "only for Spot"),
        (pool(spot_restore=True), "pools.p.spot_restore", "only for Spot"),
        (pool(image="tensorflow/tensorflow:2.21"), "pools.p.image", "publisher:offer"),
        (pool(grid_driver="535.161"), "pools.p.grid_driver", "does not use GRID"),
        (pool(setup="#" * 20_000), "pools.p.setup", "16 KiB"),
        (pool(max=17) | {"network": {"addresses": "prefix"}}, "network.prefix_length", "room for 16"),
        ({"ssh": {"allow": ["0.0.0.0/0"]}}, "ssh.allow[0]", "allow_all"),
        ({"ssh": {"allow": ["*"]}}, "ssh.allow[0]", "allow_all"),
        ({"ssh": {"allow": ["128.0.0.0/1"]}}, "ssh.allow[0]", "allow_all"),
        ({"ssh": {"allow": ["203.0.113.7/24"]}}, "ssh.allow[0]", "`203.0.113.0/24` for the range"),
        ({"ssh": {"allow": ["::/0"]}}, "ssh.allow[0]", "IPv6"),
        ({"ssh": {"keys": ["ecdsa-sha2-nistp256 AAAA"]}}, "ssh.keys[0]", "ssh-ed25519 or ssh-rsa"),
        ({"ssh": {"keys": ["-----BEGIN OPENSSH PRIVATE KEY-----"]}}, "ssh.keys[0]", "is a private key"),
        ({"ssh": {"user": "admin"}}, "ssh.user", "reserves"),
        ({"shares": {"work": {"protocol": "nfs"}}}, "shares.work.protocol", "must be smb"),
        ({"shares": {"fast": {"tier": "premium", "size": "50GiB"}}}, "shares.fast.size", "100GiB"),
        ({"shares": {"a--b": {}}}, "shares.a--b", "single inner hyphens"),
        ({"containers": {"work": {}}}, "containers.work", "also the name of a share"),
        ({"groups": {"compute": "ml", "data": "ML"}}, "groups.data", "must differ"),
        ({"tags": {"gpuyard-min": "9"}}, "tags.gpuyard-min", "gpuyard's own"),
        ({"secrets": {"store": "none"}}, "secrets.store", "vault, share"),
        ({"secrets": {"store": "share", "purge_protection": True}}, "secrets.purge_protection", "makes no vault"),
        ({"secrets": {"expiry": "1h"}}, "secrets.expiry", "1d to 365d"),
        ({"network": {"dns_zones": "policy"}}, "network.dns_zones", "without `private_endpoints: true`"),
        ({"network": PRIVATE | {"dns_zones": "hub-dns"}}, "network.dns_zones", "/resourceGroups/NAME"),
        ({"network": PRIVATE, "registry": "basic"}, "registry", "must be premium"),
        ({"network": PRIVATE | {"range": "10.0.0.0/29"}}, "network.range", "room for 1 nodes"),
        ({"network": PRIVATE, "endpoints": {"vault": "https://proxy/{name}"}}, "endpoints.vault", "https://{name}."),
        (
            {"identity": FOREIGN_IDENTITY},
            "identity",
            "not in the stack's subscription",
        ),
    ],
)
def test_what_azure_would_refuse_is_refused_with_its_field(changes, field, message):
    with pytest.raises(SpecError) as error:
        stack(**changes)
    (problem,) = error.value.problems
    assert problem.field == field
    assert message in problem.message


@pytest.mark.parametrize("name", ["dev", "prod", "company"])
def test_a_shipped_stack_is_valid_without_a_subscription_and_starts_at_zero(name):
    loaded = load_stack(ROOT / "stacks" / f"Pulumi.{name}.yaml")
    assert {pool.min for pool in loaded.pools.values()} == {0}
    with pytest.raises(Refused, match="names no subscription"):
        Names("gpuyard", name, loaded).account("standard")


def test_sizes_and_regions_may_be_typed_as_people_do():
    typed = stack(location="East US", **pool(size="nv6ads_a10_V5"))
    assert (typed.location, typed.pools["p"].size, typed.size_of("p").gpus) == ("eastus", "Standard_NV6ads_A10_v5", 1)


def test_a_size_can_be_described_in_the_stack():
    described = stack(sizes={"Standard_X9": {"cpus": 9, "memory": "90GiB", "gpus": 3}}, **pool(size="standard_x9"))
    size = described.size_of("p")
    assert (size.name, size.gpus, size.driver, size.memory_gib) == ("Standard_X9", 3, "cuda", 90)


def test_every_successor_is_in_the_catalog_and_not_retired():
    successors = [catalog()[size_key(name)] for size in catalog().values() for name in size.successors]
    assert successors
    assert not [size.name for size in successors if size.status == "retired"]


@pytest.mark.parametrize(
    ("key", "fault"),
    [
        ("ssh-ed25519 AAAA... laptop", "damaged"),
        (SSH["keys"][0].split(" ada")[0][:-8], "cut short"),
        (public_key("ssh-rsa", b"\1\0\1", b"\0" + b"\xff" * 128), "has 1024 bits"),
    ],
)
def test_a_bad_key_stops_a_deployment_but_not_validation(key, fault):
    require_deployable("dev", stack(ssh={"keys": public_key("ssh-rsa", b"\1\0\1", b"\0" + b"\xff" * 256)}))
    valid = stack(ssh={"keys": [key]})
    with pytest.raises(Refused, match=fault):
        require_deployable("dev", valid)


def test_what_would_surprise_later_is_pointed_out():
    assert cautions(stack()) == []
    found = " ".join(cautions(stack(team={}, ssh={"allow_all": True}, location="eastuss")))
    assert all(words in found for words in ("every address", "team is empty", "no region `eastuss`"))


def test_resource_names_never_change():
    names = names_of(shipped())
    assert [names.group, names.data_group, names.scale_set("t4"), names.account("standard"), names.vault] == [
        "gpuyard-dev-3ed252",
        "gpuyard-dev-3ed252-data",
        "gpuyard-dev-3ed252-t4",
        "gydev3ed252f1ba60std",
        "gydev3ed252f1ba60kv",
    ]


def test_awkward_names_give_legal_and_distinct_resources():
    pools = ["a" * 31 + "1", "a" * 31 + "2"]
    one, two = (Names("My_Very.Long-Project" * 4, name, stack()) for name in ("Ünï_Stack-name-1", "Ünï_Stack-name-2"))
    assert one.group != two.group
    assert one.account("nfs") != two.account("nfs")
    assert one.host_prefix(pools[0]) != one.host_prefix(pools[1])
    assert re.fullmatch(r"[a-z0-9-]{1,64}", one.scale_set(pools[0]))
    assert re.fullmatch(r"[a-z0-9-]{1,15}", one.host_prefix(pools[0]))
    longest = Names("p", "abcdefghijkl", stack())
    assert all(re.fullmatch(r"[a-z0-9]{3,24}", name) for name in (one.vault, longest.vault, longest.account("premium")))


def test_the_reference_names_every_field():
    page = (ROOT / "docs" / "reference" / "stack.md").read_text()
    schema = AzureStack.model_json_schema()
    fields = {field for model in (schema, *schema["$defs"].values()) for field in model["properties"]}
    assert fields > set(AzurePool.model_fields) | set(STACKS["prod"])
    assert sorted(field for field in fields if not re.search(rf"[`.]{field}[`.]", page)) == []


def test_reading_a_stack_imports_neither_pulumi_nor_azure():
    code = "import sys, gpuyard.providers.azure.pricing.estimate\n"
    code += "print([name for name in sys.modules if name in ('pulumi', 'azure')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT) == "[]\n"
