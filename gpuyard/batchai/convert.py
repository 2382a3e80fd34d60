"""One Batch AI file in; YAML and a list of what was not carried over out."""

from pathlib import Path
from typing import Any, Literal

import yaml

from gpuyard.batchai.cluster import stack_settings
from gpuyard.batchai.credentials import Credentials
from gpuyard.batchai.job import Destination, job_fields
from gpuyard.batchai.source import JsonValue, load, refusal
from gpuyard.batchai.toolkits import TOOLKITS, Launch
from gpuyard.frozen import frozen

# What the service itself added, in a file that was saved from `az batchai job show` or `cluster show`.
_BOOKKEEPING = (
    "$schema id type apiVersion resourceGroup creationTime provisioningState provisioningStateTransitionTime toolType "
    "executionInfo executionState executionStateTransitionTime jobOutputDirectoryPathSegment allocationState "
    "allocationStateTransitionTime currentNodeCount nodeStateCounts errors"
)


@frozen
class Converted:
    kind: Literal["job", "stack"]
    text: str
    notes: list[str]


def convert(path: Path, to: Destination) -> Converted:
    file = load(path)
    body, credentials = file.child("properties") or file, Credentials(file)
    name, location = file.text("name") or body.text("experimentName"), file.text("location") or body.text("location")
    name = name or (path.resolve().parent.name if path.stem.lower() in ("job", "cluster") else path.stem)
    for node in (file, body):
        node.skip(*_BOOKKEEPING.split(), "experimentName")
    kind: Literal["job", "stack"] = "stack" if "vmSize" in body or "scaleSettings" in body else "job"
    if kind == "stack":
        fields = stack_settings(body, name, location, credentials)
    else:
        fields = job_fields(body, name, _launch(path, body), credentials, to)
        if credentials.any_found:
            file.notes.append(
                f"{path.name} holds keys or passwords. Keep it out of the job's folder, which is uploaded."
            )
    notes = [*file.notes, *(f"{field}: left out, since nothing here matches it." for field in file.unread())]
    kept = {key: value for key, value in fields.items() if value}
    text = yaml.dump(kept, Dumper=_JobDumper, sort_keys=False, allow_unicode=True, width=10**6)
    return Converted(kind, text, list(dict.fromkeys(notes)))


def _launch(path: Path, job: JsonValue) -> Launch:
    blocks = [key for key in TOOLKITS if key in job]
    if not blocks:
        raise refusal(
            path,
            "is not a Batch AI job, which has a toolkit block such as `tensorFlowSettings`, "
            "nor a cluster, which has a `vmSize`.",
        )
    if len(blocks) > 1:
        raise refusal(path, f"has {' and '.join(blocks)}, but a job has one toolkit. Keep one.")
    launch = TOOLKITS[blocks[0]](job.child(blocks[0]), max(1, job.count("nodeCount", 1)))
    if not launch.command.strip():
        raise refusal(path, f"{blocks[0]} names no script, config file or command line to run.")
    return launch


class _JobDumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        """YAML reads these other line breaks back as `\\n` unless they are escaped."""
        breaks = set(str(value)) & set("\n\x85\u2028\u2029")
        return super().represent_scalar(tag, value, "|" if breaks == {"\n"} else '"' if breaks else style)
