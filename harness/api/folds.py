"""A track's folds as arrays, for a training loop of one's own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np
import pandas as pd

from harness.api.calls import PathLike, data_folder, user_call
from harness.core.errors import InputError, unknown
from harness.core.interface import Array, Value, Values
from harness.data.prepared import Prepared
from harness.data.splits import Split
from harness.experiments.data import open_track
from harness.tasks import find_track, get_task
from harness.tasks.base import Task, Track
from harness.tasks.obtain import table_sources
from harness.tasks.preparation import prepare_synthetic

_BLOCK = 1024


@dataclass
class _Data:
    """What all the parts of a track read from. It holds no labels, and can be pickled."""

    task: Task
    prepared: Prepared
    axes: Values
    # Where the files that it was prepared from may be.
    sources: list[Path]

    def samples(self, ids: Sequence[str]) -> Any:
        return self.task.samples(self.prepared.arrays(), self.prepared.ids.get_indexer(pd.Index(ids)))

    def inputs(self, ids: Sequence[str]) -> Array:
        """Filled block by block, so that the cache's files are never mapped whole beside their copy."""
        example = self.task.inputs(self.samples(self.prepared.ids[:1].tolist()), self.axes)
        inputs = np.empty((len(ids), *example.shape[1:]), example.dtype)
        for start in range(0, len(ids), _BLOCK):
            inputs[start : start + _BLOCK] = self.task.inputs(self.samples(ids[start : start + _BLOCK]), self.axes)
        return inputs

    @cached_property
    def metadata(self) -> pd.DataFrame:
        with user_call():
            return self.task.metadata(self.prepared.ids, self.prepared.arrays(), self.sources)


class Part:
    """The training, validation or test samples of a fold. All its attributes have the order of `ids`.

    `x`, `samples` and `meta` are read when they are first used. They are this part's own, so you may change them.

    Attributes:
        name: "train", "validation" or "test".
        ids: The samples' ids, as strings. A predictions file uses them.

    Examples:
        >>> train = harness.load("ecg", synthetic=True)[0].train
        >>> train.x.shape, train.y.shape
        ((320, 1000, 12), (320, 5))
        >>> list(train.meta)
        ['patient', 'age', 'sex', 'height', 'weight', 'device', 'site']
    """

    def __init__(self, name: str, data: _Data, ids: list[str], patients: list[str], labels: Array | None) -> None:
        self.name = name
        self.ids: Array = np.array(ids, str)
        self._data, self._ids, self._patients, self._labels = data, ids, patients, labels

    @cached_property
    def x(self) -> Array:
        """What an entry's model gets. ECG: samples × 1000 × 12, in mV. Lung: samples × 64 × 64 × slices × 1, 0–255."""
        return self._data.inputs(self._ids)

    @cached_property
    def y(self) -> Array:
        """Samples × classes, as 0.0 and 1.0. A test part has none, and raises AttributeError."""
        if self._labels is None:
            raise AttributeError("A test part has no labels. Give your predictions for it to harness.score.")
        return self._labels

    @cached_property
    def samples(self) -> Any:
        """What an entry's `prepare` gets: for lung, a `Nodule` each, with all its slices; for ECG, the same as `x`."""
        return self._data.samples(self._ids)

    @cached_property
    def meta(self) -> pd.DataFrame:
        """The patient, and what else is known of each sample without a diagnosis. It is indexed by id."""
        table = self._data.metadata.reindex(pd.Index(self._ids, dtype=str, name="id"))
        table.insert(0, "patient", pd.Index(self._patients, dtype=str))
        return table

    def __len__(self) -> int:
        return len(self._ids)

    def __repr__(self) -> str:
        return f"<Part {self.name}: {len(self):,} samples{', no labels' if self._labels is None else ''}>"


@dataclass(frozen=True, repr=False, eq=False)
class Fold:
    """One split of a track into training, validation and test samples.

    Attributes:
        name: Such as "fold-3", as in `Score.folds`.
        classes: The names of the columns of `y`, and of a predictions file.
        train: The samples to learn from.
        validation: Those to tune and stop on. It is empty, and so false, on `lung-thesis`.
        test: Those that are held out. They have no labels.
        scored: The part that `score` needs predictions for: `validation` on `ecg-paper`, and otherwise `test`.

    Examples:
        >>> harness.load("ecg", synthetic=True)[0]
        <Fold official: 320 train, 40 validation, 40 test>
    """

    name: str
    classes: list[str]
    train: Part
    validation: Part
    test: Part
    scored: Part

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(part):,} {part.name}" for part in (self.train, self.validation, self.test))
        return f"<Fold {self.name}: {sizes}>"


class Folds(Sequence[Fold]):
    """A track's folds, which can be counted, indexed and iterated.

    Each access gives a new `Fold`, whose arrays are freed with it. Keep it in a variable while you work on it.

    Attributes:
        track: The track's name.
        classes: As `Fold.classes`.

    Examples:
        >>> folds = harness.load("lung", synthetic=True)
        >>> len(folds), folds[-1].name, folds.classes
        (10, 'fold-10', ['malignant'])
    """

    def __init__(self, track: Track, data: _Data, splits: Sequence[Split]) -> None:
        self.track, self.classes = track.name, list(track.classes)
        self._track, self._data, self._splits = track, data, splits

    @overload
    def __getitem__(self, index: int) -> Fold: ...

    @overload
    def __getitem__(self, index: slice) -> "Folds": ...

    def __getitem__(self, index: int | slice) -> "Fold | Folds":
        if isinstance(index, slice):
            return Folds(self._track, self._data, self._splits[index])
        split = self._splits[index]
        parts = {name: self._part(split, name) for name in ("train", "validation", "test")}
        return Fold(split.name, list(self.classes), **parts, scored=parts[self._track.scored])

    def __len__(self) -> int:
        return len(self._splits)

    def __repr__(self) -> str:
        return f"<Folds of {self.track}: {len(self)}, with the classes {', '.join(self.classes)}>"

    def _part(self, split: Split, name: str) -> Part:
        if name not in split.parts or not split.parts[name].ids:
            return Part(name, self._data, [], [], np.zeros((0, len(self.classes)), np.float32))
        samples = split.parts[name]
        labels = None if name == "test" else samples.array().astype(np.float32)
        return Part(name, self._data, samples.ids, samples.patients, labels)


def load(track: PathLike, data: PathLike | None = None, *, synthetic: bool = False, **axes: Value) -> Folds:
    """Gives a track's fixed folds. Like a run, it prepares the data on first use, and downloads it if it is absent.

    Args:
        track: "ecg" or "ecg-paper", which have one fold, or "lung" or "lung-thesis", which have ten. Or the
            folder of your own data set.
        data: The folder that holds ptbxl/ and lidc/. By default HARNESS_DATA, or else the data last prepared.
        synthetic: Use a few made-up samples instead, which needs no data.
        **axes: For lung, `strategy` ("first", "alternating" or "centred") and `slices` (5, 6 or 7).

    Returns:
        The folds. Their arrays are read when they are first used.

    Raises:
        InputError: If a name is unknown, or the data cannot be had or used.

    Examples:
        >>> for fold in harness.load("lung", synthetic=True, strategy="centred", slices=7)[:2]:
        ...     print(fold.name, fold.train.x.shape[1:], fold.classes)
        fold-1 (64, 64, 7, 1) ['malignant']
        fold-2 (64, 64, 7, 1) ['malignant']
    """
    with user_call():
        chosen, folder = find_track(track), data_folder(data)
        task = get_task(chosen.task)
        values = _chosen_axes(task, axes)
        opened = open_track(chosen, synthetic, folder, may_read=True)
        splits = [split for search in opened.search_folds for split in search.evaluation]
        prepared = task.prepared(opened.fingerprint)
        shared = _Data(task, prepared, values, _sources(task, prepared, synthetic, folder))
        return Folds(chosen, shared, splits)


def _sources(task: Task, prepared: Prepared, synthetic: bool, data: Path | None) -> list[Path]:
    if prepared.home:
        return []
    if synthetic:
        return [prepare_synthetic(task)[1].with_name(task.folder)]
    return table_sources(task, prepared, data)


def _chosen_axes(task: Task, given: Mapping[str, Value]) -> Values:
    chosen = task.default_axes()
    for axis, value in given.items():
        if axis not in task.axes:
            raise InputError(unknown("option", axis, ["data", "synthetic", *task.axes]))
        options = {str(option): option for option in task.axes[axis]}
        if str(value) not in options:
            raise InputError(unknown(axis, value, options))
        chosen[axis] = options[str(value)]
    return chosen
