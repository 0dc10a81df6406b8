"""A data set's folds: those of its labels file, or else stratified, patient-grouped ones that are drawn once."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from harness.core.errors import InputError, some
from harness.core.files import digest, write_atomically
from harness.data.tables import read_table
from harness.records.dataset import PARTS, TEST, TRAIN, VALIDATION
from harness.tasks.own.description import DATASET_FILE, FEWEST_FOLDS
from harness.tasks.own.labels import Labels
from harness.tasks.own.records import Records

KEPT_FOLDS = "harness-folds.csv"
_USUAL_FOLDS = 5

log = logging.getLogger(__name__)


@dataclass
class KeptFolds:
    """The file of drawn folds. It only grows, so a sample that is taken out and put back has its old fold."""

    path: Path
    # The patient and the fold, by id.
    rows: dict[str, tuple[str, int]] = field(default_factory=dict)
    added: list[str] = field(default_factory=list)

    def read(self, records: Records) -> None:
        found = read_table(self.path, ["id", "patient", "fold"]).rows if self.path.exists() else {}
        for place, (cell, patient, fold) in found.items():
            name, *others = records.named(cell) or [cell]
            if others:
                raise InputError(f"{place}: {cell} now fits {some([name, *others])}. Put the one that it means there.")
            if not (fold.isdecimal() and 1 <= int(fold) <= 100) or name in self.rows:
                raise InputError(f"{place} repeats an id, or has no fold's number. Restore the file.")
            self.rows[name] = patient, int(fold)

    def write(self) -> None:
        if not self.added:
            return
        table = pd.DataFrame.from_dict(self.rows, orient="index", columns=["patient", "fold"])
        write_atomically(self.path, table.to_csv(index_label="id", lineterminator="\n"))
        if len(self.added) == len(self.rows):
            log.info("Drew the folds, and kept them in %s. Keep that file with the data.", self.path)
        else:
            log.info("New samples joined the folds in %s, and no other sample moved: %s.", self.path, some(self.added))


def folds_of(labels: Labels, count: int | None, kept: KeptFolds) -> "pd.Series[str]":
    """Each sample's fold. What it draws is added to `kept`, which it does not write."""
    table, given = labels.table, labels.table.get("fold")
    if given is None:
        folds = _drawn(labels, table, count, kept).astype(str)
        fix = f"Add such samples, take the class out of {DATASET_FILE}, or delete {kept.path} to draw new folds."
        _raise(_unscorable(labels, folds, fix if kept.path.exists() else _FEWER))
        return folds
    if count:
        raise InputError(f"{labels.path} gives the folds. Take `folds` out of {DATASET_FILE}, or remove that column.")
    names = set(given)
    if not ((names == {TEST} or {TRAIN, TEST} <= names) if names <= set(PARTS) else len(names) >= FEWEST_FOLDS):
        raise InputError(
            f"{labels.path} has only the folds {some(sorted(names))}. Give {FEWEST_FOLDS} numbers or more, as one fold "
            "tests and the next validates. Or give train and test, or remove the column to have folds drawn."
        )
    fix = "Change the folds, or remove the column to have them drawn."
    if shared := _in_several(table["patient"], given):
        raise InputError(
            f"{labels.path} has patients in two folds or more, so its scores would leak: {some(shared)}. "
            "Give all of a patient's rows one fold, or remove the column to have folds drawn."
        )
    _raise(_unscorable(labels, given[given != VALIDATION], fix))
    if TRAIN in names and VALIDATION not in names:
        drawn = _drawn(labels, table[given == TRAIN], _USUAL_FOLDS, kept)
        return given.mask(given.index.isin(drawn.index[drawn == drawn.min()]), VALIDATION)
    return given


def require_both_labels(labels: Labels) -> None:
    positives = labels.table[list(labels.classes)].sum()
    _raise(
        [
            f"Class {name} has no {'negatives' if count else 'positives'}: its column in {labels.path} is "
            f"{min(count, 1)} in every row. Add such samples, or take the class out of {DATASET_FILE}."
            for name, count in positives.items()
            if count in (0, len(labels.table))
        ]
    )


def draw(table: pd.DataFrame, classes: Sequence[str], count: int, settled: Mapping[str, int]) -> dict[str, int]:
    """A fold from 1 to `count` for each patient. Those that are `settled` stay, and the order of rows plays no part.

    As in iterative stratification (Sechidis et al., 2011), the rarest labels are dealt first, each patient to the fold
    that has least of that label. A class's negatives count as a label too, which evens out the folds' sizes.
    """
    positives = table[list(classes)].astype(int)
    by_patient = pd.concat([positives, 1 - positives], axis=1).groupby(table["patient"]).sum()
    counts = by_patient.to_numpy(float)
    totals = np.maximum(counts.sum(axis=0), 1)
    rarest = np.where(counts > 0, totals, np.inf).argmin(axis=1)
    patients, folds, held = by_patient.index.tolist(), dict(settled), np.zeros((count, len(totals)))

    def turn(row: int) -> tuple[object, ...]:
        return patients[row] not in settled, totals[rarest[row]], -counts[row].sum(), digest(patients[row])

    for row in sorted(range(len(patients)), key=turn):
        if patients[row] not in settled:
            crowding = held @ (counts[row] / totals**2)
            folds[patients[row]] = 1 + int(np.lexsort([crowding, held[:, rarest[row]]])[0])
        held[folds[patients[row]] - 1] += counts[row]
    return folds


_FEWER = f"Add such samples, take the class out of {DATASET_FILE}, or set fewer `folds` there."


def _drawn(labels: Labels, table: pd.DataFrame, count: int | None, kept: KeptFolds) -> "pd.Series[int]":
    old = pd.Series({name: kept.rows[name][1] for name in table.index if name in kept.rows}, dtype=int)
    if shared := _in_several(table["patient"][old.index], old):
        raise InputError(
            f"{labels.path} now has patients in two folds or more of {kept.path}: {some(shared)}. Delete the lines of "
            "the samples that should move from that file, and they join their patient's fold. Or delete the file."
        )
    most = max((fold for _, fold in kept.rows.values()), default=0)
    if most and (most < FEWEST_FOLDS or ("fold" not in table and count not in (None, most))):
        raise InputError(
            f"{kept.path} has {most} folds, not {count or _USUAL_FOLDS}. Delete it to draw new ones. "
            "Results on the old folds will not be ranked with those on the new."
        )
    settled = dict(kept.rows.values())
    settled |= dict(zip(table["patient"][old.index], old, strict=True))
    if new := table.index.difference(old.index).tolist():
        settled = draw(table, labels.classes, most or count or _fitting_count(labels), settled)
        kept.rows |= {
            name: (patient, settled[patient]) for name, patient in zip(new, table["patient"][new], strict=True)
        }
        kept.added += new
    return table["patient"].map(settled)


def _fitting_count(labels: Labels) -> int:
    """As many as usual, or as the rarest label has patients."""
    table, problems, fewest = labels.table, [], _USUAL_FOLDS
    for name in labels.classes:
        for label, patients in table.groupby(name)["patient"].nunique().items():
            fewest = min(fewest, patients)
            if patients < FEWEST_FOLDS:
                problems.append(
                    f"Class {name} has {'positives' if label else 'negatives'} from {patients} of the patients, but "
                    f"each of at least {FEWEST_FOLDS} folds needs one. Add such samples, or take it out of "
                    f"{DATASET_FILE}. To only evaluate models, add a column `fold` with `test` in every row."
                )
    _raise(problems)
    return fewest


def _in_several(patients: "pd.Series[str]", folds: "pd.Series[str] | pd.Series[int]") -> list[str]:
    shared = folds[folds.groupby(patients).transform("nunique") > 1]
    return [
        f"{patient} ({some([f'{name} in {fold}' for name, fold in own.items()], most=4)})"
        for patient, own in shared.groupby(patients[shared.index])
    ]


def _unscorable(labels: Labels, folds: "pd.Series[str]", fix: str) -> list[str]:
    """A class has no AUC in a fold that lacks one of its labels, and then no model would have a score."""
    shares = labels.table.loc[folds.index, list(labels.classes)].groupby(folds).mean()
    return [
        f"Class {name} has no {word} in fold {some(lacking)}, so no model could be scored there. {fix}"
        for name in labels.classes
        for word, share in (("positives", 0), ("negatives", 1))
        if (lacking := shares.index[shares[name] == share].tolist())
    ]


def _raise(problems: Sequence[str]) -> None:
    if problems:
        raise InputError(some(problems, most=20, separator="\n"))
