"""What the `harness data` commands do. A `source` is a task's own folder or a database's URI, in place of `data`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.api.calls import PathLike, as_path, data_folder, user_call
from harness.core.errors import InputError
from harness.core.units import PART_SIZE, bytes_in
from harness.data.packs import Manifest
from harness.data.prepared import Prepared
from harness.data.reading import DataSource, Uri, parse_source
from harness.tasks import all_tracks, get_task, obtain, overview, packing, preparation
from harness.tasks.base import Exported, Task


@dataclass(frozen=True)
class Identity:
    samples: int
    fingerprint: str
    # Whether it is the reference data set.
    comparable: bool

    @classmethod
    def of(cls, task: Task, found: Prepared) -> Self:
        return cls(len(found.ids), found.fingerprint, task.is_reference(found))


@dataclass(frozen=True)
class Description(Identity):
    tracks: dict[str, overview.TrackCounts]
    # What the source holds besides the samples, counted by reason.
    excluded: dict[str, int]
    picture: Path


@dataclass(frozen=True)
class Pack(Identity):
    task: str
    parts: list[str]
    # Of all the parts.
    bytes: int


@user_call()
def fetch(
    task_name: str, source: str | None, data: PathLike | None, mirror: str | None, rule: str, replace: bool
) -> tuple[int, Path]:
    """Downloads what a data set lacks. Returns the number of files that took, and their folder."""
    task = get_task(task_name)
    folder = _source(task, source, data)
    if not isinstance(folder, Path):
        raise InputError("--source is the folder to download to. Give a server to download from with --mirror.")
    return obtain.fetch(task, folder, mirror, rule, replace), folder


@user_call()
def prepare(task_name: str, source: str | None, data: PathLike | None, partial: bool, rule: str) -> Identity:
    """Reads a data set into the cache, for later runs."""
    task = get_task(task_name)
    found = _unpacked(task, source, data, rule) or preparation.prepare(task, _source(task, source, data), partial, rule)
    return Identity.of(task, found)


@user_call()
def pack(
    task: str, to: PathLike, part_size: str | int = PART_SIZE, data: PathLike | None = None, source: str | None = None
) -> Pack:
    """Writes the data that a run would use into a folder, compressed and in checksummed parts, for `unpack`.

    Args:
        task: "lung" or "ecg".
        to: The folder. It may hold other files, such as the other task's pack.
        part_size: The most that a part may take, such as "50MB", or a number of bytes.
        data: The folder that holds ptbxl/ and lidc/. By default HARNESS_DATA, or else the data last prepared.
        source: The task's own folder or a MongoDB URI, in place of `data`.

    Returns:
        The pack's `task`, `samples`, `fingerprint`, `comparable`, `parts` (their names) and `bytes`.

    Raises:
        InputError: If the data cannot be had, or the folder holds a pack of other data for this task.

    Examples:
        >>> harness.pack("ecg", "packs", data="~/data").fingerprint  # doctest: +SKIP
        'f60323a2d19baf65a195e5e369ec4e00'
        >>> harness.pack("ecg", "packs", part_size="50")
        Traceback (most recent call last):
        harness.core.errors.InputError: --part-size: give a size of 10kB or more, ...
    """
    chosen, size, folder = get_task(task), bytes_in(str(part_size), "--part-size"), as_path(to)
    if not str(to).strip() or "://" in str(to) or folder.is_file():
        raise InputError(f"--to takes a folder on this machine, not '{to}'.")
    place = _source(chosen, source, data)
    if not source:
        prepared = obtain.obtain(chosen, data_folder(data))
    elif isinstance(place, Path):
        rule = preparation.rule_of(chosen, place)
        prepared = preparation.prepared_from(chosen, place) or preparation.prepare(chosen, place, rule=rule)
    else:
        prepared = preparation.prepare(chosen, place)
    sources = (
        [place] if source and isinstance(place, Path) else obtain.table_sources(chosen, prepared, data_folder(data))
    )
    return _summary(prepared, packing.pack(chosen, prepared, sources, folder, size))


@user_call()
def unpack(folder: PathLike) -> list[Pack]:
    """Checks the packs in a folder, and puts their data into the cache, where `load` and runs find it.

    Args:
        folder: One that `pack` wrote. To unpack one of its tasks, give that manifest, such as packs/ecg.pack.json.

    Returns:
        What `pack` returned, for each task. The fingerprint is computed from the unpacked data.

    Raises:
        InputError: If parts are missing or damaged. It names them all, and nothing is unpacked.

    Examples:
        >>> [(pack.task, pack.samples) for pack in harness.unpack("packs")]  # doctest: +SKIP
        [('ecg', 21799), ('lung', 1006)]
        >>> harness.unpack("nowhere")
        Traceback (most recent call last):
        harness.core.errors.InputError: nowhere does not exist. ...
    """
    return [_summary(*unpacked) for unpacked in packing.unpack(as_path(folder))]


def _summary(prepared: Prepared, manifest: Manifest) -> Pack:
    identity = Identity.of(get_task(prepared.task), prepared)
    names, size = [part.name for part in manifest.parts], sum(part.bytes for part in manifest.parts)
    return Pack(**vars(identity), task=prepared.task, parts=names, bytes=size)


@user_call()
def export(
    task_name: str, to: str, source: str | None, data: PathLike | None, partial: bool, rule: str
) -> tuple[Exported, str]:
    """Adds the samples to a database. Also returns its address, without credentials."""
    task, target = get_task(task_name), Uri(to.strip())
    return task.export(_source(task, source, data), target, partial, rule), str(target)


@user_call()
def describe(
    task_name: str, source: str | None, data: PathLike | None, rule: str, out: PathLike | None, ids: list[str]
) -> Description:
    """Counts the samples, and draws those of `ids`, or else a few, to `out`."""
    task = get_task(task_name)
    picture = overview.picture_path(task, as_path(out) if out else None)
    place = _source(task, source, data)
    # With no choices given, this shows what a run would use.
    last = None if source or data or rule else preparation.prepared_last(task) or preparation.prepare_again(task)
    if isinstance(place, Path):
        rule = rule or preparation.rule_of(task, place)
        last = None if last and last == preparation.prepared_from(task, place) else last
    last = last or _unpacked(task, source, data, rule)
    found = last or preparation.preview(task, place, rule)
    overview.write_picture(task, found, picture, ids)
    excluded = {} if last else overview.excluded(task, place, rule)
    tracks = {track.name: overview.count(track, found) for track in all_tracks(task.name)}
    return Description(**vars(Identity.of(task, found)), tracks=tracks, excluded=excluded, picture=picture)


def _unpacked(task: Task, source: str | None, data: PathLike | None, rule: str) -> Prepared | None:
    return None if source is not None or rule else obtain.unpacked_for(task, obtain.source_in(task, data_folder(data)))


def _source(task: Task, source: str | None, data: PathLike | None) -> DataSource:
    if source is not None and not source.strip():
        raise InputError("--source is empty. Give a folder or a MongoDB URI.")
    return parse_source(source) if source else obtain.source_in(task, data_folder(data))
