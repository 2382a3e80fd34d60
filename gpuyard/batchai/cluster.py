"""A Batch AI cluster as the settings of an Azure stack."""

import re
from typing import Any

from gpuyard.batchai.credentials import Credentials
from gpuyard.batchai.mounts import CLUSTER_ROOT, OLD_ROOT, Mount, read_mounts
from gpuyard.batchai.shell import read_variables, word
from gpuyard.batchai.source import JsonValue
from gpuyard.spec.azure.network import AzureSsh
from gpuyard.spec.azure.node_paths import MOUNTS
from gpuyard.spec.azure.sizes import catalog, region_name, size_key, why_unusable
from gpuyard.spec.pool import MAX_NODES

_FALLBACK_SIZE = "Standard_NC4as_T4_v3"


def pool_name(cluster: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", cluster.lower())[:32].strip("-") or "default"


def stack_settings(cluster: JsonValue, name: str, location: str, credentials: Credentials) -> dict[str, Any]:
    setup = cluster.child("nodeSetup")
    setup.skip("performanceCountersSettings", why="left out: `gpuyard nodes` and `report` show the use of GPUs.")
    cluster.skip("virtualMachineConfiguration", why="left out: the size decides the image, with its driver and Docker.")
    mounts = read_mounts(setup.child("mountVolumes"))
    shares = {one.share: {"protocol": "nfs"} if one.kind == "nfs" else {} for one in mounts if one.kind != "blob"}
    containers: dict[str, Any] = {one.share: {} for one in mounts if one.share not in shares}
    if mounts:
        names = ", ".join([*shares, *containers])
        cluster.notes.append(f"These are made new and empty, so copy their files over after `gpuyard up`: {names}.")
    if not location:
        cluster.notes.append("The file names no region, so eastus is used.")
    pool = {
        "size": _size(cluster),
        **_limits(cluster.child("scaleSettings")),
        "spot": re.sub(r"[^a-z]", "", cluster.text("vmPriority").lower()) == "lowpriority" or None,
        "setup": _setup(setup.child("setupTask"), mounts, credentials),
    }
    subnet = cluster.child("subnet").text("id").strip()
    settings = {
        "provider": "azure",
        "location": region_name(location) or "eastus",
        "network": subnet and {"subnet": subnet},
        "ssh": _ssh(cluster.child("userAccountSettings")),
        "shares": shares,
        "containers": containers,
        "pools": {pool_name(name): {key: value for key, value in pool.items() if value is not None}},
    }
    cluster.notes.append("Before `gpuyard up`, add `subscription`, `team`, and `keys` and `allow` under `ssh`.")
    return {"config": {f"gpuyard:{key}": value for key, value in settings.items() if value}}


def _size(cluster: JsonValue) -> str:
    typed = cluster.text("vmSize").strip()
    if not (size := catalog().get(size_key(typed))):
        cluster.note("vmSize", "is not in the catalog. Choose one from `gpuyard sizes`, or describe it under `sizes`.")
        return typed or _FALLBACK_SIZE
    if not (why := why_unusable(size)):
        return size.name
    usable = [name for name in size.successors if not why_unusable(catalog()[size_key(name)])]
    chosen = next(iter(usable), _FALLBACK_SIZE)
    cluster.note("vmSize", f"{why} The pool has {chosen}: check its price with `gpuyard sizes`.")
    return chosen


def _limits(scale: JsonValue) -> dict[str, int]:
    manual, automatic = scale.child("manual"), scale.child("autoScale")
    manual.skip("nodeDeallocationOption", why="left out: only idle nodes are removed.")
    automatic.skip("initialNodeCount", why="left out: a pool grows when a job needs it.")
    target = manual.count("targetNodeCount", 0)
    least, most = automatic.count("minimumNodeCount", target), automatic.count("maximumNodeCount", target)
    if max(least, most) > MAX_NODES:
        scale.note("", f"a pool has at most {MAX_NODES} nodes.")
    if least := min(least, MAX_NODES):
        scale.note("", f"`min: {least}` is billed while idle. With `min: 0`, nodes run only when jobs need them.")
    return {"min": least, "max": min(max(least, most, 1), MAX_NODES)}


def _ssh(account: JsonValue) -> dict[str, Any]:
    account.skip("adminUserPassword", why="not copied: nodes admit only SSH keys.")
    account.skip("adminUserSshPublicKey", why="not copied. List today's public keys under `ssh.keys`.")
    user = account.text("adminUserName").strip()
    try:
        return {"user": AzureSsh(user=user).user} if user else {}
    except ValueError:
        account.note("adminUserName", "left out, since Azure's nodes cannot have a user of that name.")
        return {}


def _setup(task: JsonValue, mounts: list[Mount], credentials: Credentials) -> str | None:
    task.skip("stdOutErrPathPrefix", "stdOutErrPathSuffix", "runElevated")
    env, secrets = read_variables(task, credentials)
    if not (command := task.text("commandLine").strip()):
        return None
    lines = [f"export {CLUSTER_ROOT}={OLD_ROOT}"]
    for mount in mounts:
        link, target = f"${CLUSTER_ROOT}/{mount.path}", f"{MOUNTS}/{mount.share}/{mount.folder}".rstrip("/")
        lines += [f"mkdir -p {word(link.rpartition('/')[0])}", f"ln -sfn {word(target)} {word(link)}"]
    lines += [*(f"export {name}={word(value)}" for name, value in env.items()), credentials.lift(command)]
    if secrets := secrets + credentials.variables:
        task.note("", f"a pool's `setup` has no secrets, so these are not set: {', '.join(secrets)}.")
    if mounts:
        task.note("", "a node whose `setup` fails is deleted, so fill the shares that it reads before the pool grows.")
    return "\n".join([*lines, ""])
