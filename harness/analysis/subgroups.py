"""The AUC within each subgroup that a row's task names."""

from collections.abc import Collection
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import pandas as pd

from harness.analysis.classes import has_enough_patients
from harness.core.interface import Array
from harness.metrics.bootstrap import Estimate, Interval, estimate, patient_weights
from harness.metrics.classification import class_auc
from harness.metrics.registry import Samples, varied_classes
from harness.scoring.predictions import Predictions, pooled

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Subgroup:
    # The mean over the folds and classes in which it has both positives and negatives, if there are any.
    auc: float | None
    interval: Interval | None
    # That of all samples, over the same folds and classes.
    overall_auc: float | None
    samples: int
    patients: int
    # How many of each its AUC rests on.
    classes: int
    folds: int
    too_small: bool


class SubgroupScorer:
    """Scores any subset of a row's samples as the leaderboard scores them all, and on the same resamples."""

    def __init__(self, task: str, folds: Collection[Predictions]) -> None:
        self._folds, self._whole = folds, pooled(folds)
        self._weights = [patient_weights(task, fold.patients.tolist()) for fold in folds]
        self._overall = [_class_aucs(fold) for fold in folds]
        self._common = has_enough_patients(self._whole)

    def score_all(self, table: pd.DataFrame) -> dict[str, dict[str, Subgroup]]:
        """`table` is from `Task.subgroups`. A column that is known for none of the samples is left out."""
        found = {}
        for column, names in table.reindex(self._whole.ids).dropna(axis=1, how="all").items():
            # Bands keep their own order, and other names are sorted.
            order = [*map(str, names.astype("category").cat.categories), UNKNOWN]
            groups = names.astype(str).fillna(UNKNOWN).to_numpy(str)
            found[str(column)] = {name: self.score(rows) for name in order if (rows := groups == name).any()}
        return found

    def score(self, rows: Array) -> Subgroup:
        """`rows` is a mask over the folds' samples, one fold after another."""
        by_fold = np.split(rows, np.cumsum([len(fold.ids) for fold in self._folds])[:-1])
        aucs, overall, classes = [], [], set()
        for fold, chosen, weights, of_all in zip(self._folds, by_fold, self._weights, self._overall, strict=True):
            if (varied := varied_classes(fold.labels[chosen])).any():
                cells, drawn = np.ix_(chosen, varied), weights[chosen]
                by_seed = [estimate("auc", fold.labels[cells], values[cells], drawn) for values in fold.probabilities]
                aucs.append(Estimate.mean(by_seed))
                overall.append(of_all[varied].mean())
                classes.update(np.flatnonzero(varied))
        members, auc = self._whole.select(rows), Estimate.mean(aucs) if aucs else None
        # A class that is rare among all samples says nothing of this subgroup's size.
        enough = has_enough_patients(members)[self._common]
        return Subgroup(
            auc=auc.value if auc else None,
            interval=auc.interval if auc else None,
            overall_auc=fmean(overall) if auc else None,
            samples=len(members.ids),
            patients=len(set(members.patients)),
            classes=len(classes),
            folds=len(aucs),
            too_small=not (auc and 2 * enough.sum() > len(enough)),
        )


def _class_aucs(fold: Predictions) -> Array:
    seeds = [Samples(fold.labels, values) for values in fold.probabilities]
    return np.array([np.mean([class_auc(seed, column) for seed in seeds]) for column in range(fold.labels.shape[1])])
