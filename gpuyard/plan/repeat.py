"""A stored plan as the job that would make it again, so that `--set` can change it and every check applies."""

from decimal import Decimal
from typing import Any

from gpuyard.plan.build import default_stall_s
from gpuyard.plan.value import Plan, Search

STORED_INPUT = "node:/(as-uploaded)"  # stands in the job for an input whose content the share already has


def job_fields(plan: Plan) -> dict[str, Any]:
    """As text, like a file's. The code, the build and the packages are on the share, so they are not among them."""
    plans = [plan.on(pool) for pool in plan.pools]
    fields = _fields_on_one_pool(next((one for one in plans if one.image), plan)) | {"pool": plan.pools}
    # What differs between its pools was a default, and so must be worked out for each again.
    if len({one.shape.gpus for one in plans}) > 1:
        del fields["gpus"]
    if len({one.image for one in plans if one.image}) > 1:
        del fields["image"]
    return fields


def _fields_on_one_pool(plan: Plan) -> dict[str, Any]:
    shape, login = plan.shape, plan.login
    inputs = {name: f"{item.kind}:{item.path}" for name, item in plan.inputs.items()}
    fields: dict[str, Any] = {
        "name": plan.name,
        "command": plan.command,
        "setup": plan.setup,
        "strict": str(plan.strict),
        "root": str(plan.root),
        "engine": plan.engine,
        "priority": plan.priority,
        "after": [run for run in plan.after if run not in plan.input_runs],
        "workers": str(shape.workers),
        "gpus": str(shape.gpus),
        "inputs": inputs | {name: STORED_INPUT for name, item in plan.inputs.items() if item.kind == "upload"},
        "env": dict(plan.env),
        "secrets": plan.secrets,
        "checkpoints": [f"{folder}/" for folder in plan.checkpoints],
        "metrics": dict(plan.metrics),
        "retries": str(plan.retries),
        "timeout": _seconds(plan.timeout_s),
        "queue_timeout": _seconds(plan.queue_timeout_s),
        "grace": _seconds(plan.grace_s),
        "require": dict(plan.require),
    }
    is_default_stall = plan.stall_timeout_s == default_stall_s(shape.workers)
    optional = {
        "image": not plan.build and (plan.image or "host"),
        "registry": login and {name: str(value) for name, value in vars(login).items()},
        "cpus": shape.cpus and str(shape.cpus),
        "memory": shape.memory_bytes and f"{shape.memory_bytes}B",
        "keep": [rule.pattern for rule in plan.keep.rules] if plan.keep.enabled else "off",
        "stall_timeout": not is_default_stall and _seconds(plan.stall_timeout_s),
        "budget": plan.budget_usd and str(plan.budget_usd),
    }
    return fields | {name: value for name, value in optional.items() if value}


def search_fields(search: Search) -> dict[str, str]:
    fields = {
        "parallel": search.parallel,
        "metric": search.metric,
        "goal": search.lowest is not None and ("min" if search.lowest else "max"),
        "stop_early": search.stop_early,
        "min_step": search.min_step,
    }
    return {name: str(value) for name, value in fields.items() if value}


def _seconds(seconds: float) -> str:
    return f"{Decimal(str(round(seconds, 6))):f}s"
