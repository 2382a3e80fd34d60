"""`--resume`: which run can be resumed, what the new one takes over from it, and what differs."""

import os
import shlex
from collections.abc import Sequence

from gpuyard.client.stack import Selection, StackClient
from gpuyard.client.states import read_run
from gpuyard.errors import Refused
from gpuyard.plan.settings import differences
from gpuyard.plan.value import Invocation, Plan
from gpuyard.share import layout
from gpuyard.spec.job import Job
from gpuyard.spec.overrides import field_of

_CLEARING = ("sweep=", "search=")


def resumable(client: StackClient, name: str) -> Selection:
    selection = client.find(name)
    if selection.sweep:
        raise Refused(
            f"{selection.id} is a sweep.", next_step=f"Resume one of its runs, such as {selection.plans[0].id}."
        )
    if not read_run(selection.pool, selection.id).has_ended:
        raise Refused(
            f"{selection.id} has not ended, so its checkpoints may still change.", next_step="Wait, or cancel it."
        )
    top, places = layout.RunPaths(selection.id).checkpoints, selection.plans[0].checkpoint_places.values()
    if not any(selection.pool.share.names(f"{top}/{place}".rstrip("/")) for place in places or [""]):
        step = "" if selection.plans[0].checkpoints else "Name the script's own folder in the job's `checkpoints`."
        raise Refused(f"{selection.id} wrote no checkpoints, so there is nothing to resume.", next_step=step)
    return selection


def carry_over(earlier: Plan, now: Invocation) -> Invocation:
    """The earlier settings come first, so that new ones win."""
    before = earlier.invocation or Invocation()
    settings = [*before.settings, *trial_settings(earlier), *now.settings]
    if now.command is not None:
        return Invocation([one for one in settings if not one.startswith("command=")], [], now.command)
    arguments = now.arguments or before.arguments
    if now.job_file:
        return Invocation(settings, arguments, job_file=now.job_file)
    is_here = before.job_file is not None and os.path.exists(before.job_file)
    return Invocation(settings, arguments, before.command, before.job_file if is_here else None)


def with_earlier_chain(job: Job, earlier: Plan, settings: Sequence[str]) -> Job:
    """Its `after` has been met, and `last` has become another run. `settings` are the ones typed just now."""
    typed, inputs = {field_of(setting) for setting in settings}, dict(job.inputs)
    for name, item in earlier.inputs.items():
        run, slash, path = inputs.get(name, "").partition("/")
        if item.kind == "run" and run.lower() == "run:last" and typed.isdisjoint([("inputs",), ("inputs", name)]):
            inputs[name] = f"run:{item.path.partition('/')[0]}{slash}{path}"
    return job.model_copy(update={"inputs": inputs, "after": job.after if ("after",) in typed else []})


def trial_settings(plan: Plan) -> list[str]:
    """Those that turn its sweep into this one trial, with its values as plain variables."""
    variables = [f"env.{name}={value}" for name, value in plan.sweep_values.items()]
    return ["sweep=", *(["search="] if plan.search else []), *variables] if variables else []


def resume_notes(earlier: Plan, plan: Plan, carried: int) -> list[str]:
    """The first `carried` of the plan's settings are the earlier run's."""
    notes = []
    if settings := [one for one in (plan.invocation or Invocation()).settings[:carried] if one not in _CLEARING]:
        notes.append(f"Carried over from {earlier.id}: {' '.join(f'--set {shlex.quote(one)}' for one in settings)}")
    if earlier.invocation is None:
        notes.append(f"The release that submitted {earlier.id} did not record its `--set` values. Give them again.")
    changes = differences(earlier, plan)
    if plan.sweep:
        changes.append(f"sweep: not set -> over {', '.join(plan.sweep_values)}, each trial from the same checkpoints")
    if changes:
        notes.append("\n  ".join([f"This differs from {earlier.id}:", *changes]))
    return notes


def check_checkpoint_folders(earlier: Plan, plan: Plan) -> None:
    """One folder is stored in another way than several, and the script would start afresh without a word."""
    before, now = earlier.checkpoint_places, plan.checkpoint_places
    if before and now and set(before.values()).isdisjoint(now.values()):
        raise Refused(
            f"{earlier.id} had the checkpoint folders {', '.join(before)}, and this job has {', '.join(now)}.",
            next_step="Give `checkpoints` the same folders, or the script would not find them.",
        )
