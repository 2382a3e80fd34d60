"""What an editor needs to open a worker's working folder."""

import shlex

from gpuyard.client.attach.workers import LiveWorker
from gpuyard.errors import Refused
from gpuyard.remote.config_text import config_text
from gpuyard.remote.connection import Connection
from gpuyard.remote.here import ThisHost
from gpuyard.wording import printable


def editor_config(worker: LiveWorker, alias: str) -> str:
    """An SSH config for its node, with the worker's paths in comments."""
    notes = [
        f"The working folder: {worker.folder.code}",
        f"To enter the worker from the editor's terminal: {shlex.join(['sh', str(worker.folder.enter_script)])}",
    ]
    if isinstance(worker.access, ThisHost):
        hosts, notes = "", [f"{worker.name} runs on this host, so an editor needs no SSH.", *notes]
    elif isinstance(worker.access, Connection):
        hosts = config_text(worker.access.route, alias)
    else:
        raise Refused(f"{worker.node} is not reached by SSH.", next_step="Use `gpuyard shell` or `gpuyard forward`.")
    return "".join(f"# {line}\n" for note in notes for line in printable(note).splitlines()) + hosts
