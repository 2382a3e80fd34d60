"""An image for Apptainer: pulled to the share where there is a network, and unpacked on each node that runs it.

A node runs a folder, and not the file itself. That needs no FUSE, which many nodes lack, and whose server would end on
Slurm's TERM and take the image away from a trainer that is saving.
"""

import contextlib
import hashlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from gpuyard import wording
from gpuyard.errors import HostError
from gpuyard.plan.value import Plan
from gpuyard.runs.journal import Ready
from gpuyard.share import layout
from gpuyard.share.disk import DiskShare, remove_tree
from gpuyard.worker.doing import Doing
from gpuyard.worker.failure import SetupFailure
from gpuyard.worker.folder import Assignment
from gpuyard.worker.images.manifest import Reference, current_digest
from gpuyard.worker.preparation import Preparation
from gpuyard.worker.staging.cache import Cache
from gpuyard.worker.staging.share_space import is_in_use, make_room_for_image

_LATEST = "latest"  # a file beside a name's images, with the digest that the name had at the last submission
_REPORT_S = 5.0
_PATIENCE_S = 2 * 3600.0
_UNPACKED_RATIO = 3


def program() -> str:
    if found := shutil.which("apptainer") or shutil.which("singularity"):
        return found
    raise HostError("Apptainer is not on the PATH.", next_step="Load it in the pool's `prelude`, or set `image: host`.")


def unpacked_at(assignment: Assignment, digest: str) -> Path:
    """Root may change its image, so such a worker has a copy of its own."""
    folder = assignment.node_home.cache / "apptainer"
    return folder / (f"root-{assignment.worker_id}" if assignment.plan.root else digest.rpartition(":")[2])


def pull_to_share(share_root: Path, plan: Plan, secrets: Mapping[str, str], doing: Doing) -> str:
    """Unless the share has what the image's name means now. Returns its digest."""
    assert plan.image
    program()  # better missed now than after a wait in the queue
    share, image = DiskShare(share_root), Reference.parse(plan.image)
    if plan.pins and (pinned := plan.pins.image):
        if share.missing([_saved(plan, pinned)]):
            _pull(share, plan, pinned, secrets, doing)
        return pinned
    doing(f"Looking up {plan.image}")
    digest = image.digest or current_digest(image, _login(plan, secrets))
    if not digest and not share.missing([_saved(plan, _latest(share, plan))]):
        doing(f"The registry did not confirm {plan.image}, so the share's copy is used")
        digest = _latest(share, plan)
    if share.missing([_saved(plan, digest)]):
        digest = _pull(share, plan, digest, secrets, doing)
    folder = share.root / layout.saved_images(plan.pulled_as)
    (staged := folder / f"{_LATEST}-{os.urandom(4).hex()}").write_text(digest)
    staged.replace(folder / _LATEST)
    if not is_in_use(share, plan.pulled_as):  # what the name meant before
        share.remove([f"{layout.saved_images(plan.pulled_as)}/{old.name}" for old in _others(folder, digest)])
    return digest


def pulled(plan: Plan, digest: str) -> Ready:
    assert plan.image
    return Ready(digest, Reference.parse(plan.image).at(digest))


def provide(preparation: Preparation, first_ranks: Callable[[], Ready]) -> Ready:
    """The same image for every worker and attempt: that of the submission, unless rank 0 had to pull another."""
    assignment, plan = preparation.assignment, preparation.assignment.plan
    assert plan.image
    share = DiskShare(Path(assignment.config.share))
    wanted = assignment.image or (first_ranks() if preparation.folder.key.rank else None)
    digest = wanted.image if wanted else plan.image_digest
    try:
        if share.missing([_saved(plan, digest)]):
            preparation.recorder.say(f"The share no longer has {plan.image}, so this node tries to pull it.")
            digest = _pull(share, plan, digest, preparation.secrets, preparation.doing)
        _unpack(share.root / _saved(plan, digest), unpacked_at(assignment, digest), preparation)
    except HostError as error:
        raise SetupFailure(" ".join(["has no image:", error.message, *error.evidence, error.next_step])) from None
    return pulled(plan, digest)


def _saved(plan: Plan, digest: str) -> str:
    return f"{layout.saved_images(plan.pulled_as)}/{digest.rpartition(':')[2]}.sif"


def _others(folder: Path, digest: str) -> list[Path]:
    return [path for path in folder.glob("*.sif") if path.stem != digest.rpartition(":")[2]]


def _latest(share: DiskShare, plan: Plan) -> str:
    with contextlib.suppress(FileNotFoundError):
        return (share.root / layout.saved_images(plan.pulled_as) / _LATEST).read_text()
    return ""


def _login(plan: Plan, secrets: Mapping[str, str]) -> tuple[str, str] | None:
    return (plan.login.username, secrets[plan.login.password_secret]) if plan.login else None


def _pull(share: DiskShare, plan: Plan, digest: str, secrets: Mapping[str, str], doing: Doing) -> str:
    """Returns the digest. Where only Apptainer reaches the registry, as through a mirror, that is the file's sum."""
    assert plan.image
    image, variables = Reference.parse(plan.image), dict[str, str]()
    if login := _login(plan, secrets):
        for prefix in ("APPTAINER", "SINGULARITY"):
            variables |= {f"{prefix}_DOCKER_USERNAME": login[0], f"{prefix}_DOCKER_PASSWORD": login[1]}
    make_room_for_image(share, 0)
    folder = share.make_folder(layout.saved_images(plan.pulled_as))
    staged = folder / f"{os.urandom(4).hex()}.part"
    options = ["--disable-cache", *(["--no-https"] if image.is_plain_http else [])]
    try:
        words = ["pull", *options, str(staged), f"docker://{image.at(digest)}"]
        if said := _run(words, variables, f"Pulling {plan.image}", doing):
            raise HostError(f"Apptainer could not pull {plan.image}.", evidence=said, next_step=_advice(said))
        digest = digest or _sum(staged)
        staged.replace(share.root / _saved(plan, digest))
    finally:
        staged.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            folder.rmdir()
    return digest


def _advice(said: Sequence[str]) -> str:
    if "no space left" in (text := " ".join(said).lower()) or "quota" in text:
        return "Free some space on the share, or export APPTAINER_TMPDIR in the pool's `prelude`."
    if any(word in text for word in ("unauthorized", "denied", "authentication")):
        return "Check its name, or sign in with the job's `registry` field."
    return "Check its name and tag, and that the login node reaches the registry."


def _sum(path: Path) -> str:
    checksum = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            checksum.update(chunk)
    return f"sha256:{checksum.hexdigest()}"


def _unpack(saved: Path, place: Path, preparation: Preparation) -> None:
    cache = Cache(place.parent, lambda name: remove_tree(place.parent / name))
    with cache.using(place.name, lambda: preparation.doing("waiting for its image, which another worker is unpacking")):
        if cache.owns(place.name) and place.is_dir():
            return
        cache.make_room(place.parent, _UNPACKED_RATIO * saved.stat().st_size)
        remove_tree(place)
        remove_tree(staging := place.with_name(f"{place.name}.part"))
        staging.mkdir()
        try:
            with _bindable(staging) as folder:
                words = ["build", "--sandbox", "--fix-perms", f"--tmpdir={folder}", str(folder / "image"), str(saved)]
                said = _run(words, {}, "unpacking its image", preparation.doing)
            if said:
                advice = "If the node's disk is full, set the pool's `scratch` to a larger one."
                raise HostError(f"Apptainer could not unpack it in {place.parent}.", evidence=said, next_step=advice)
            (staging / "image").rename(place)
        finally:
            remove_tree(staging)
        cache.own(place.name)


@contextlib.contextmanager
def _bindable(folder: Path) -> Iterator[Path]:
    """A path to the folder with no comma or colon. `build` passes it to `--bind` unescaped, which splits at those."""
    if {",", ":"}.isdisjoint(str(folder)):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="gpuyard-", dir="/tmp") as links:  # TMPDIR may be the scratch folder
        (link := Path(links, "staging")).symlink_to(folder)
        yield link


def _run(words: Sequence[str], variables: Mapping[str, str], what: str, doing: Doing) -> list[str]:
    """Its last lines, if it fails."""
    began = time.monotonic()
    doing(what)
    with tempfile.NamedTemporaryFile() as log:
        command, env = [program(), *words], {**os.environ, **variables}
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)

        def said() -> list[str]:
            return Path(log.name).read_text(errors="replace").splitlines()

        while (elapsed_s := time.monotonic() - began) < _PATIENCE_S:
            try:
                return [] if process.wait(_REPORT_S) == 0 else said()[-4:] or [f"exit status {process.returncode}"]
            except subprocess.TimeoutExpired:
                last = " ".join("".join(said()[-1:]).removeprefix("INFO:").split())[:60]
                doing(f"{what}, for {wording.duration(elapsed_s + _REPORT_S)}: {last}".removesuffix(": "))
        process.kill()
        process.wait()
        return [*said()[-3:], f"It had not finished after {wording.duration(_PATIENCE_S)}."]
