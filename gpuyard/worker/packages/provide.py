"""Get a worker's packages onto its node: find them there, load what another node built, or install them."""

import contextlib
import hashlib
import json
import os
import platform
import shutil
from collections.abc import Callable
from pathlib import Path

from gpuyard import wording
from gpuyard.plan.scripts import VENV
from gpuyard.plan.value import Packages, Plan
from gpuyard.runs.journal import Ready
from gpuyard.share.disk import DiskShare, remove_tree
from gpuyard.share.packs import DamagedPack
from gpuyard.share.records import from_data, to_data
from gpuyard.worker.packages import layer as layers
from gpuyard.worker.packages.layer import Interpreter
from gpuyard.worker.packages.saved import HELD, SavedLayers, preference
from gpuyard.worker.packages.scripts import Scripts
from gpuyard.worker.preparation import Preparation
from gpuyard.worker.share_watch import share_of
from gpuyard.worker.staging.cache import folder_cache

_LAYOUT = 1  # part of a layer's name, so that a release with another layout builds its own


def provide_packages(
    preparation: Preparation, scripts: Scripts, image: Ready, wanted: dict[str, str]
) -> tuple[Path, dict[str, str]]:
    """Make the worker's environment, with the versions `wanted` if there are any. Gives its layer and versions."""
    layer = _Provider(preparation, scripts, wanted, share_of(preparation.assignment)).provide(image)
    manifest, seen, folder = layers.read_manifest(layer), scripts.seen(layer), preparation.folder
    assert manifest, "a layer without one is not used"
    layers.link(layer, manifest, folder.control / VENV, folder.code, seen.packages, seen.code)
    if changed := [name for name, version in wanted.items() if manifest.versions.get(name, version) != version]:
        pairs = [f"{name} {manifest.versions[name]} (was {wanted[name]})" for name in changed]
        preparation.recorder.say(f"These packages could not be held at their versions: {wording.some(pairs)}.")
    return layer, manifest.versions


def save_packages(
    preparation: Preparation,
    scripts: Scripts,
    image: Ready,
    wanted: dict[str, str],
    share: DiskShare,
    before_building: Callable[[], None],
) -> None:
    """Only see that the share has them."""
    provider = _Provider(preparation, scripts, wanted, share)
    if not provider.is_saved(image):
        before_building()
        provider.provide(image)


class _Provider:
    """A layer's name is the sum of what it was built from, and then the sum of its versions."""

    def __init__(self, preparation: Preparation, scripts: Scripts, wanted: dict[str, str], share: DiskShare) -> None:
        assignment = preparation.assignment
        assert assignment.plan.packages
        self._plan, self._packages, self._node = assignment.plan, assignment.plan.packages, assignment.config.node
        self._folder, self._doing, self._say = preparation.folder, preparation.doing, preparation.recorder.say
        self._scripts = scripts
        self._wanted = wanted
        self._saved = SavedLayers(share, self._packages, preparation.doing)
        self._cache = folder_cache(assignment.node_home, "packages")
        self._interpreter: Interpreter | None = None

    def is_saved(self, image: Ready) -> bool:
        return self._saved.find(self._names(image)[1]) is not None

    def _names(self, image: Ready) -> tuple[str, str]:
        """The sum of what its layer is built from, and how that layer's name begins."""
        self._doing("looking for its packages")
        self._saved.note_use()
        below = [image.image_source or image.image, platform.machine()] if self._plan.image else self._ask_python()
        source = _sum([_LAYOUT, self._packages.digest, _deciding_variables(self._plan, self._packages), to_data(below)])
        return source, f"{source}-{_sum(self._wanted) if self._wanted else ''}"

    def provide(self, image: Ready) -> Path:
        source, prefix = self._names(image)
        with self._cache.using(source, lambda: self._doing("waiting for its packages, which another worker installs")):
            self._cache.own(source)
            here = sorted((self._cache.folder / source).glob(f"{prefix}*"), key=lambda path: preference(path.name))
            layer = next((path for path in here if layers.read_manifest(path)), None)
            if layer and self._saved.find(layer.name):
                return layer
            if layer := layer or self._load(source, prefix):
                return self._save(layer)
            with self._saved.turn_to_build(prefix, self._node):
                return self._load(source, prefix) or self._save(self._build(source))

    def _ask_python(self) -> Interpreter:
        if not self._interpreter:
            answer = self._scripts.run("describe", None, "could not start its Python to install its packages.")
            self._interpreter = from_data(Interpreter, answer)
        return self._interpreter

    def _load(self, source: str, prefix: str) -> Path | None:
        if not (name := self._saved.find(prefix)):
            return None
        self._cache.make_room(self._cache.folder, self._saved.size_of(name))
        partial = self._cache.folder / source / "partial"
        remove_tree(partial)
        try:
            self._saved.load(name, partial)
        except FileNotFoundError:  # it has just been cleared
            return None
        except DamagedPack:
            self._say("The copy of the packages on the share is damaged, so they are installed again.")
            self._saved.remove(name)
            return None
        return self._put(partial, source, name) if layers.read_manifest(partial) else None

    def _build(self, source: str) -> Path:
        what = f"its packages from {self._packages.source}" if self._packages.source else "its packages"
        self._doing(f"installing {what}")
        self._cache.make_room(self._cache.folder)
        interpreter, venv, code = self._ask_python(), self._folder.control / VENV, self._folder.code
        layers.make_environment(venv, interpreter, [])
        if self._plan.image and (uv := shutil.which("uv")):  # for an image that has none
            shutil.copy(uv, self._scripts.folder / "uv")
        seen, shipped = self._scripts.seen(venv), _files_in(code)
        request = {
            **to_data(self._packages),
            "venv": f"{seen.control}/{VENV}",
            "interpreter": to_data(interpreter),
            "wanted": self._wanted,
            "job_variables": [*self._plan.env, *self._plan.sweep_values, *self._plan.secrets],
        }
        versions: dict[str, str] = self._scripts.run("install", request, f"could not install {what}.")
        remove_tree(self._scripts.folder)
        layers.make_layer(venv, interpreter, versions, request["venv"], seen.code)
        if (manifest := layers.read_manifest(venv)) and manifest.templates:
            layers.keep_project_files(venv, code, sorted(name for name, _ in _files_in(code) - shipped))
        return self._put(venv, source, self._name_of(source, versions))

    def _name_of(self, source: str, versions: dict[str, str]) -> str:
        return f"{source}-{_sum(self._wanted)}{HELD}" if self._wanted else f"{source}-{_sum(versions)}"

    def _put(self, made: Path, source: str, name: str) -> Path:
        layer = self._cache.folder / source / name
        layer.parent.mkdir(exist_ok=True)
        remove_tree(layer)
        layers.make_read_only(made.rename(layer))
        return layer

    def _save(self, layer: Path) -> Path:
        if not self._saved.find(layer.name):
            try:
                self._saved.save(layer.name, layer)
            except OSError as error:
                self._say(f"The packages could not be saved on the share, so other nodes install them too: {error}")
                with contextlib.suppress(OSError):
                    self._saved.remove(layer.name)
        return layer


def _deciding_variables(plan: Plan, packages: Packages) -> dict[str, str]:
    """Secrets are not among them, so a new token builds nothing anew."""
    variables = plan.env | plan.sweep_values
    return {
        name: variables[name] for name in variables if name.startswith(("PIP_", "UV_")) or name in packages.variables
    }


def _files_in(code: Path) -> set[tuple[str, int]]:
    """Each with its time of change."""
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(code) for name in names)
    files = (path for path in paths if "/__pycache__/" not in path and not os.path.islink(path))
    return {(os.path.relpath(path, code), os.stat(path).st_mtime_ns) for path in files}


def _sum(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
