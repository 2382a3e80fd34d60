"""A local pool whose agent never starts, so that a test decides what happens between two of a client's calls."""

import json

from gpuyard.pools.active import ActiveRuns
from gpuyard.runs.journal import Exit, Held, Ready
from gpuyard.runs.reader import RunReader
from gpuyard.runs.transitions import Watched, close_attempt, next_step, placed_on
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare
from gpuyard.share.secrets import ShareSecrets

PATHS = layout.PoolPaths("default")
_CALLS = ("names", "read", "write", "claim", "remove", "missing", "upload")


class _Unwatched(DiskShare):
    names, read, write, claim, remove, missing, upload = (getattr(DiskShare, name) for name in _CALLS)


class IdlePool:
    """`before(call, argument)` runs ahead of each of a client's calls on the share."""

    def __init__(self, project, cli, monkeypatch):
        self.project, self.cli, self.share = project, cli, _Unwatched(project.share)
        self._monkeypatch = monkeypatch
        self.before = lambda call, argument: None
        for name in _CALLS:
            monkeypatch.setattr(DiskShare, name, self._watched(name, getattr(DiskShare, name)))
        project.job("true")

    def _watched(self, name, call):
        def watched(share, argument, *more, **options):
            self.before(name, argument)
            return call(share, argument, *more, **options)

        return watched

    def by(self, user):
        """From now on, the commands are that person's."""
        self._monkeypatch.setenv("GPUYARD_USER", user)
        return self

    def json(self, *arguments, status=0):
        return json.loads(self.cli(*arguments, "--json", status=status).out)

    def submit(self, *arguments):
        """The id of the run, or of the sweep."""
        found = self.json("train", "--detach", *arguments)
        return found[0]["sweep"] if isinstance(found, list) else found["id"]

    def queued(self):
        """The runs that an agent would find."""
        tickets = layout.queued_tickets(self.share.names(PATHS.active))
        return [ticket.run for ticket in tickets if RunReader(self.share, ticket.run).read()]

    def files(self, *folders):
        return [entry.path for folder in folders for entry in self.share.walk(folder) if entry.kind == "file"]

    def start(self, run):
        reader = RunReader(self.share, run)
        stored = reader.read()
        reader.append(stored, placed_on(stored, ["local"]))
        for record in (Held("127.0.0.1", [], []), Ready()):
            reader.report(1, 0, record)

    def end(self, run, record=Exit("succeeded", began=True)):  # noqa: B008
        reader = RunReader(self.share, run)
        reader.report(1, 0, record)
        reader.append(reader.read(), close_attempt(reader.read(), {}))
        active = ActiveRuns(self.share, PATHS.pool, lambda: 0)
        active.survey(also=[run])
        active.retire(run, ShareSecrets(self.share))

    def stop(self, run):
        reader = RunReader(self.share, run)
        stored = reader.read()
        reader.append(stored, next_step(Watched(stored), {}))
        self.end(run, Exit("stopped", began=True))

    def finished(self, *arguments):
        self.start(run := self.submit(*arguments))
        self.end(run)
        return run
