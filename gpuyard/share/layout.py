"""Every path on the share. No name has a colon, or differs from another only in case."""

import hashlib
import re
from typing import NamedTuple

from gpuyard.frozen import frozen

AGENTS = "agents"
HISTORY = "history"
IMAGES = "images"
LEDGER = "ledger"
PACKS = "packs"
POOLS = "pools"
REMOVALS = "pools/.removals"  # no pool can have this name
RUNS = "runs"
SWEEPS = "pools/.sweeps"  # not at the top, where a user may have a folder of that name
OWN_FOLDERS = (AGENTS, HISTORY, IMAGES, LEDGER, PACKS, POOLS, RUNS, "keys", "secrets")  # the rest is users' data

_TICKETS_A_PAGE = 100
_PERSON_BYTES = 80  # in a name, which has room for 255 characters


class Ticket(NamedTuple):
    """A run's place in line. Clients that submit at once may draw the same number; the id then decides."""

    number: int
    run: str

    @classmethod
    def parse(cls, name: str) -> "Ticket | None":
        number, _, run = name.partition("-")
        return cls(int(number), run) if number.isdecimal() and run else None

    def __str__(self) -> str:
        return f"{self.number:08d}-{self.run}"


def tickets(names: list[str]) -> list[Ticket]:
    return sorted(filter(None, map(Ticket.parse, names)))


def sweep_of(run: str) -> str:
    """The id of a run's sweep, if it has one. For any other run, this is the id of nothing."""
    return run.rpartition("-")[0]


def is_trial(run: str) -> bool:
    """Whether a run belongs to a sweep."""
    return re.fullmatch(r".+-[0-9a-f]{6,}-\d{1,4}", run) is not None


def submission_of(run: str) -> str:
    """The id of its sweep, or else its own."""
    return sweep_of(run) if is_trial(run) else run


def first_trials(sweep: str) -> list[str]:
    """The ids that a sweep's first run may have. They are padded to the width of the last."""
    return [f"{sweep}-{1:0{width}d}" for width in range(1, 5)]


class Gate(NamedTuple):
    """Stands in the queue while a sweep is submitted. It sorts after the tickets, so a listing comes to it last."""

    token: str
    sweep: str

    def __str__(self) -> str:
        return f"gate-{self.token}-{self.sweep}"


def gates(names: list[str]) -> list[Gate]:
    return [Gate(*parts.groups()) for name in names if (parts := re.fullmatch(r"gate-([0-9a-f]+)-(.+)", name))]


def queued_tickets(names: list[str]) -> list[Ticket]:
    """The tickets among the names of a queue, without those behind a gate."""
    gated = {gate.sweep for gate in gates(names)}
    return [ticket for ticket in tickets(names) if sweep_of(ticket.run) not in gated]


def cancelled_sweeps(names: list[str]) -> dict[str, str]:
    """Who has cancelled each, from the names in a pool's `cancels`."""
    found = (re.fullmatch(rf"{CANCEL_PREFIX}((?:[0-9a-f]{{2}})*)-(.+)", name) for name in names)
    return {parts[2]: _from_hex(parts[1]) for parts in found if parts}


def pool_names(names: list[str]) -> list[str]:
    """Those among the names in `pools`."""
    return [name for name in names if not name.startswith((".", "probe-"))]


def kept_rank(name: str) -> int | None:
    number = name.removeprefix("rank-")
    return int(number) if number.isdecimal() else None


def history_entry(ticket: Ticket) -> str:
    """The history is kept in pages, so that finding the latest runs never lists them all."""
    return f"{HISTORY}/{ticket.number // _TICKETS_A_PAGE:06d}/{ticket}"


def pack(digest: str) -> str:
    return f"{PACKS}/{digest}"


def removal(token: str) -> str:
    """Lists the packs that an `rm` is about to remove."""
    return f"{REMOVALS}/{token}.json"


def saved_images(build_digest: str) -> str:
    return f"{IMAGES}/{build_digest}"


def saved_image(build_digest: str, image_id: str) -> str:
    return f"{saved_images(build_digest)}/{image_id.rpartition(':')[2]}.tar"


def probe(token: str) -> str:
    return f"pools/probe-{token}"


def secrets(run: str) -> str:
    return f"secrets/{run}.json"


def ledger_page(day: str, node: str) -> str:
    return f"{LEDGER}/{day}/{node}.json"


def key_digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()[:32]


def key_claim(key: str) -> str:
    return f"keys/{key_digest(key)}"


def key_record(key: str) -> str:
    return f"{key_claim(key)}/runs.json"


@frozen
class PoolPaths:
    pool: str

    @property
    def active(self) -> str:
        return f"pools/{self.pool}/active"

    @property
    def nodes(self) -> str:
        return f"pools/{self.pool}/nodes"

    @property
    def settings(self) -> str:
        return f"pools/{self.pool}/settings"

    @property
    def upgraded(self) -> str:
        """Exists once every agent of the pool knows a plan's `features`."""
        return f"pools/{self.pool}/upgraded"

    @property
    def served(self) -> str:
        """Its names say in which order people last had a run placed."""
        return f"pools/{self.pool}/served"

    @property
    def boots(self) -> str:
        return f"pools/{self.pool}/boots"

    @property
    def departures(self) -> str:
        return f"pools/{self.pool}/leaving"

    @property
    def failures(self) -> str:
        return f"pools/{self.pool}/failures"

    def boot(self, node: str) -> str:
        return f"{self.boots}/{node}.json"

    def boot_log(self, node: str) -> str:
        return f"{self.boots}/{node}.log"

    def departure(self, node: str) -> str:
        return f"{self.departures}/{node}.json"

    def failure(self, node: str) -> str:
        return f"{self.failures}/{node}.json"

    def marker(self, ticket: Ticket) -> str:
        return f"{self.active}/{ticket}"

    def gate(self, gate: Gate) -> str:
        return f"{self.active}/{gate}"

    @property
    def gate_claims(self) -> str:
        return f"pools/{self.pool}/gates"

    def gate_claim(self, gate: Gate) -> str:
        """Whoever makes this folder decides whether the gate's runs are queued or cleared."""
        return f"{self.gate_claims}/{gate.token}"

    @property
    def cancels(self) -> str:
        """Apart from the queue, which is too long for every node to list."""
        return f"pools/{self.pool}/cancels"

    def sweep_cancel(self, sweep: str, by: str) -> str:
        """Cancels all runs of a sweep in one call."""
        return f"{self.cancels}/{CANCEL_PREFIX}{_to_hex(by)}-{sweep}"

    def beat(self, node: str) -> str:
        return f"{self.nodes}/{node}.json"

    def inbox(self, node: str) -> str:
        return f"pools/{self.pool}/inbox/{node}"

    @property
    def reserves(self) -> str:
        return f"pools/{self.pool}/reserve"

    def reserve(self, node: str) -> str:
        return f"{self.reserves}/{node}"

    @property
    def slurm(self) -> str:
        return f"pools/{self.pool}/slurm"

    def slurm_log(self, job_name: str, index: str) -> str:
        return f"{self.slurm}/{job_name}.{index}.log"


@frozen
class SweepPaths:
    sweep: str

    @property
    def folder(self) -> str:
        return f"{SWEEPS}/{self.sweep}"

    @property
    def record(self) -> str:
        return f"{self.folder}/sweep.json"

    @property
    def endings(self) -> str:
        """Its one name says how the sweep has ended, once somebody has read all its trials to find that out."""
        return f"{self.folder}/ending"

    @property
    def scores(self) -> str:
        """What its trials have reached, for `stop_early`."""
        return f"{self.folder}/scores"


@frozen
class RunPaths:
    run: str

    @property
    def folder(self) -> str:
        return f"{RUNS}/{self.run}"

    @property
    def plan(self) -> str:
        return f"{self.folder}/plan.json"

    @property
    def records(self) -> str:
        return f"{self.folder}/records"

    @property
    def checkpoints(self) -> str:
        return f"{self.folder}/checkpoints"

    @property
    def resumed(self) -> str:
        """Exists once the checkpoints of the run that this one resumes have been copied."""
        return f"{self.folder}/resumed"

    def record(self, name: str) -> str:
        return f"{self.records}/{name}"

    def step(self, number: int) -> str:
        return self.record(step_record(number))

    @property
    def slurm(self) -> str:
        return f"{self.folder}/slurm"

    def turn(self, number: int) -> str:
        """Whoever makes this folder gives the run to Slurm, for the first time or again."""
        return f"{self.slurm}/{number}"

    def handover(self, turn: int) -> str:
        return f"{self.turn(turn)}.json"

    def slurm_job(self, turn: int) -> str:
        return f"{self.turn(turn)}.job.json"

    @property
    def attempts(self) -> str:
        return f"{self.folder}/attempts"

    def attempt(self, attempt: int) -> str:
        return f"{self.attempts}/{attempt}"

    def output(self, attempt: int) -> str:
        return f"{self.attempt(attempt)}/output"

    def logs(self, attempt: int) -> str:
        return f"{self.attempt(attempt)}/logs"

    def all_metrics(self, attempt: int) -> str:
        return f"{self.attempt(attempt)}/metrics"

    def log(self, attempt: int, rank: int) -> str:
        return f"{self.logs(attempt)}/rank-{rank}.log"

    def metrics(self, attempt: int, rank: int) -> str:
        return f"{self.all_metrics(attempt)}/rank-{rank}.jsonl"

    def scalars(self, attempt: int, rank: int) -> str:
        """Metrics that the supervisor read from event files and the log, in the form of the job's own."""
        return f"{self.all_metrics(attempt)}/rank-{rank}.scalars.jsonl"

    def all_kept(self, attempt: int) -> str:
        return f"{self.attempt(attempt)}/kept"

    def kept(self, attempt: int, rank: int) -> str:
        return f"{self.all_kept(attempt)}/rank-{rank}"

    def kept_index(self, attempt: int, rank: int) -> str:
        return f"{self.kept(attempt, rank)}/index.json"

    def kept_file(self, attempt: int, rank: int, path: str) -> str:
        """Named so that any share can hold it. The index has its real path."""
        digest = hashlib.sha256(path.encode(errors="surrogateescape")).hexdigest()[:20]
        return f"{self.kept(attempt, rank)}/{digest}-{re.sub(r'[^A-Za-z0-9._=-]', '_', path)[-80:].rstrip('.')}"

    def clock_probe(self, attempt: int, rank: int) -> str:
        return f"{self.attempt(attempt)}/clock-{rank}"

    def usage(self, attempt: int, rank: int) -> str:
        return f"{self.attempt(attempt)}/usage/rank-{rank}.jsonl"


# The names in a run's `records` folder.

STEP_PREFIX = "step-"
CANCEL_PREFIX = "cancel-"


def step_claim(number: int) -> str:
    return f"{STEP_PREFIX}{number:04d}"


def step_record(number: int) -> str:
    return f"{step_claim(number)}.json"


def step_number(name: str) -> int | None:
    number = name.removeprefix(STEP_PREFIX).removesuffix(".json")
    return int(number) if name.startswith(STEP_PREFIX) and number.isdecimal() else None


def worker_record(placement: int, rank: int, kind: str) -> str:
    return f"worker-{placement:04d}-{rank}.{kind}.json"


def cancel_record(token: str, by: str) -> str:
    """The name says all, since a full share may take a name and no content."""
    return f"{CANCEL_PREFIX}{token}-{_to_hex(by)}.json"


def canceller(name: str) -> str | None:
    """None for a record of release 0.1.0, which has that only in its content."""
    parts = re.fullmatch(rf"{CANCEL_PREFIX}[^-]*-((?:[0-9a-f]{{2}})*)\.json", name)
    return _from_hex(parts[1]) if parts else None


def _to_hex(person: str) -> str:
    return person.encode(errors="replace")[:_PERSON_BYTES].hex()


def _from_hex(digits: str) -> str:
    return bytes.fromhex(digits).decode(errors="ignore")
