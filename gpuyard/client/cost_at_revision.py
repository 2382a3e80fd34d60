"""What a stack cost at an earlier commit."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from gpuyard.errors import Refused
from gpuyard.git import git
from gpuyard.plan.cost import StackCost
from gpuyard.providers.registry import cloud_of
from gpuyard.spec.problems import SpecError
from gpuyard.spec.project import Target
from gpuyard.spec.stack import load_stack


def cost_at(target: Target, revision: str) -> StackCost | None:
    """No charges if the stack was not on Azure then, or did not exist. None if its file of then is not valid."""
    file = target.project.stack_files().get(target.name) if target.project else None
    if file is None:
        return StackCost(())
    commit = git(file.parent, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    if commit is None:
        raise Refused(
            f"git knows no commit `{revision}` here.",
            next_step="Fetch it first. A pipeline's checkout often holds only its last commit.",
        )
    if (text := git(file.parent, "cat-file", "blob", f"{commit}:./{file.name}")) is None:
        return StackCost(())
    with tempfile.TemporaryDirectory() as scratch:
        (copy := Path(scratch, file.name)).write_bytes(os.fsencode(text))
        try:
            stack = load_stack(copy)
        except SpecError:
            return None
    return cost_of(replace(target, stack=stack))


def cost_of(target: Target) -> StackCost:
    cloud = cloud_of(target)
    return cloud.cost() if cloud else StackCost(())
