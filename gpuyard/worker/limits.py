"""The limits that a supervisor enforces by itself, with no agent and no share."""

from gpuyard import wording
from gpuyard.runs.journal import Exit
from gpuyard.runs.liveness import FENCE_S
from gpuyard.worker.folder import Assignment

CHECKPOINT_GRACE_S = 25.0  # within the 30 s of a Spot notice
PREPARE_QUIET_S = 30 * 60.0
UNMOUNTED = Exit("fenced", "ran while the share was not mounted on its node, so it may have written elsewhere.")


def fence(assignment: Assignment, unrenewed_s: float) -> Exit | None:
    if assignment.has_peers and unrenewed_s > FENCE_S:
        return Exit("fenced", f"was killed, since its node could not reach the share for {wording.duration(FENCE_S)}.")
    return None


def unmounted(was_away: bool, away_s: float) -> Exit | None:
    """Its results can no longer be trusted. The stop waits for the share, so that a last checkpoint reaches it."""
    return UNMOUNTED if was_away and not 0 < away_s <= FENCE_S else None


def overrun(assignment: Assignment, ran_s: float) -> Exit | None:
    plan, total_s = assignment.plan, assignment.earlier_s + ran_s
    if plan.timeout_s and total_s >= plan.timeout_s:
        return Exit("timeout", f"It ran past its timeout of {wording.duration(plan.timeout_s)}.")
    if plan.budget_usd and plan.usd_per_hour:
        affordable_s = (plan.budget_usd - assignment.earlier_usd) / plan.usd_per_hour * 3600
        if ran_s >= affordable_s - max(plan.grace_s, CHECKPOINT_GRACE_S):
            return Exit(
                "budget", f"It reached its budget of {plan.budget_usd:g} USD, at {plan.usd_per_hour:.2f} an hour."
            )
    return None


def stuck_preparing(detail: str, quiet_s: float) -> Exit | None:
    if quiet_s > PREPARE_QUIET_S:
        return Exit("setup", f"made no progress for {wording.duration(PREPARE_QUIET_S)} while {detail}.")
    return None
