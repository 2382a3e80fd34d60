"""A plan, as a dry run shows it."""

import shlex
from collections.abc import Mapping, Sequence

from gpuyard import wording
from gpuyard.cli.output import Output
from gpuyard.cli.views.plain import stack_and_pool
from gpuyard.engines.registry import ENGINES
from gpuyard.plan import fit
from gpuyard.plan.value import Input, Keep, Pins, Plan, Search, Snapshot

_TRIALS = 5  # whose values a search's dry run shows. `--json` has all


def show_plans(output: Output, plans: Sequence[Plan]) -> None:
    plan = plans[0]
    limits = {"timeout": plan.timeout_s, "queue_timeout": plan.queue_timeout_s, "stall_timeout": plan.stall_timeout_s}
    each = " a run" if plan.sweep else ""
    rows = [
        ("name", plan.name),
        ("pool", _pool(plan)),
        *(("fallback", _fallback(plan, plan.on(pool), each)) for pool in plan.pools[1:]),
        ("priority", "" if plan.priority == "normal" else plan.priority),
        ("after", ", ".join(plan.after)),
        ("workers", fit.describe(plan.shape)),
        ("image", f"built from {plan.build.dockerfile}" if plan.build else plan.image or "host"),
        ("engine", plan.engine),
        (plan.engine, ENGINES[plan.engine].describe(plan)),
        ("packages", plan.packages.source or ", ".join(plan.packages.lines) if plan.packages else ""),
        ("setup", plan.setup.strip()),
        ("command", plan.command.strip() if isinstance(plan.command, str) else shlex.join(plan.command)),
        ("strict", "a line or pipeline member that fails, fails the run" if plan.strict else ""),
        ("code", _snapshot(plan.code)),
        *(("input", f"{name}: {_input(item)}") for name, item in plan.inputs.items()),
        *(("env", f"{name}={value}") for name, value in plan.env.items()),
        ("keep", _keep(plan.keep)),
        *(("shares", f"{folder}, as a checkpoint folder") for folder in plan.checkpoints),
        *(("metric", f"{name}: {pattern}") for name, pattern in plan.metrics.items()),
        ("secrets", ", ".join(plan.secret_names)),
        (
            "limits",
            ", ".join(f"{name} {wording.duration(limit) if limit else 'off'}" for name, limit in limits.items()),
        ),
        ("retries", str(plan.retries)),
        ("require", ", ".join(f"{name} {bound}" for name, bound in plan.require.items())),
        ("reruns", _repeated(plans)),
        ("resumes", plan.resumes or ""),
        ("sweep", f"{wording.count(len(plans), 'run')} over {', '.join(plan.sweep_values)}" if plan.sweep else ""),
        *(("trial", " ".join(map("=".join, one.sweep_values.items()))) for one in plans[:_TRIALS] if plan.search),
        ("search", _search(plan.search) if plan.search else ""),
        ("price", _price(plan, each)),
        ("budget", f"{plan.budget_usd:g} USD" if plan.budget_usd else ""),
        *(("note", note) for note in [*plan.notes, *plan.warnings]),
    ]
    for name, value in rows:
        if value:
            output.line(f"{name:<9}" + value.replace("\n", "\n" + " " * 9))


def show_files(output: Output, sizes: Mapping[str, int]) -> None:
    output.line("\n".join(f"{wording.size(size):>10}  {path}" for path, size in sizes.items()))
    output.document([{"path": path, "size_bytes": size} for path, size in sizes.items()])


def submitted(plans: Sequence[Plan]) -> str:
    plan = plans[0]
    runs = f"{wording.count(len(plans), 'run')} of " if plan.sweep else ""
    return f"Submitted {plan.sweep or plan.id} to {_pool(plan)}: {runs}{fit.describe(plan.shape)}."


def _fallback(first: Plan, later: Plan, each: str) -> str:
    """The later pool and its price, with the shape and image if they differ from the first pool's."""
    shape = fit.describe(later.shape) if later.shape != first.shape else ""
    image = f"image {later.image or 'host'}" if later.image != first.image else ""
    return ", ".join(filter(None, [_pool(later), shape, image, _price(later, each)]))


def _price(plan: Plan, each: str) -> str:
    return f"at most {plan.usd_per_hour:.2f} USD an hour{each}" if plan.usd_per_hour else ""


def _search(search: Search) -> str:
    goal = {True: "the lowest ", False: "the highest ", None: ""}[search.lowest]
    start = f" from step {wording.metric(search.min_step)} on" if search.min_step else ""
    parts = [
        f"for {goal}{search.metric}" if search.metric else "",
        f"{search.parallel} at a time" if search.parallel else "",
        f"stopping poor trials early{start}" if search.stop_early else "",
    ]
    return ", ".join(filter(None, parts))


def _repeated(plans: Sequence[Plan]) -> str:
    pins = plans[0].pins or Pins()
    held = {"its image": pins.image, "its packages' versions": pins.packages}
    same = " and ".join(what for what, is_held in held.items() if is_held)
    runs = wording.some(list(dict.fromkeys(plan.reruns for plan in plans if plan.reruns)))
    return f"{runs}, with {same}" if same else runs


def _pool(plan: Plan) -> str:
    return stack_and_pool(plan.stack, plan.pool) + (" (simulated)" if plan.simulated else "")


def _snapshot(snapshot: Snapshot) -> str:
    return f"{wording.count(snapshot.files, 'file')}, {wording.size(snapshot.size_bytes)}"


def _keep(keep: Keep) -> str:
    if not keep.enabled:
        return "off"
    return ", ".join(rule.pattern for rule in keep.rules) or "what the command makes or changes"


def _input(item: Input) -> str:
    return _snapshot(item.snapshot) if item.kind == "upload" else f"{item.kind}:{item.path}"
