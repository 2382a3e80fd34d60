"""What a run was asked to do, as text under the job file's names."""

import hashlib
import shlex
from collections.abc import Sequence

from gpuyard import wording
from gpuyard.plan.value import Input, Packages, Plan, Snapshot


def settings_of(plan: Plan) -> dict[str, str]:
    """Only what is set. Secrets appear by name, since a plan never holds their values."""
    limits = {"timeout": plan.timeout_s, "queue_timeout": plan.queue_timeout_s, "stall_timeout": plan.stall_timeout_s}
    optional = {
        "command": plan.command.strip() if isinstance(plan.command, str) else shlex.join(plan.command),
        "setup": plan.setup.strip(),
        "packages": _packages(plan.packages) if plan.packages else "",
        "commit": (plan.origin.commit or "")[:12] + (" (dirty)" if plan.origin.commit and plan.origin.dirty else ""),
        "code": _content(plan.code),
        "image": f"{plan.build.dockerfile}: {_content(plan.build.context)}" if plan.build else plan.image or "host",
        "root": "true" if plan.root else "",
        "engine": plan.engine,
        "pool": ", ".join(plan.pools),
        "priority": "" if plan.priority == "normal" else plan.priority,
        "after": ", ".join(plan.after),
        "workers": str(plan.shape.workers),
        "gpus": str(plan.shape.gpus),
        "cpus": f"{plan.shape.cpus:g}" if plan.shape.cpus else "",
        "memory": wording.size(plan.shape.memory_bytes) if plan.shape.memory_bytes else "",
        **{f"inputs.{name}": _input(item) for name, item in plan.inputs.items()},
        "secrets": ", ".join(plan.secrets),
        "checkpoints": ", ".join(plan.checkpoints),
        "strict": "true" if plan.strict else "",
        "retries": str(plan.retries or ""),
        **{name: wording.duration(seconds) for name, seconds in limits.items() if seconds},
        "budget": f"{plan.budget_usd:g} USD" if plan.budget_usd else "",
        **{f"require.{name}": bound for name, bound in plan.require.items()},
        "resumes": plan.resumes or "",
    }
    variables = {f"env.{name}": value for name, value in (plan.env | plan.sweep_values).items()}
    return variables | {name: value for name, value in optional.items() if value}


def differing(settings: Sequence[dict[str, str]]) -> list[str]:
    names = dict.fromkeys(name for one in settings for name in one)
    return [name for name in names if len({one.get(name) for one in settings}) > 1]


def differences(earlier: Plan, plan: Plan) -> list[str]:
    """One line for each, with the value that it had and the one that it has."""
    before, now = settings_of(earlier), settings_of(plan)

    def shown(value: str | None) -> str:
        return "not set" if value is None else value if value and value.isprintable() else repr(value)

    names = [name for name in differing([before, now]) if name != "resumes"]
    return [f"{name}: {shown(before.get(name))} -> {shown(now.get(name))}" for name in names]


def _packages(packages: Packages) -> str:
    return f"{packages.source}: {packages.digest[:8]}" if packages.source else ", ".join(packages.lines)


def _content(snapshot: Snapshot) -> str:
    digest = hashlib.sha256(" ".join(snapshot.packs).encode()).hexdigest()[:8]
    return f"{digest} ({wording.count(snapshot.files, 'file')}, {wording.size(snapshot.size_bytes)})"


def _input(item: Input) -> str:
    return _content(item.snapshot) if item.kind == "upload" else f"{item.kind}:{item.path}"
