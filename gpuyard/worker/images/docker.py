"""An image for Docker: pull it, build it, or load what another node built."""

import json
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from gpuyard.engines.registry import is_default_image
from gpuyard.node import commands, docker_info
from gpuyard.node.home import Home
from gpuyard.plan.value import Build
from gpuyard.runs.journal import Ready
from gpuyard.share import layout
from gpuyard.share.disk import remove_tree
from gpuyard.share.protocol import CHUNK_BYTES, Upload
from gpuyard.worker.failure import SetupFailure
from gpuyard.worker.images.clipping import ClippedSteps
from gpuyard.worker.images.pull import PullProgress, pull
from gpuyard.worker.images.sign_in import write_config
from gpuyard.worker.preparation import Preparation
from gpuyard.worker.saving.unsaved import clear_unsaved
from gpuyard.worker.share_watch import share_of
from gpuyard.worker.staging.cache import Cache
from gpuyard.worker.staging.share_space import make_room_for_image
from gpuyard.worker.staging.stage import unpack

_DEADLINE_S = 60.0
_LOG_PROGRESS_S = 15.0
_PAUSES_S = (2.0, 10.0)  # between tries of a pull
_TRANSIENT = re.compile(r"timeout|timed out|connection reset|unexpected EOF|toomanyrequests|status:? 50[0234]\b", re.I)


class DockerImages:
    def __init__(self, preparation: Preparation) -> None:
        folder, assignment = preparation.folder, preparation.assignment
        self._folder = folder
        self._assignment = assignment
        self._share = share_of(assignment)
        self._recorder = preparation.recorder
        self._doing = preparation.doing
        self._home = assignment.node_home
        self._cache = image_cache(self._home)
        self._docker = ["docker"]
        if login := assignment.plan.login:
            write_config(folder.docker_config, login.server, login.username, preparation.secrets[login.password_secret])
            self._docker.append(f"--config={folder.docker_config}")

    def provide(self, name: str, first_ranks: Callable[[], Ready]) -> Ready:
        """The same image for every worker and attempt: the one that rank 0 found first."""
        build, wanted = self._assignment.plan.build, self._assignment.image
        try:
            if wanted is None and self._folder.key.rank == 0:
                with self._using(name):
                    return self._built(build) if build else self._current(name)
            if wanted is None and not build:  # most likely the same as rank 0's, and meanwhile, to save time
                with self._using(name):
                    if not _inspect(name):
                        self._pull(name)
            return self._obtain(name, wanted or first_ranks())
        finally:
            remove_tree(self._folder.docker_config)

    def _using(self, name: str) -> AbstractContextManager[None]:
        return self._cache.using(name, lambda: self._doing(f"waiting for {name}, which another worker is fetching"))

    def _current(self, name: str) -> Ready:
        """A tag that gpuyard pulled may have been pushed to since. One that the node's owner put there is kept."""
        before = _inspect(name)
        if not before:
            self._pull(name)
        elif self._cache.owns(name) and "@" not in name and not is_default_image(name):
            try:
                self._pull(name, is_refresh=True)
            except SetupFailure:
                self._recorder.say(f"The registry did not confirm {name}, so the node's copy is used.")
        else:
            return before
        now = _inspect(name) or Ready()
        if before and before.image != now.image and before.image_source:  # it has lost its tag, and would stay for ever
            self._cache.own(before.image_source)
        return now

    def _obtain(self, name: str, wanted: Ready) -> Ready:
        """Docker's two image stores give one image different ids, so its saved file or digest is proof enough."""
        build, source = self._assignment.plan.build, wanted.image_source
        with self._using(name):
            if _inspect(wanted.image):
                return wanted
            if build:
                saved = layout.saved_image(build.digest, wanted.image)
                if self._is_repeating(wanted) and self._share.missing([saved]):
                    self._recorder.say("The first run's image is gone, so this one is built anew from the same files.")
                    return self._built(build)
                self._load(name, saved)
                # A later attempt looks for the file by rank 0's id.
                return self._built(build) if self._folder.key.rank == 0 else Ready(_id_of(name))
        if not source and self._is_repeating(wanted):
            raise SetupFailure(
                f"no longer has the {name} of the first run, which came from no registry. "
                f"To take the present one, add `--set image={name}`."
            )
        if not source:
            raise SetupFailure(f"has another {name} than rank 0 has. Push the image to a registry, or use `build`.")
        with self._using(source):
            if not _inspect(source):
                self._pull(source)
            return Ready(_id_of(source), source)

    def _is_repeating(self, wanted: Ready) -> bool:
        pins = self._assignment.plan.pins
        return pins is not None and pins.image == wanted.image and self._folder.key.rank == 0

    def _pull(self, name: str, is_refresh: bool = False) -> None:
        logged = time.monotonic()

        def moved(progress: PullProgress) -> None:
            nonlocal logged
            self._doing(f"pulling {name}: {progress}")
            if time.monotonic() > logged + _LOG_PROGRESS_S:
                logged = time.monotonic()
                self._recorder.say(f"Pulling {name}: {progress}")

        self._doing(f"pulling {name}")
        make_room_for_images(self._home)
        if not is_refresh:
            self._recorder.say(f"Pulling {name}")
        for pause_s in (*(() if is_refresh else _PAUSES_S), None):
            status, progress = pull(self._docker, name, moved)
            if not status:
                break
            cause = progress.said[-1] if progress.said else f"exit status {status}"
            self._recorder.say(cause)
            if pause_s is None or not _TRANSIENT.search(cause):
                raise SetupFailure(f"could not pull {name}.")
            time.sleep(pause_s)
        self._cache.own(name)
        if not any("up to date" in line for line in progress.said):
            self._recorder.say(f"Pulled {name}: {progress}")

    def _built(self, build: Build) -> Ready:
        if not _inspect(build.tag):
            saved = [name for name in self._share.names(layout.saved_images(build.digest)) if name.endswith(".tar")]
            if saved:
                self._load(build.tag, f"{layout.saved_images(build.digest)}/{min(saved)}")
            else:
                self._build(build)
        image = _id_of(build.tag)
        path = layout.saved_image(build.digest, image)
        if self._assignment.has_peers and self._share.missing([path]):
            size = commands.run(["docker", "image", "inspect", "--format={{.Size}}", image], _DEADLINE_S).out.strip()
            make_room_for_image(self._share, int(size or 0))
            self._share.upload([Upload(path, -1, lambda: self._saved(build.tag))])
        return Ready(image)

    def _build(self, build: Build) -> None:
        context = self._folder.build_context
        unpack(self._share, build.context, context, "the build's context", self._doing)
        self._doing(f"building {build.dockerfile}")
        self._recorder.say(f"Building {build.dockerfile}")
        options = ["--network=host", "--force-rm", f"--tag={build.tag}", f"--file={context / build.dockerfile}"]
        self._add(build.tag, ["build", *options, str(context)], f"could not build {build.dockerfile}")
        remove_tree(context)

    def _saved(self, tag: str) -> Iterator[bytes]:
        with subprocess.Popen(["docker", "save", tag], stdout=subprocess.PIPE) as process:
            while process.stdout and (chunk := process.stdout.read(CHUNK_BYTES)):
                self._doing("saving the image for the other nodes")
                yield chunk
        if process.returncode:
            raise SetupFailure(f"could not save its image for the other nodes (exit status {process.returncode}).")

    def _load(self, tag: str, path: str) -> None:
        self._doing("loading the image that another node built")
        self._add(tag, ["load", f"--input={self._share.root / path}"], "could not load its image")

    def _add(self, name: str, arguments: list[str], failure: str) -> None:
        """Run a Docker command that adds the image `name`, with its output going to the log."""
        make_room_for_images(self._home)
        with subprocess.Popen(
            [*self._docker, *arguments], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            assert process.stdout
            clipped = ClippedSteps()
            threading.Thread(target=self._vouch_for, args=(process, clipped), daemon=True).start()
            self._recorder.pump(process.stdout, lambda data: clipped.feed(data, time.monotonic()))
        if process.returncode:
            raise SetupFailure(f"{failure}.")
        self._cache.own(name)

    def _vouch_for(self, build: "subprocess.Popen[bytes]", clipped: ClippedSteps) -> None:
        while build.returncode is None:
            if clipped.excuse_silence(time.monotonic()):
                self._recorder.active_at = time.monotonic()
            time.sleep(0.5)


def make_room_for_images(home: Home) -> None:
    for folder in docker_info.image_folders(docker_info.ask(_DEADLINE_S), _DEADLINE_S) or ["/"]:
        image_cache(home).make_room(Path(folder))
    clear_unsaved(home)


def image_cache(home: Home) -> Cache:
    return Cache(home.cache / "images", _remove_image)


def _inspect(name: str) -> Ready | None:
    answer = commands.run(["docker", "image", "inspect", name], _DEADLINE_S)
    if answer.status == 0:
        image = json.loads(answer.out)[0]
        sources = sorted(image.get("RepoDigests") or [""], key=lambda one: not name.startswith(one.partition("@")[0]))
        return Ready(image["Id"], sources[0])
    if "no such image" in answer.error.lower():
        return None
    raise SetupFailure(f"cannot use Docker: {answer.complaint}")


def _id_of(name: str) -> str:
    if found := _inspect(name):
        return found.image
    raise SetupFailure(f"cannot find {name}, which Docker has just made or fetched.")


def _remove_image(name: str) -> None:
    answer = commands.run(["docker", "image", "rm", name], _DEADLINE_S)
    if answer.status and "no such image" not in answer.error.lower():  # say, a container uses it
        raise OSError(answer.complaint)
