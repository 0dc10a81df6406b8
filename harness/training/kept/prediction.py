"""Predicts with a kept model in a worker process, which holds the model's members from one call to the next."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from harness.core.errors import summary
from harness.core.inputs import as_rows
from harness.core.interface import Array, Inputs
from harness.data.weights import kept_weights
from harness.records.model import CODE, Member, Model
from harness.records.model_files import require_intact
from harness.tasks.base import Task
from harness.training.entries import entry_code
from harness.training.entries.entry_model import EntryModel
from harness.training.kept import saving
from harness.training.worker import open_entry

# One model input each: its prepared arrays, and what is known of its sample.
_Windows: TypeAlias = Sequence[tuple[Mapping[str, Array], Mapping[str, Any]]]


class _LoadedMember:
    """Each has its own copy of the entry's modules, as each trial had."""

    def __init__(self, folder: Path, model: Model, member: Member, task: Task) -> None:
        code = folder / CODE / model.entry
        with open_entry(code, member.spec) as module:
            self.entry = EntryModel(module, member.spec, task, model.classes, weights=kept_weights(code, folder))
            saving.load(self.entry, folder / member.folder)
            self._modules = {local.__name__: local for local in entry_code.modules_of(module)}
            self._path = list(sys.path)

    def predict(self, arrays: Mapping[str, Array], meta: pd.DataFrame) -> Array:
        with self._importable():
            return self.entry.probabilities(self.entry.preprocessed(self._prepared(arrays, meta)))

    def uses_unknown(self, arrays: Mapping[str, Array], meta: pd.DataFrame) -> bool:
        """Whether its inputs depend on a value that is NaN, such as a pixel's size. Code may hide that in a number."""
        if not (self.entry.prepare and any(np.isnan(array).any() for array in arrays.values())):
            return False
        with self._importable():
            first, again, other = (
                as_rows(self._prepared({name: np.nan_to_num(array, nan=guess) for name, array in arrays.items()}, meta))
                for guess in (0.7, 0.7, 1.5)
            )
        return np.array_equal(first, again, equal_nan=True) and not np.array_equal(first, other, equal_nan=True)

    def _prepared(self, arrays: Mapping[str, Array], meta: pd.DataFrame) -> Inputs:
        return self.entry.prepared(self.entry.task.samples(arrays, np.arange(len(meta))), meta)

    @contextmanager
    def _importable(self) -> Iterator[None]:
        """A hook may import the entry's other files as it runs."""
        sys.modules.update(self._modules)
        path, sys.path = sys.path, self._path
        try:
            yield
        finally:
            sys.path = path
            for name in self._modules:
                del sys.modules[name]


# A worker serves one model.
_members: list[_LoadedMember] = []


def load(folder: Path, model: Model, task: Task) -> bool:
    """Loads the members, unless this worker has them. Returns whether the entry has a `prepare` of its own."""
    if not _members:
        require_intact(folder, model)  # A run may have replaced them since the folder was opened.
        _members[:] = [_LoadedMember(folder, model, member, task) for member in model.members]
    return _members[0].entry.prepare is not None


def predict(folder: Path, model: Model, task: Task, windows: _Windows) -> list[Array | str]:
    """For each window, members × classes of probabilities, or else why there is none."""
    load(folder, model, task)
    return _predictions(windows)


def _predictions(windows: _Windows) -> list[Array | str]:
    arrays = {name: np.concatenate([window[name] for window, _ in windows]) for name in windows[0][0]}
    meta = pd.DataFrame([dict(known) for _, known in windows], index=range(len(windows)))
    cause = "the model uses a value that is unknown for it; give that with --meta"
    try:
        if not _members[0].uses_unknown(arrays, meta):
            rows = np.stack([member.predict(arrays, meta) for member in _members], axis=1, dtype=np.float64)
            return [row if np.isfinite(row).all() else "the model's output for it is not finite" for row in rows]
    except Exception as error:
        cause = f"the model fails on it with {summary(error).rstrip('.')}"
    if len(windows) == 1:
        return [cause]
    # One sample that the entry's code cannot take must not cost the others.
    half = len(windows) // 2
    return _predictions(windows[:half]) + _predictions(windows[half:])
