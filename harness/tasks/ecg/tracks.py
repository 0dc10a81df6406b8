"""The tracks on PTB-XL's own folds: the six label sets of the field's benchmark, and the paper's."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import pandas as pd

from harness.data.splits import SearchFold, Split
from harness.tasks.base import FOLDS, Track
from harness.tasks.ecg.statements import LABEL_SETS, RECORDS, classes_of, statement_labels

CLASSES = ("NORM", "STTC", "CD", "MI", "HYP")
VALIDATION_FOLD, TEST_FOLD = 9, 10
# Of the 21,388 records that have a diagnostic statement.
DIAGNOSED_FINGERPRINT = "434f0d902dddc235ae4f1072e0ad5435"
_FOLDS = "Folds 1–8 train, fold 9 selects, fold 10 tests. "
_METRICS = (
    "AUC is the macro AUROC. MLCM F1 is the paper's macro average from the multi-label confusion matrix; "
    "macro F1 is the usual mean of each class's F1."
)


def _draw_folds(catalogue: pd.DataFrame, least_likelihood: int) -> pd.DataFrame:
    """The catalogue gives each class its highest likelihood, and NaN where no statement has that class."""
    labels = (catalogue[list(CLASSES)] >= least_likelihood).astype(int)
    return pd.concat([catalogue["patient"], labels, catalogue["fold"]], axis=1)[labels.any(axis=1)]


def _official_splits(folds: pd.DataFrame, classes: tuple[str, ...]) -> list[SearchFold]:
    validation, test = folds["fold"] == VALIDATION_FOLD, folds["fold"] == TEST_FOLD
    split = Split.of("official", folds, classes, {"validation": validation, "test": test})
    return [SearchFold(split, [split])]


ECG = Track(
    name="ecg",
    task="ecg",
    classes=CLASSES,
    rules="The five diagnostic superclasses, at any likelihood: normal (NORM), ST/T change (STTC), conduction "
    "disturbance (CD), myocardial infarction (MI) and hypertrophy (HYP). " + _FOLDS + _METRICS,
    ranked=True,
    metric="auc",
    scored="test",
    objective="auc",
    shown=("auc", "f1", "f1_macro", "precision", "recall"),
    baseline="prior",
    draw_folds=partial(_draw_folds, least_likelihood=0),
    make_splits=_official_splits,
    fingerprint=DIAGNOSED_FINGERPRINT,
    meanings={"STTC": "the superclass"},
)
ECG_PAPER = replace(
    ECG,
    name="ecg-paper",
    rules="The paper's protocol: labels of likelihood 50 or more, and MLCM F1 on fold 9. That fold also "
    "steers training and picks the winner, so only the test column, fold 10, is a test score. " + _METRICS,
    ranked=False,
    metric="f1",
    scored="validation",
    objective="f1",
    shown=("f1", "f1_macro", "precision", "recall", "auc"),
    draw_folds=partial(_draw_folds, least_likelihood=50),
)


class _LabelSetTrack(Track):
    """Its fixed folds follow from the committed statements of each record, so they have no file of their own."""

    def folds(self, folder: Path | None = None) -> pd.DataFrame:
        is_fixed = (folder or self.folds_folder) == FOLDS
        return self.draw_folds(committed_records()) if is_fixed else super().folds(folder)


@cache
def committed_records() -> pd.DataFrame:
    columns = {"id": str, "patient": str, "fold": int, "statements": str}
    return pd.read_csv(FOLDS / RECORDS, usecols=list(columns), dtype=columns, index_col="id")


def _draw_label_set(catalogue: pd.DataFrame, label_set: Mapping[str, str]) -> pd.DataFrame:
    labels = statement_labels(catalogue["statements"], label_set)
    table = pd.DataFrame(labels.astype("uint8"), catalogue.index, classes_of(label_set))
    return pd.concat([catalogue["patient"], table, catalogue["fold"]], axis=1)[table.any(axis=1)]


def _label_set_track(name: str, labels: str) -> Track:
    classes = classes_of(label_set := LABEL_SETS[name])
    return _LabelSetTrack(
        name=f"ecg-{name}",
        task="ecg",
        classes=classes,
        rules=f"{labels}, at any likelihood. {_FOLDS}AUC is the macro AUROC.",
        ranked=True,
        metric="auc",
        scored="test",
        objective="auc",
        shown=("auc", "f1_macro"),
        baseline="prior",
        draw_folds=partial(_draw_label_set, label_set=label_set),
        make_splits=_official_splits,
        meanings={label: " ".join(code for code in label_set if label_set[code] == label) for label in classes},
    )


LABEL_SET_TRACKS = (
    _label_set_track("all", "All 71 statements"),
    _label_set_track("diagnostic", "The 44 diagnostic statements"),
    _label_set_track("subdiagnostic", "The 23 diagnostic subclasses"),
    _label_set_track("form", "The 19 form statements"),
    _label_set_track("rhythm", "The 12 rhythm statements"),
)
