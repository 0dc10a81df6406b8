"""Finds a task's data under --data, and downloads it where it is absent."""

import logging
import os
import re
from pathlib import Path

from harness.core.errors import InputError
from harness.core.files import cache_folder, is_offline, visible_files
from harness.data.prepared import Prepared
from harness.tasks.base import Task
from harness.tasks.own.task import OwnTask
from harness.tasks.preparation import (
    latest_folder,
    prepare,
    prepare_again,
    prepared_from,
    prepared_last,
    rule_of,
    unpacked_last,
)

log = logging.getLogger(__name__)


def source_in(task: Task, data: Path | None) -> Path:
    """The task's folder, which need not exist yet."""
    data = (data or cache_folder() / "downloads").expanduser()
    if re.match(r"[\w+]{2,}:/", str(data)):
        raise InputError(
            f"--data takes a folder. Read a database with `harness data prepare {task.name} --source URI`, "
            "then run without --data."
        )
    if data.is_file():
        raise InputError(f"{data} is a file. Give --data the folder that holds {task.folder}/.")
    usual = data / task.folder
    if data.is_dir() and not any(visible_files(usual)):
        named = [path for path in data.iterdir() if path != usual and re.fullmatch(task.other_names, path.name, re.I)]
        if len(named) == 1 and named[0].is_dir():
            return named[0]
        if named:
            return data
    return usual


def find_prepared(task: Task, data: Path | None) -> Prepared | None:
    """What a run would use without reading anything: from `data`, or else the last one prepared."""
    if isinstance(task, OwnTask):
        return task.prepared(task.fingerprint)
    if data is None:
        return prepared_last(task)
    folder = source_in(task, data)
    return unpacked_for(task, folder) or prepared_from(task, folder)


def unpacked_for(task: Task, folder: Path) -> Prepared | None:
    """Unpacked data stands in for a folder that is absent or empty, such as a container's /data."""
    return None if any(visible_files(folder)) else unpacked_last(task)


def table_sources(task: Task, prepared: Prepared, data: Path | None) -> list[Path]:
    """Where the tables of metadata that go with the prepared data may be."""
    return [folder.absolute() for folder in (source_in(task, data), latest_folder(task), prepared.tables) if folder]


def obtain(task: Task, data: Path | None) -> Prepared:
    """The data for a run. A folder that its owner has filled is never added to."""
    if prepared := find_prepared(task, data):
        return prepared
    folder = source_in(task, data)
    if prepared := prepare_again(task, folder if data else None):
        return prepared
    rule = rule_of(task, folder)
    if any(visible_files(folder)):
        try:
            return prepare(task, folder, rule=rule)
        except InputError:
            if not _unfinished(task, folder).exists():
                raise
    for fingerprint in () if rule else (task.fingerprint, *task.part_fingerprints):
        if (reference := Prepared(task.name, fingerprint)).exists:
            log.info("%s holds no whole copy, so the %s data that was prepared earlier is used.", folder, task.name)
            return reference
    lack = f"{folder} has no whole copy" if folder.exists() else f"there is no folder {folder}"
    try:
        fetch(task, folder, rule=rule)
    except InputError as error:
        raise InputError(
            f"The {task.name} task needs data, and {lack}. If you have a copy, give the folder that holds "
            f"{task.folder}/ with --data (DATA= for make), or bring it with `harness data pack` and `unpack`.\n{error}"
        ) from error
    return prepare(task, folder, rule=rule)


def fetch(task: Task, folder: Path, mirror: str | None = None, rule: str = "", replace: bool = False) -> int:
    """Downloads what the folder lacks, and returns the number of files that took."""
    from harness.data.downloads import Downloads

    if is_offline():
        raise InputError("Nothing is downloaded while HARNESS_OFFLINE is set.")
    task.check_rule(rule)
    variable = f"HARNESS_MIRROR_{task.name.upper().replace('-', '_')}"
    downloads = Downloads(folder, mirror or os.environ.get(variable), replace)
    log.info("%s", task.notice.format(folder=folder))
    folder.mkdir(parents=True, exist_ok=True)
    if not any(visible_files(folder)):
        _unfinished(task, folder).touch()
    task.fetch(downloads, rule)
    _unfinished(task, folder).unlink(missing_ok=True)
    return len(downloads.downloaded)


def _unfinished(task: Task, folder: Path) -> Path:
    """Marks a folder that a download has started to fill, so that the next run goes on with it."""
    return folder / f".fetching-{task.name}"
