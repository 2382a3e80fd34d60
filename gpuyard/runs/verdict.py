"""The verdict on an attempt: its first cause, and its warnings."""

from collections.abc import Mapping

from gpuyard import wording
from gpuyard.runs import diagnosis
from gpuyard.runs.journal import Metrics, Outcome, StoredRun
from gpuyard.runs.stalls import explain_stall
from gpuyard.spec.requirement import Requirement

MAX_WARNINGS = 20  # of one attempt


def outcome_of(run: StoredRun, rank: int) -> Outcome:
    """One worker's failure, as the run's."""
    record = run.exits[rank]
    who = f"Rank {rank} on {run.step.nodes[rank]}"
    if record.reason in ("timeout", "budget"):
        return Outcome(record.reason, record.message, evidence=record.tail)
    if record.reason == "pruned":
        return Outcome("pruned", record.message)
    if record.reason in ("exit", "setup"):
        hint = diagnosis.hint(record, run.plan)
        return Outcome(record.reason, f"{who} {record.message}", rank, record.code, record.tail, hint)
    return Outcome("node_lost", f"{who} {record.message}", rank)


def judge(run: StoredRun, metrics: Metrics) -> Outcome:
    outcome = _first_cause(run)
    if outcome.reason == "succeeded":
        return _missed_requirement(run.plan.require, metrics) or outcome
    return outcome


def was_only_an_outage(run: StoredRun) -> bool:
    """Its workers were fenced, and no node was lost."""
    return not run.unfinished and bool(_ranks(run, "fenced")) and not _ranks(run, "node_lost")


def _first_cause(run: StoredRun) -> Outcome:
    if len(_ranks(run, "succeeded")) == len(run.step.nodes):
        return Outcome("succeeded", exit_code=0)
    stop = run.step.outcome
    if run.cancel:
        return run.cancel.outcome
    if stop and stop.reason == "stalled":
        return explain_stall(stop, run.step.nodes, run.backtraces)
    if limited := _ranks(run, "timeout", "budget", "pruned"):
        return outcome_of(run, limited[0])
    if stop and stop.interruption:
        return stop

    # A worker that loses a peer fails too, often long before a lost node is noticed, so a loss comes first.
    for rank, node in run.unfinished.items():
        return Outcome("node_lost", f"Node {node} stopped answering.", rank)
    if lost := _ranks(run, "node_lost", "fenced"):
        return outcome_of(run, lost[0])
    if stop and stop.reason == "node_lost":
        return stop

    def blame(rank: int) -> tuple[bool, int]:
        return diagnosis.lost_a_peer(run.exits[rank]), run.exits[rank].failures_before

    return outcome_of(run, min(_ranks(run, "exit", "setup") or _ranks(run, "stopped", "declined"), key=blame))


def warnings_of(run: StoredRun) -> list[str]:
    """Each once, however many workers gave it. Steps are read often, so their number is bounded."""
    ranks: dict[str, list[str]] = {}
    for rank, record in sorted(run.exits.items()):
        for warning in record.warnings:
            ranks.setdefault(warning, []).append(str(rank))
    if len(run.step.nodes) == 1:
        return list(ranks)
    warnings = [f"Rank{'s' if len(who) > 1 else ''} {wording.some(who)}: {text}" for text, who in ranks.items()]
    if len(warnings) > MAX_WARNINGS:
        warnings[MAX_WARNINGS:] = [f"There are {len(warnings) - MAX_WARNINGS:,} more; `gpuyard debug` gathers all."]
    return warnings


def _ranks(run: StoredRun, *reasons: str) -> list[int]:
    return sorted(rank for rank, record in run.exits.items() if record.reason in reasons)


def _missed_requirement(require: Mapping[str, str], metrics: Metrics) -> Outcome | None:
    misses = []
    for name, bound in require.items():
        value = metrics.get(name)
        if name not in metrics:
            misses.append(f"{name} must be {bound}, but rank 0 never reported it.")
        elif value is None or not Requirement.parse(bound).is_met_by(value):
            misses.append(f"{name} must be {bound}, but is {wording.metric(None) if value is None else value}.")
    return Outcome("requirement", " ".join(misses), exit_code=0) if misses else None
