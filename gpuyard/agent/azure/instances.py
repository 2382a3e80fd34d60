"""What Azure's answers say of a scale set and its instances."""

from typing import Any

from gpuyard.agent.azure.cloud import node_name


def is_changing(scale_set: Any) -> bool:
    return scale_set["properties"]["provisioningState"] in ("Creating", "Updating")


def name_of(vm: Any) -> str:
    properties = vm["properties"]
    return node_name(properties.get("osProfile", {}).get("computerName") or vm["name"], properties.get("vmId", ""))


def _power(vm: Any) -> str:
    codes = [status.get("code", "") for status in vm["properties"].get("instanceView", {}).get("statuses", ())]
    return next((code.removeprefix("PowerState/") for code in codes if code.startswith("PowerState/")), "")


def got_no_host(vm: Any) -> bool:
    """A VM whose extension failed is `Failed` too, and may be at work."""
    return vm["properties"].get("provisioningState") == "Failed" and _power(vm) not in ("starting", "running")


def is_stopped(vm: Any) -> bool:
    return _power(vm) in ("stopped", "deallocated") and vm["properties"].get("provisioningState") != "Creating"


def is_staying(vm: Any) -> bool:
    return vm["properties"].get("provisioningState") != "Deleting" and not got_no_host(vm)
