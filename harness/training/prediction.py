"""Predicts with a kept model in a worker process, which holds the model's members from one call to the next."""

import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from harness.core.errors import summary
from harness.core.interface import Array
from harness.data.weights import kept_weights
from harness.records.model import CODE, Member, Model
from harness.records.model_files import require_intact
from harness.tasks.base import Task
from harness.training import entry_code, saving
from harness.training.entry_model import EntryModel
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
        # A hook may import the entry's other files as it runs.
        sys.modules.update(self._modules)
        path, sys.path = sys.path, self._path
        try:
            samples = self.entry.task.samples(arrays, np.arange(len(meta)))
            return self.entry.probabilities(self.entry.preprocessed(self.entry.prepared(samples, meta)))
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
    """For each window, the mean of the members' probabilities, or else why there is none."""
    load(folder, model, task)
    return _predictions(windows)


def _predictions(windows: _Windows) -> list[Array | str]:
    arrays = {name: np.concatenate([window[name] for window, _ in windows]) for name in windows[0][0]}
    meta = pd.DataFrame([dict(known) for _, known in windows], index=range(len(windows)))
    try:
        mean = np.mean([member.predict(arrays, meta) for member in _members], axis=0, dtype=np.float64)
    except Exception as error:
        if len(windows) == 1:
            traceback.print_exc()
            return [f"the model fails on it with {summary(error).rstrip('.')}"]
    else:
        return [row if np.isfinite(row).all() else "the model's output for it is not finite" for row in mean]
    # One sample that the entry's code cannot take must not cost the others.
    half = len(windows) // 2
    return _predictions(windows[:half]) + _predictions(windows[half:])
