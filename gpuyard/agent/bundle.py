"""What ships to nodes, as one archive that Python can run."""

import functools
import hashlib
import io
import os
import zipfile
import zlib
from pathlib import Path

from gpuyard.frozen import frozen

_PACKAGE = Path(__file__).parent.parent

# All of these import the standard library and each other only. CI checks that.
SHIPPED = (
    "__init__.py",
    "errors.py",
    "frozen.py",
    "wording.py",
    "agent",
    "engines",
    "node",
    "pools",
    "runs",
    "share",
    "worker",
    "spec/__init__.py",
    "spec/requirement.py",
    *(f"plan/{name}.py" for name in ("__init__", "container", "engine", "fit", "pipelines", "placement")),
    *(f"plan/{name}.py" for name in ("goals", "scripts", "seat", "value", "worker")),
)


@frozen
class Bundle:
    files: dict[str, bytes]
    digest: str

    def archive(self, comment: bytes = b"") -> bytes:
        buffer = io.BytesIO(self._deflated)
        with zipfile.ZipFile(buffer, "a") as archive:
            archive.comment = comment
        return buffer.getvalue()

    @functools.cached_property
    def _deflated(self) -> bytes:
        """Made once, for the share and for each host that lacks it."""
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in self.files.items():
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        return buffer.getvalue()


def comment_of(archive: bytes) -> bytes | None:
    """None if the archive is damaged."""
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as opened:
            return None if opened.testzip() else opened.comment
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError):  # by where the damage is
        return None


@functools.cache
def bundle() -> Bundle:
    paths = [f"{_PACKAGE}/{name}" for name in SHIPPED if name.endswith(".py")]
    for name in SHIPPED:
        for folder, folders, names in os.walk(f"{_PACKAGE}/{name}"):
            folders[:] = set(folders) - {"__pycache__"}
            paths += [f"{folder}/{name}" for name in names if name.endswith((".py", ".sh"))]
    files = {f"gpuyard{path.removeprefix(str(_PACKAGE))}": Path(path).read_bytes() for path in sorted(paths)}
    files["__main__.py"] = files["gpuyard/agent/entry.py"]
    checksum = hashlib.sha256()
    for name, content in files.items():
        checksum.update(f"{name}\0{len(content)}\0".encode() + content)
    return Bundle(files, checksum.hexdigest()[:16])
