"""The two ECG tracks: PTB-XL's own folds under two label rules."""

from dataclasses import replace
from functools import partial

import pandas as pd

from harness.data.splits import SearchFold, Split
from harness.tasks.base import Track

CLASSES = ("NORM", "STTC", "CD", "MI", "HYP")
VALIDATION_FOLD, TEST_FOLD = 9, 10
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
    rules="Labels of any likelihood. Folds 1–8 train, fold 9 selects, fold 10 tests. " + _METRICS,
    ranked=True,
    metric="auc",
    scored="test",
    objective="auc",
    shown=("auc", "f1", "f1_macro", "precision", "recall"),
    baseline="prior",
    draw_folds=partial(_draw_folds, least_likelihood=0),
    make_splits=_official_splits,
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
