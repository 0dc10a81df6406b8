"""What the runner and a training worker send each other."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias

import pandas as pd

from harness.core.entries import Entry, read_declarations
from harness.core.interface import Array
from harness.data.splits import Split
from harness.records.trial import LabelledIds, Trial, TrialSpec
from harness.tasks import get_task
from harness.tasks.base import Task
from harness.tasks.declared import declared_data


@dataclass(frozen=True)
class Checkpoint:
    """A trial between two epochs."""

    key: str
    arrays: dict[str, Array]
    # The history and the callbacks' counters, as JSON.
    notes: dict[str, Any]
    seconds: float

    @property
    def epochs(self) -> int:
        return len(self.notes["history"]["loss"])


@dataclass(frozen=True)
class SavedModel:
    """A trial's trained model, which is reported just before the trial."""

    key: str
    files: dict[str, bytes]
    # Why it could not be saved, if there are no files.
    error: str | None = None


# A float is the share of the steps that is done.
WorkerEvent: TypeAlias = float | Checkpoint | SavedModel | Trial
Report: TypeAlias = Callable[[WorkerEvent], None]


@dataclass(frozen=True)
class Job:
    """Test samples travel as ids alone, so their labels never reach the entry's code."""

    spec: TrialSpec
    entry_folder: Path
    # A worker looks nothing up in the registry, so it can train on any task and track that the caller has registered.
    task: Task
    classes: tuple[str, ...]
    train: LabelledIds
    validation: LabelledIds | None
    test_ids: list[str]
    copies: tuple[int, ...]
    seconds_between_checkpoints: float | None = None
    resume: Checkpoint | None = None
    # Whether a longer trial may go on from this one, which then needs a checkpoint after its last epoch.
    pauses: bool = False
    # The key of the shorter trial that this one goes on from.
    continues: str | None = None
    saves_model: bool = False
    # Holds a folder for each trial, with the files that its callbacks write. None stands for the worker's cache.
    output_folder: Path | None = None
    # What entry.yaml declares, by id: the columns that it uses, and the further targets of the training samples alone.
    meta: pd.DataFrame | None = None
    targets: pd.DataFrame | None = None

    @property
    def epochs_done(self) -> int:
        return self.resume.epochs if self.resume else 0

    @classmethod
    def of(cls, spec: TrialSpec, entry_folder: Path, split: Split) -> Self:
        test_ids = split.held_out["test"].ids if "test" in split.held_out else []
        task, validation = get_task(spec.task), split.held_out.get("validation")
        samples = split.classes, split.train, validation, test_ids, split.copies
        meta, targets = declared_data(task, spec.data, split, read_declarations(entry_folder))
        return cls(spec, entry_folder, task, *samples, meta=meta, targets=targets)


def jobs_to_repeat(trials: Sequence[Trial], entry: Entry, splits: Mapping[str, Split]) -> list[Job]:
    """For training stored trials of this entry again. An earlier release may have given its source another hash."""
    specs = [trial.spec.model_copy(update={"entry_source": entry.source}) for trial in trials]
    return [Job.of(spec, entry.folder, splits[spec.split]) for spec in specs]


@dataclass(frozen=True)
class Shape:
    """Trials of one shape run the same compiled step, so they can be stepped together."""

    program: str
    batch_size: int
    # Of device memory, for each trial.
    bytes: int


class SharedClock:
    """Seconds that pass at 1/n while n users have joined, so that their times add up to the whole."""

    def __init__(self) -> None:
        self._users, self._seconds, self._read_at, self._lock = 0, 0.0, time.monotonic(), threading.Lock()

    def join(self) -> Callable[[], float]:
        """Returns the function that reads this user's share so far."""
        start = self._read(+1)
        return lambda: self._read() - start

    def leave(self) -> None:
        self._read(-1)

    def _read(self, joining: int = 0) -> float:
        with self._lock:
            before, self._read_at = self._read_at, time.monotonic()
            self._seconds += (self._read_at - before) / max(self._users, 1)
            self._users += joining
            return self._seconds
