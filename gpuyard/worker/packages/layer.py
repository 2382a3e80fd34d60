"""A layer: installed packages, in a folder that can be moved to any place on any node.

It is laid out like a virtual environment, but has no interpreter. Each worker gets a thin environment of its own over
it, so what the job installs later reaches neither the layer nor the interpreter below.
"""

import os
import shutil
import stat
from dataclasses import field
from pathlib import Path

from gpuyard.frozen import frozen
from gpuyard.share.records import seal, unseal

MANIFEST = "layer.json"
_PROJECT_FILES = "project"  # what building an editable project left in the code, such as a compiled extension
_CODE, _LAYER = "<gpuyard:code>", "<gpuyard:layer>"
_INCLUDES = "zz-gpuyard.pth"  # read last, so that editable projects come before the packages below


@frozen
class Interpreter:
    """The Python that a job would find without `packages`, as the job sees it."""

    executable: str
    version: str
    platform: str
    site: str  # where a virtual environment of it has its packages
    folders: list[str]  # where its own are
    installed: list[str]  # the names of their metadata
    links: dict[str, str] = field(default_factory=dict)  # its data that programs look for under `sys.prefix`


@frozen
class Manifest:
    interpreter: Interpreter
    versions: dict[str, str]
    templates: dict[str, str]  # the files of editable installs, which name the code's folder


def make_environment(venv: Path, interpreter: Interpreter, first: list[str]) -> Path:
    """One that includes the folders `first`, and then the interpreter's own. Returns its folder of packages."""
    site = venv / interpreter.site
    site.mkdir(parents=True)
    (venv / "bin").mkdir()
    for name in _python_names(interpreter):
        (venv / "bin" / name).symlink_to(interpreter.executable)
    (venv / "lib64").symlink_to("lib")
    settings = {
        "home": os.path.dirname(interpreter.executable),
        "include-system-site-packages": "false",
        "version": interpreter.version,
    }
    (venv / "pyvenv.cfg").write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
    includes = [f"import site; site.addsitedir({folder!a})\n" for folder in [*first, *interpreter.folders]]
    (site / _INCLUDES).write_text("".join(includes))
    return site


def make_layer(venv: Path, interpreter: Interpreter, versions: dict[str, str], seen_as: str, code: str) -> None:
    """Of an environment that packages were installed in. The installer saw it at `seen_as`, and the code at `code`."""
    site = venv / interpreter.site
    for path in [venv / "pyvenv.cfg", venv / "lib64", site / _INCLUDES]:
        path.unlink()
    for name in _python_names(interpreter):
        (venv / "bin" / name).unlink()
    templates = {}
    for path in [*site.glob("*.pth"), *site.glob("_*.py"), *site.glob("*.egg-link")]:
        text = os.fsdecode(path.read_bytes())
        if (template := text.replace(code, _CODE).replace(seen_as, _LAYER)) != text:
            templates[path.name] = template
            path.unlink()
    (venv / MANIFEST).write_bytes(seal(Manifest(interpreter, versions, templates)))


def keep_project_files(layer: Path, code: Path, names: list[str]) -> None:
    for name in names:
        (layer / _PROJECT_FILES / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(code / name, layer / _PROJECT_FILES / name)


def make_read_only(layer: Path) -> None:
    """Or a job on the host that patches a package would do so for every later run."""
    for folder, _, names in os.walk(layer):
        for path in [*(os.path.join(folder, name) for name in names), folder]:
            if not stat.S_ISLNK(mode := os.lstat(path).st_mode):
                os.chmod(path, mode & 0o555)


def read_manifest(layer: Path) -> Manifest | None:
    return unseal(Manifest, (layer / MANIFEST).read_bytes()) if (layer / MANIFEST).exists() else None


def link(layer: Path, manifest: Manifest, venv: Path, code: Path, layer_seen_as: str, code_seen_as: str) -> None:
    """Make a worker's environment. Its links are absolute, and are followed where the job runs."""
    interpreter = manifest.interpreter
    site = make_environment(venv, interpreter, [f"{layer_seen_as}/{interpreter.site}"])
    for name, template in manifest.templates.items():
        (site / name).write_bytes(os.fsencode(template.replace(_CODE, code_seen_as).replace(_LAYER, layer_seen_as)))
    # Programs and data are looked for under `sys.prefix`. They are linked one by one, so that more can be installed.
    for folder, folders, files in os.walk(layer):
        place = Path(folder).relative_to(layer)
        folders[:] = [name for name in folders if str(place / name) not in (interpreter.site, _PROJECT_FILES, "src")]
        (venv / place).mkdir(exist_ok=True)
        for name in files:
            (venv / place / name).symlink_to(f"{layer_seen_as}/{place / name}")
    for name, target in interpreter.links.items():
        if not os.path.lexists(venv / name):
            (venv / name).parent.mkdir(parents=True, exist_ok=True)
            (venv / name).symlink_to(target)
    for path in (layer / _PROJECT_FILES).rglob("*"):
        copy = code / path.relative_to(layer / _PROJECT_FILES)
        if path.suffix == ".so" and path.is_file():
            copy.unlink(missing_ok=True)  # one that came with the code was built for the submitter's machine
        if path.is_file() and not os.path.lexists(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
            copy.chmod(copy.stat().st_mode | stat.S_IWUSR)


def _python_names(interpreter: Interpreter) -> list[str]:
    return ["python", "python3", "python" + ".".join(interpreter.version.split(".")[:2])]
