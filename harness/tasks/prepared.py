"""Turns a task's source files into arrays in the cache, named by their fingerprint."""

import hashlib
import json
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from harness.errors import InputError, some
from harness.files import cache_folder, digest, visible_files, write_atomically
from harness.interface import Array
from harness.store import recall, remember
from harness.tasks.base import Reading, Task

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
        return (self.folder / "ids.json").exists()

    @cached_property
    def ids(self) -> "pd.Index[str]":
        return pd.Index(json.loads((self.folder / "ids.json").read_bytes()), dtype=str)

    def arrays(self) -> dict[str, Array]:
        return {path.stem: np.load(path, mmap_mode="r") for path in self.folder.glob("*.npy")}


def prepare(task: Task, source: Path, partial: bool = False) -> Prepared:
    """Reads the source, unless its files are unchanged since they were last read."""
    question = _state_of(task, source)
    prepared = _recall(task, question)
    if prepared is None or not (partial or _is_whole(task, prepared)):
        log.info("Reading the %s data in %s", task.name, source)
        prepared = _save(task, _checked(task, task.read(source, task.catalogue(source)), source, partial))
        remember(_sources(task), question, prepared.fingerprint)
    write_atomically(cache_folder() / task.name / "latest", prepared.fingerprint)
    return prepared


def find_prepared(task: Task, data: Path | None) -> Prepared | None:
    """What a run would use without reading anything: from `data`, or else the last one prepared."""
    if data is not None:
        source = data / task.folder
        return _recall(task, _state_of(task, source)) if source.is_dir() else None
    latest = cache_folder() / task.name / "latest"
    prepared = Prepared(task.name, latest.read_text()) if latest.exists() else None
    return prepared if prepared and prepared.exists else None


def source_in(task: Task, data: Path | None) -> Path:
    if data is None:
        raise InputError(
            f"The {task.name} task needs data. Give the folder that holds {task.folder}/ with --data "
            "(DATA= for make); docs/data.md says where to get it."
        )
    return data / task.folder


def prepare_synthetic(task: Task) -> tuple[Prepared, Path]:
    """Made-up data, read from real-format files by the real readers, and the folder of its folds."""
    home = cache_folder() / f"synthetic-{_READER_REVISION}" / task.name
    if not home.exists():
        log.info("Generating synthetic %s files", task.name)
        with _appearing_whole(home) as draft:
            catalogue = task.synthesize(draft / task.folder)
            reading = task.read(draft / task.folder, catalogue)
            (draft / "fingerprint").write_text(_save(task, _checked(task, reading, draft, False)).fingerprint)
            write_folds(task, catalogue, draft / "folds")
            catalogue.to_csv(draft / "catalogue.csv")
    prepared = Prepared(task.name, (home / "fingerprint").read_text())
    if not prepared.exists:
        catalogue = pd.read_csv(home / "catalogue.csv", dtype={"id": str}, index_col="id")
        prepared = _save(task, task.read(home / task.folder, catalogue))
    return prepared, home / "folds"


def write_folds(task: Task, catalogue: pd.DataFrame, folder: Path) -> None:
    for track in task.tracks:
        write_atomically(folder / f"{track.name}.csv", track.draw_folds(catalogue).to_csv(lineterminator="\n"))


def _sources(task: Task) -> Path:
    return cache_folder() / task.name / "sources"


def _state_of(task: Task, source: Path) -> str:
    if not source.is_dir():
        raise InputError(f"There is no folder {source}. Put the {task.name} data there, as docs/data.md describes.")
    state = hashlib.sha256()
    for path in visible_files(source.resolve()):
        if os.path.exists(path):  # noqa: PTH110 (pathlib triples the time for 43,000 files)
            stat = os.stat(path)  # noqa: PTH116
            state.update(os.fsencode(f"{path} {stat.st_size} {stat.st_mtime_ns}\n"))
    return digest(state.hexdigest(), _READER_REVISION)


def _recall(task: Task, question: str) -> Prepared | None:
    fingerprint = recall(_sources(task), question)
    prepared = Prepared(task.name, fingerprint) if fingerprint else None
    return prepared if prepared and prepared.exists else None


def _is_whole(task: Task, prepared: Prepared) -> bool:
    return all(track.folds().index.isin(prepared.ids).all() for track in task.tracks)


def _checked(task: Task, reading: Reading, source: Path, partial: bool) -> Reading:
    problems = []
    if reading.damaged:
        listing = some(reading.damaged, most=20, separator="\n  ")
        problems.append(f"These files cannot be used. Download them again:\n  {listing}")
    if not reading.ids and not reading.damaged:
        problems.append(f"{source} holds none of the {task.name} samples. See docs/data.md for the layout.")
    elif reading.missing and not partial:
        problems.append(
            f"{source} lacks {len(reading.missing):,} of the {task.name} samples: {some(reading.missing)}. "
            f"Add them, or accept results that are not comparable with `harness data prepare {task.name} --partial`."
        )
    if problems:
        raise InputError("\n".join(problems))
    return reading


def _save(task: Task, reading: Reading) -> Prepared:
    content = {
        name: (array.dtype.str, array.shape, hashlib.sha256(np.ascontiguousarray(array).data).hexdigest())
        for name, array in reading.arrays.items()
    }
    prepared = Prepared(task.name, digest(reading.ids, content))
    if not prepared.exists:
        with _appearing_whole(prepared.folder) as draft:
            for name, array in reading.arrays.items():
                with (draft / f"{name}.npy").open("wb") as file:
                    np.save(file, array)
                    file.flush()
                    os.fsync(file.fileno())
            write_atomically(draft / "ids.json", json.dumps(reading.ids))
    return prepared


@contextmanager
def _appearing_whole(folder: Path) -> Iterator[Path]:
    """A draft folder that takes the final name only once it is complete."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".draft-") as scratch:
        draft = Path(scratch) / folder.name
        draft.mkdir()
        yield draft
        try:
            draft.rename(folder)
        except OSError:
            # Another process may have finished the same folder first.
            if not folder.exists():
                raise
