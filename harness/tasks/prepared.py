"""Turns a task's source into arrays in the cache, named by their fingerprint."""

import fcntl
import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from harness.files import cache_folder, digest, visible_files, write_atomically
from harness.interface import Array
from harness.store import recall, remember
from harness.tasks.array_files import write_blocks
from harness.tasks.base import FOLDS, Task
from harness.tasks.reading import Reading, Source

# Raise this when a reader or a synthetic generator changes what it returns.
_READER_REVISION = 1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    """A task's inputs. Labels are not here: they live in the folds."""

    task: str
    fingerprint: str

    @property
    def folder(self) -> Path:
        return cache_folder() / self.task / self.fingerprint

    @property
    def exists(self) -> bool:
        try:
            # Mapping a file fails if it has been cut short.
            return bool(self.arrays()) and (self.folder / "ids.json").exists()
        except (ValueError, EOFError):
            return False

    @property
    def folds_folder(self) -> Path:
        """A cohort selected by a rule has folds of its own."""
        return own if (own := self.folder / "folds").exists() else FOLDS

    @cached_property
    def ids(self) -> "pd.Index[str]":
        return pd.Index(json.loads((self.folder / "ids.json").read_bytes()), dtype=str)

    def arrays(self) -> dict[str, Array]:
        return {path.stem: np.load(path, mmap_mode="r") for path in self.folder.glob("*.npy")}


@contextmanager
def receiving(prepared: Prepared) -> Iterator[Path | None]:
    """A folder to fill with another machine's copy, or None if this one has its own."""
    with _draft_in(prepared.folder.parent) as draft:
        if prepared.exists:
            yield None
            return
        yield draft
        _put_in_place(draft, prepared)


def prepare(task: Task, source: Source, partial: bool = False, rule: str = "") -> Prepared:
    """Reads the source, and makes the result what later runs use."""
    state = _state_of(task, source)
    prepared = _load(task, source, state, partial, rule)
    if isinstance(source, Path):
        choice = {"state": state, "rule": rule, "fingerprint": prepared.fingerprint}
        remember(_memory(task), str(source.resolve()), choice)
    write_atomically(cache_folder() / task.name / "latest", prepared.fingerprint)
    return prepared


def preview(task: Task, source: Source, rule: str) -> Prepared:
    """Whatever samples the source has. What later runs use stays as it was."""
    return _load(task, source, _state_of(task, source), True, rule)


def prepared_from(task: Task, folder: Path) -> Prepared | None:
    """What `prepare` last made of a folder, if its files are unchanged."""
    choice = recall(_memory(task), str(folder.resolve()))
    unchanged = choice and folder.is_dir() and choice["state"] == _state_of(task, folder)
    return _existing(task, choice["fingerprint"]) if unchanged else None


def rule_of(task: Task, folder: Path) -> str:
    """The rule that the folder was last prepared with."""
    choice = recall(_memory(task), str(folder.resolve()))
    return choice["rule"] if choice else ""


def prepared_last(task: Task) -> Prepared | None:
    latest = cache_folder() / task.name / "latest"
    return _existing(task, latest.read_text()) if latest.exists() else None


def prepare_synthetic(task: Task) -> tuple[Prepared, Path]:
    """Made-up data, read from real-format files by the real readers, and the folder of its folds."""
    home = cache_folder() / f"synthetic-{_READER_REVISION}" / task.name
    if not home.exists():
        with _draft_in(home.parent) as draft:
            # Another process may have made it while this one waited.
            if not home.exists():
                log.info("Generating synthetic %s files", task.name)
                catalogue = task.synthesize(draft / task.folder)
                with task.read(draft / task.folder, catalogue=catalogue) as reading:
                    (draft / "fingerprint").write_text(_save(task, reading).fingerprint)
                write_folds(task, catalogue, draft / "folds")
                catalogue.to_csv(draft / "catalogue.csv")
                draft.rename(home)
    prepared = Prepared(task.name, (home / "fingerprint").read_text())
    if not prepared.exists:
        catalogue = pd.read_csv(home / "catalogue.csv", dtype={"id": str}, index_col="id")
        with task.read(home / task.folder, catalogue=catalogue) as reading:
            prepared = _save(task, reading)
    return prepared, home / "folds"


def write_folds(task: Task, catalogue: pd.DataFrame, folder: Path) -> None:
    for track in task.tracks:
        write_atomically(folder / f"{track.name}.csv", track.draw_folds(catalogue).to_csv(lineterminator="\n"))


def _memory(task: Task) -> Path:
    return cache_folder() / task.name / "sources"


def _existing(task: Task, fingerprint: str) -> Prepared | None:
    prepared = Prepared(task.name, fingerprint)
    return prepared if prepared.exists else None


def _state_of(task: Task, source: Source) -> str | None:
    """Changes when a file does. A database has none, so it is read every time."""
    if not isinstance(source, Path):
        return None
    task.require_folder(source)
    state = hashlib.sha256()
    for path in filter(task.may_read, visible_files(source.resolve())):
        try:
            stat = os.stat(path)  # noqa: PTH116 (pathlib triples the time for 43,000 files)
        except OSError:
            continue  # The reader names it, if it matters.
        state.update(os.fsencode(f"{path} {stat.st_size} {stat.st_mtime_ns}\n"))
    return digest(state.hexdigest(), _READER_REVISION)


def _load(task: Task, source: Source, state: str | None, partial: bool, rule: str) -> Prepared:
    known = recall(_memory(task), (state, rule))
    if known and (partial or known["whole"]) and (prepared := _existing(task, known["fingerprint"])):
        return prepared
    with task.read(source, rule) as reading:
        log.info("Reading the %s data in %s", task.name, source)
        prepared = _save(task, reading, partial, own_folds=bool(rule))
    if state:
        answer = {"fingerprint": prepared.fingerprint, "whole": not reading.problems.missing}
        remember(_memory(task), (state, rule), answer)
    return prepared


def _save(task: Task, reading: Reading, partial: bool = False, own_folds: bool = False) -> Prepared:
    with _draft_in(cache_folder() / task.name) as draft:
        ids, fingerprint = write_blocks(reading.blocks(), draft)
        reading.require_usable(task.name, len(ids), partial)
        write_atomically(draft / "ids.json", json.dumps(ids))
        if own_folds:
            write_folds(task, reading.catalogue.loc[ids], draft / "folds")
            fingerprint = digest(fingerprint, [path.read_text() for path in sorted((draft / "folds").iterdir())])
        prepared = Prepared(task.name, fingerprint)
        if not prepared.exists:
            _put_in_place(draft, prepared)
    return prepared


def _put_in_place(draft: Path, prepared: Prepared) -> None:
    shutil.rmtree(prepared.folder, ignore_errors=True)
    draft.rename(prepared.folder)


@contextmanager
def _draft_in(parent: Path) -> Iterator[Path]:
    """A folder to rename once it is complete. One process at a time has it, so what a killed one left can go."""
    parent.mkdir(parents=True, exist_ok=True)
    draft = parent / ".draft"
    with (parent / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)
