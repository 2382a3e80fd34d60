"""Users' own files on a share, for inputs of the form `share:NAME/PATH`."""

import functools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from gpuyard.client.stack import StackClient
from gpuyard.client.transfer.differences import differing_files
from gpuyard.client.transfer.download import Download, items_below
from gpuyard.errors import Refused
from gpuyard.frozen import frozen
from gpuyard.share import layout
from gpuyard.share.protocol import CHUNK_BYTES, Entry, Share, Upload
from gpuyard.spec.problems import suggest

# Refused on every provider, so that a data set can move between stacks.
_NOT_ON_SMB = re.compile(r'[\x00-\x1f\ud800-\udfff"\\:|<>*?]|[. ]$|^(CON|PRN|AUX|NUL|COM\d|LPT\d|CLOCK\$)$', re.I)


@frozen
class SharePlace:
    share: Share
    share_name: str
    path: str  # empty for the share's top

    def __str__(self) -> str:
        return f"{self.share_name}/{self.path}".rstrip("/")


@frozen
class Listed:
    name: str
    kind: str
    files: int
    size_bytes: int


def locate(client: StackClient, text: str, pool: str | None, may_be_top: bool = False) -> SharePlace:
    """`NAME/PATH`, with or without `share:` in front."""
    name, *parts = PurePosixPath(text.removeprefix("share:")).parts or ("",)
    shares = client.target.stack.file_shares
    if name not in shares:
        raise Refused(
            f"`{text}` does not start with a share's name, as in work/datasets.", next_step=suggest(name, shares)
        )
    if ".." in parts or not (parts or may_be_top):
        raise Refused(f"`{text}` is not a place inside the share. Write one like {name}/datasets/mnist.")
    if name == "work" and parts and parts[0].lower() in layout.OWN_FOLDERS:
        raise Refused(f"work/{parts[0]} is gpuyard's own folder.", next_step="For runs, use `fetch` and `rm`.")
    if pool is None and len({one.share_id for one in client.pools.values()}) > 1:
        raise Refused("The stack's pools have different shares.", next_step=f"Pass --pool: {', '.join(client.pools)}.")
    return SharePlace(client.pool(pool or next(iter(client.pools))).open_share(name), name, "/".join(parts))


def put(client: StackClient, source: Path, place: SharePlace, force: bool) -> tuple[int, int]:
    """Make `place` a copy of a file or folder. Returns how many files that has, and how many had to be sent."""
    try:
        files = {f"{place.path}/{name}".rstrip("/"): path for name, path in _files_in(source, "", ())}
        if not files:
            raise Refused(f"{source} holds no file to copy.")
        there = _file_above(place) or {item.source: item.entry for item in items_below(place.share, place.path, "")}
        _check_names(files, there)
        _check_kinds(place, files, there)
        pairs = {path: files[path] for path in files.keys() & there.keys()}
        differing = set(
            differing_files(place.share, pairs, {path: there[path].size for path in pairs}, client.listener)
        )
    except OSError as error:
        raise Refused(f"Cannot read {error.filename}: {error.strerror}.") from error
    if differing and not force:
        raise _would_replace(sorted(differing), "on the share")
    sizes = {path: local.stat().st_size for path, local in files.items() if path not in there or path in differing}
    done, total = 0, sum(sizes.values())

    def chunks(path: str) -> Iterator[bytes]:
        nonlocal done
        with files[path].open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk
                done += len(chunk)
                client.listener.transfer("Uploading", min(done, total), total)

    place.share.upload(
        [Upload(path, size, functools.partial(chunks, path)) for path, size in sizes.items()], replace=force
    )
    return len(files), len(sizes)


def get(client: StackClient, place: SharePlace, destination: Path, force: bool) -> int:
    """Make `destination` a copy of a file or folder. Returns how many files that has."""
    _require(place)
    destination = destination.resolve()
    items = items_below(place.share, place.path, "")
    folder = destination
    if [item.name for item in items] == [""]:  # one file
        file = destination / PurePosixPath(place.path).name if destination.is_dir() else destination
        folder, items = file.parent, items_below(place.share, place.path, file.name)
    sizes = {item.source: item.entry.size for item in items if item.entry.kind == "file"}
    here = {
        item.source: folder / item.name for item in items if item.source in sizes and (folder / item.name).is_file()
    }
    in_the_way = [str(folder / item.name) for item in items if _is_another_kind(folder / item.name, item.entry)]
    if not force:
        in_the_way += [str(here[path]) for path in differing_files(place.share, here, sizes, client.listener)]
        if in_the_way:
            raise _would_replace(in_the_way, "here")
    Download(place.share, folder, client.listener).get(items)
    return len(sizes)


def listing(place: SharePlace) -> list[Listed]:
    if place.path:
        _require(place)
    own = layout.OWN_FOLDERS if str(place) == "work" else ()
    paths = [f"{place.path}/{name}".lstrip("/") for name in sorted(place.share.names(place.path)) if name not in own]
    listed = []
    for path in paths or filter(None, [place.path]):
        entries = place.share.walk(path)
        sizes = [entry.size for entry in entries if entry.kind == "file"]
        kind = entries[0].kind if entries and not entries[0].path else "folder"
        if paths or kind != "folder":
            listed.append(Listed(PurePosixPath(path).name, kind, len(sizes), sum(sizes)))
    return listed


def remove(place: SharePlace) -> None:
    _require(place)
    place.share.remove([place.path])


def _require(place: SharePlace) -> None:
    if place.share.missing([place.path]):
        raise Refused(f"{place} does not exist.", next_step=f"`gpuyard data ls {place.share_name}` shows what does.")


def _files_in(path: Path, name: str, above: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
    """Links are followed, since SMB has none."""
    path.stat()
    if path.is_dir():
        if path.resolve() in above:
            raise Refused(f"The links form a circle at {path}.")
        for child in sorted(os.listdir(path)):
            yield from _files_in(path / child, f"{name}/{child}".lstrip("/"), (*above, path.resolve()))
    elif path.is_file():
        yield name, path


def _file_above(place: SharePlace) -> dict[str, Entry]:
    """The file, if any, that lies where the place needs a folder."""
    for folder in map(str, PurePosixPath(place.path).parents[-2::-1]):
        if not place.share.names(folder):
            return {item.source: item.entry for item in items_below(place.share, folder, "")}
    return {}


def _with_folders(paths: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(str(one) for file in map(PurePosixPath, paths) for one in (file, *file.parents[:-1])))


def _check_kinds(place: SharePlace, files: Collection[str], there: Mapping[str, Entry]) -> None:
    """Not even --force puts a file in the place of a folder, which may hold a whole data set."""
    kinds = {path: there[path].kind for path in _with_folders(files) if path in there}
    if place.path not in there and not place.share.missing([place.path]):
        kinds[place.path] = "folder"
    for path, kind in kinds.items():
        if kind != ("file" if path in files else "folder"):
            step = "To copy into a folder, end the place with `/`. `gpuyard data rm` removes what is in the way."
            raise Refused(f"{place.share_name}/{path} is a {kind} already, so nothing was sent.", next_step=step)


def _check_names(paths: Iterable[str], there: Iterable[str]) -> None:
    spellings = {path.casefold(): path for path in there}
    faults = []
    for path in _with_folders(paths):
        if _NOT_ON_SMB.search(path.rpartition("/")[2]):
            faults.append(f"{path}: a share does not allow this name")
        elif (twin := spellings.setdefault(path.casefold(), path)) != path:
            faults.append(f"{path}: differs from {twin} only in case")
    if faults:
        advice = "Rename them, or give the job this folder as a plain input, which may hold any name."
        raise Refused(
            "Some names cannot be stored on a share, so nothing was sent.", evidence=faults[:10], next_step=advice
        )


def _is_another_kind(path: Path, entry: Entry) -> bool:
    if path.is_symlink():
        return os.readlink(path) != entry.target
    return path.exists() and entry.kind != ("folder" if path.is_dir() else "file")


def _would_replace(paths: list[str], where: str) -> Refused:
    return Refused(
        f"That would replace different files {where}, so nothing was copied.",
        evidence=paths[:10],
        next_step="Pass --force to replace them.",
    )
