"""Reads a task's source into the cache, and remembers which source gave which prepared data."""

import hashlib
import json
import logging
import os
import re
import shutil
from pathlib import Path

import pandas as pd
from pydantic import BaseModel, ValidationError

from harness.core.errors import InputError
from harness.core.files import cache_folder, cache_get, cache_put, digest, visible_files, write_atomically
from harness.data.prepared import Prepared, draft_folder, fingerprint_with_folds, text_or_empty, write_blocks
from harness.data.reading import DataSource, SampleReader
from harness.tasks.base import Task
from harness.tasks.own.task import OwnTask
from harness.tasks.registry import all_tracks

log = logging.getLogger(__name__)


class _Note(BaseModel):
    """Which prepared data a source gave. One is kept for each folder, and one for each state of its files and rule."""

    fingerprint: str
    state: str | None = None
    rule: str = ""
    # Whether no sample was missing.
    whole: bool = False


def prepare(task: Task, source: DataSource, partial: bool = False, rule: str = "") -> Prepared:
    """Reads the source, and makes the result what later runs use."""
    state = _files_state(task, source)
    prepared = _read_unless_known(task, source, state, partial, rule)
    folder = str(source.resolve()) if isinstance(source, Path) else None
    if folder:
        note = _Note(state=state, rule=rule, fingerprint=prepared.fingerprint)
        cache_put(_notes_folder(task), folder, note.model_dump())
    _use(task, prepared, folder)
    return prepared


def use_unpacked(task: Task, prepared: Prepared) -> None:
    """Makes data that came in a pack what later runs use."""
    cache_put(_notes_folder(task), "latest pack", prepared.fingerprint)
    _use(task, prepared, None)


def unpacked_last(task: Task) -> Prepared | None:
    """The data of the last pack, unless other data has been prepared since."""
    fingerprint = cache_get(_notes_folder(task), "latest pack")
    return prepared_last(task) if fingerprint == text_or_empty(_latest(task)) else None


def _use(task: Task, prepared: Prepared, folder: str | None) -> None:
    cache_put(_notes_folder(task), "latest folder", folder)
    write_atomically(_latest(task), prepared.fingerprint)


def _latest(task: Task) -> Path:
    return cache_folder() / task.name / "latest"


def prepare_again(task: Task, folder: Path | None = None) -> Prepared | None:
    """Repairs the cache: repeats the last `prepare` of a folder, or of any, if the folder's files are unchanged."""
    folder = folder or latest_folder(task)
    if folder is None or not (note := _current_note(task, folder)):
        return None
    # The same files were accepted before, with whatever they lack.
    return prepare(task, folder, partial=True, rule=note.rule)


def latest_folder(task: Task) -> Path | None:
    """The source of the last `prepare`, if that was a folder."""
    return Path(latest) if isinstance(latest := cache_get(_notes_folder(task), "latest folder"), str) else None


def preview(task: Task, source: DataSource, rule: str) -> Prepared:
    """Whatever samples the source has. What later runs use stays as it was."""
    return _read_unless_known(task, source, _files_state(task, source), True, rule)


def prepared_from(task: Task, folder: Path) -> Prepared | None:
    """What `prepare` last made of a folder, if its files are unchanged."""
    note = _current_note(task, folder)
    return _existing(task, note.fingerprint) if note else None


def rule_of(task: Task, folder: Path) -> str:
    """The rule that the folder was last prepared with."""
    note = _read_note(task, str(folder.resolve()))
    return note.rule if note else ""


def prepared_last(task: Task) -> Prepared | None:
    return _existing(task, text_or_empty(_latest(task)))


def prepare_synthetic(task: Task) -> tuple[Prepared, Path]:
    """Made-up data, read from real-format files by the real readers, and the folder of its folds."""
    if isinstance(task, OwnTask):
        raise InputError("A data set of your own has no synthetic form. Leave `synthetic` out.")
    home = _synthetic_home(task)
    if not (prepared := _synthetic_in(task, home)):
        with draft_folder(home.parent) as draft:
            # Another process may have made it while this one waited.
            if not (prepared := _synthetic_in(task, home)):
                log.info("Generating synthetic %s files", task.name)
                catalogue = task.synthesize(draft / task.folder)
                with task.read(draft / task.folder, catalogue=catalogue) as reader:
                    prepared = _save(task, reader)
                _write_folds(task, catalogue, draft / "folds")
                if task.sample_table:
                    table = task.make_sample_table(draft / task.folder, catalogue)
                    write_atomically(draft / "folds" / task.sample_table, table.to_csv(lineterminator="\n"))
                (draft / "fingerprint").write_text(prepared.fingerprint)
                (draft / "checksum").write_text(fingerprint_with_folds(prepared.fingerprint, draft))
                shutil.rmtree(home, ignore_errors=True)
                draft.rename(home)
    return prepared, home / "folds"


def sample_table_of(task: Task, fingerprint: str) -> pd.DataFrame:
    """That of the synthetic data if it has this fingerprint, or else the committed one."""
    return task.read_sample_table(_synthetic_home(task) / "folds" if is_cached_synthetic(task, fingerprint) else None)


def is_cached_synthetic(task: Task, fingerprint: str) -> bool:
    return text_or_empty(_synthetic_home(task) / "fingerprint") == fingerprint


def _synthetic_home(task: Task) -> Path:
    return cache_folder() / f"synthetic-{task.reader_revision}" / task.name


def _synthetic_in(task: Task, home: Path) -> Prepared | None:
    names = [task.sample_table, *(f"{track.name}.csv" for track in all_tracks(task.name))]
    if not all((home / "folds" / name).exists() for name in names if name):
        return None
    fingerprint = text_or_empty(home / "fingerprint")
    is_intact = text_or_empty(home / "checksum") == fingerprint_with_folds(fingerprint, home)
    return _existing(task, fingerprint) if is_intact else None


def _write_folds(task: Task, catalogue: pd.DataFrame, folder: Path) -> None:
    for track in all_tracks(task.name):
        write_atomically(folder / f"{track.name}.csv", track.draw_folds(catalogue).to_csv(lineterminator="\n"))


def _notes_folder(task: Task) -> Path:
    return cache_folder() / task.name / "sources"


def _read_note(task: Task, key: object) -> _Note | None:
    try:
        return _Note.model_validate(cache_get(_notes_folder(task), key))
    except ValidationError:
        return None


def _current_note(task: Task, folder: Path) -> _Note | None:
    note = _read_note(task, str(folder.resolve()))
    return note if note and folder.is_dir() and note.state == _files_state(task, folder) else None


def _existing(task: Task, fingerprint: str) -> Prepared | None:
    prepared = Prepared(task.name, fingerprint)
    return prepared if re.fullmatch("[0-9a-f]{32}", fingerprint) and prepared.exists else None


def _files_state(task: Task, source: DataSource) -> str | None:
    """Changes when a file does. A database has none, so it is read every time."""
    if not isinstance(source, Path):
        return None
    task.require_folder(source)
    state = hashlib.sha256()
    for path in filter(task.is_input_file, visible_files(source.resolve())):
        try:
            stat = os.stat(path)  # noqa: PTH116 (pathlib triples the time for 43,000 files)
        except OSError:
            continue  # The reader names it, if it matters.
        state.update(os.fsencode(f"{path} {stat.st_size} {stat.st_mtime_ns}\n"))
    return digest(state.hexdigest(), task.reader_revision)


def _read_unless_known(task: Task, source: DataSource, state: str | None, partial: bool, rule: str) -> Prepared:
    known = _read_note(task, (state, rule))
    if known and (partial or known.whole) and (prepared := _existing(task, known.fingerprint)):
        return prepared
    with task.read(source, rule) as reader:
        log.info("Reading the %s data in %s", task.name, source)
        prepared = _save(task, reader, partial, own_folds=bool(rule))
    if state:
        note = _Note(fingerprint=prepared.fingerprint, whole=not reader.problems.missing)
        cache_put(_notes_folder(task), (state, rule), note.model_dump())
    return prepared


def _save(task: Task, reader: SampleReader, partial: bool = False, own_folds: bool = False) -> Prepared:
    with draft_folder(cache_folder() / task.name) as draft:
        ids, fingerprint = write_blocks(reader.blocks(), draft)
        reader.require_usable(task.name, len(ids), partial)
        write_atomically(draft / "ids.json", json.dumps(ids))
        if own_folds:
            _write_folds(task, reader.catalogue.loc[ids], draft / "folds")
        prepared = Prepared(task.name, fingerprint_with_folds(fingerprint, draft))
        if not prepared.exists:
            prepared.install(draft)
    return prepared
