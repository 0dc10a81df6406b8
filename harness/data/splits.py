"""Splits of a track's samples into training, validation and test parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from harness.core.errors import InputError, some
from harness.core.files import digest
from harness.records.trial import LabelledIds, Part

# The keys of stored trials were made without these class names.
_UNHASHED_CLASSES = {("malignant",), ("NORM", "STTC", "CD", "MI", "HYP")}


@dataclass(frozen=True)
class Split:
    name: str
    classes: tuple[str, ...]
    train: LabelledIds
    # Only the parts that have samples.
    held_out: dict[Part, LabelledIds]
    # How many copies of a training sample of each label `Task.balance` makes.
    copies: tuple[int, ...] = ()

    @classmethod
    def of(
        cls,
        name: str,
        folds: pd.DataFrame,
        classes: Sequence[str],
        held_out: "dict[Part, pd.Series[bool]]",
        copies: tuple[int, ...] = (),
    ) -> Self:
        """Whatever is not held out trains."""
        train = ~np.any(list(held_out.values()), axis=0)
        parts = {part: labelled_ids(folds[rows], classes) for part, rows in held_out.items() if rows.any()}
        return cls(name, tuple(classes), labelled_ids(folds[train], classes), parts, copies)

    @property
    def parts(self) -> dict[str, LabelledIds]:
        return {"train": self.train} | {str(part): labelled for part, labelled in self.held_out.items()}

    @cached_property
    def digest(self) -> str:
        """Names all that a trial learns from the split. An entry can read the class names, so they count too."""
        samples = {part: (labelled.ids, labelled.labels) for part, labelled in self.parts.items()}
        return digest(samples, self.copies, *([] if self.classes in _UNHASHED_CLASSES else [self.classes]))

    def with_at_most(self, samples: int | None) -> Self:
        """The same split with fewer training samples, the same ones on every machine."""
        ids = self.train.ids
        if samples is None or samples >= len(ids):
            return self
        kept = sorted(sorted(range(len(ids)), key=lambda row: digest(ids[row]))[:samples])
        return replace(self, train=LabelledIds(**{key: [column[row] for row in kept] for key, column in self.train}))

    def require_separate_patients(self, track: str) -> None:
        parts = self.parts
        for first, second in combinations(parts, 2):
            if shared := sorted(set(parts[first].patients) & set(parts[second].patients)):
                raise InputError(
                    f"Track {track}, {self.name}: patients {some(shared)} are in both the {first} and the "
                    f"{second} part, so its scores would leak. Restore benchmarks/folds/{track}.csv."
                )


@dataclass(frozen=True)
class SearchFold:
    """One search, and the splits that its winner is scored on."""

    search: Split
    evaluation: list[Split]


def all_tested(folds: pd.DataFrame, classes: tuple[str, ...]) -> list[SearchFold]:
    """One split, in which every sample is a test sample."""
    split = Split.of("all", folds, classes, {"test": pd.Series(True, folds.index)})
    return [SearchFold(split, [split])]


def splits_by_name(search_folds: Sequence[SearchFold]) -> dict[str, Split]:
    return {split.name: split for fold in search_folds for split in (fold.search, *fold.evaluation)}


def labelled_ids(folds: pd.DataFrame, classes: Sequence[str]) -> LabelledIds:
    digits = np.ascontiguousarray(folds[list(classes)].to_numpy(np.uint8) + ord("0"))
    labels = digits.view(f"S{len(classes)}").ravel().astype(str)
    return LabelledIds(ids=folds.index.tolist(), patients=folds["patient"].tolist(), labels=labels.tolist())
