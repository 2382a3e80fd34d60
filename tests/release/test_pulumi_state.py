"""Today's code over a release's state, on the real Pulumi engine."""

import os
import shutil

import pytest

from tests.deploy.conftest import azure, files  # noqa: F401
from tests.infra.stack_files import STACKS, shipped
from tests.release.releases import TODAY, side_by_side
from tests.release.surfaces import lost_keys, lost_values

POOL = "VirtualMachineScaleSet"
DATA = {"FileShare", "BlobContainer", "StorageAccount", "Vault", "Registry"}
STACK = STACKS["all kinds of data, private"]
OLD_VAULT_API = "2024-11-01/Microsoft.KeyVault"
UNASKED = ("-s", "dev", "--yes", "--force")  # without --force, removing a pool would ask Azure for its runs


@pytest.fixture
def standin(release, project, azure):  # noqa: F811
    project.env |= {name: value for name, value in os.environ.items() if name.startswith(("PULUMI_", "GOGC"))}
    shutil.copy(release.tree / "Pulumi.yaml", project.root)
    (project.root / "infra").mkdir()
    return azure


def test_up_keeps_the_data_pools_and_outputs_of_a_released_stack_and_destroy_keeps_its_data(release, project, standin):
    today = TODAY.client(project)
    project.stack("dev", **STACK | {"team": {"users": STACK["team"]["users"]}})
    first = release.client(project).json("up", *UNASKED)
    data = {path for kind in DATA for path in standin.ids(kind)}
    assert {standin.kinds[path] for path in data} == DATA
    standin.files = dict.fromkeys(data, "a user's files")
    standin.one(POOL)["sku"]["capacity"] = 2
    standin.history.clear()

    project.stack("dev", **STACK)  # a larger team, so that the JSON has changes to list
    previews = side_by_side(release, lambda code: code.client(project).json("preview", "-s", "dev"))
    assert previews[0]["changes"]
    assert lost_keys(*previews) == []

    upgrade = today.json("up", *UNASKED)
    # A new agent or new boot files may update a pool in place.
    assert [(action, kind) for action, kind in standin.history if action != "update" and kind in {*DATA, POOL}] == []
    assert standin.one(POOL)["sku"]["capacity"] == 2
    assert lost_values(first["outputs"], upgrade["outputs"]) == []
    assert lost_keys(first, upgrade) == []

    assert standin.one("Vault")["apiVersion"] == "2026-02-01"
    assert [action for action, kind in standin.history if kind == "RoleAssignment"].count("delete") == 0
    standin.retired.add(OLD_VAULT_API)
    standin.history.clear()
    assert today.json("up", *UNASKED)["changes"] == standin.history == []

    destroyed = today.json("destroy", *UNASKED)
    assert (standin.ids(POOL), standin.files.keys()) == ([], data)
    # The release's own `destroy` of a stack that was never deployed is far quicker, but lists no change.
    assert lost_keys(release.client(project).json("destroy") | {"changes": first["changes"]}, destroyed) == []


@pytest.mark.parametrize("release", ["0.1.0"], indirect=True)  # later ones never used the old API
def test_a_vault_that_missed_the_date_stops_its_deletion_with_the_way_out_and_is_moved_by_up(release, project, standin):
    today = TODAY.client(project)
    project.stack("dev", **shipped())
    release.client(project).json("up", *UNASKED)
    (vault,) = standin.ids("Vault")
    standin.files[vault] = "a waiting secret"
    standin.one(POOL)["sku"]["capacity"] = 2
    standin.one(POOL)["tags"]["CostCenter"] = "42"
    standin.retired.add(OLD_VAULT_API)
    standin.history.clear()

    said = " ".join(today.run("destroy", *UNASKED, "--delete-data", status=3).stderr.split())
    assert "which Azure ends on 2027-02-27. `gpuyard up -s dev` moves it" in said

    today.json("up", *UNASKED)
    assert {action for action, _ in standin.history} == {"update"}
    assert standin.files == {vault: "a waiting secret"}
    assert (standin.one(POOL)["sku"]["capacity"], standin.one(POOL)["tags"].get("CostCenter")) == (2, "42")
    today.json("destroy", *UNASKED, "--delete-data")
    assert standin.bodies == {}
