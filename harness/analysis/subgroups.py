"""The AUC within each subgroup that a row's task names.

The folds are pooled, since one fold has too few of a subgroup's positives to give a useful interval.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness.analysis.classes import has_enough_patients
from harness.core.interface import Array
from harness.metrics.bootstrap import Estimate, Interval, estimate, patient_weights
from harness.metrics.classification import class_auc
from harness.metrics.registry import Samples, varied_classes
from harness.scoring.predictions import Predictions

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Subgroup:
    # The mean over the seeds and over the classes that have both positives and negatives in it, if any does.
    auc: float | None
    interval: Interval | None
    # That of all samples, pooled alike and over the same classes.
    overall_auc: float | None
    samples: int
    patients: int
    # How many classes that is.
    classes: int
    too_small: bool


def subgroup_scores(whole: Predictions, table: pd.DataFrame, task: str) -> dict[str, dict[str, Subgroup]]:
    """`table` is from `Task.subgroups`. A column that is known for none of the samples is left out."""
    if (known := table.reindex(whole.ids).dropna(axis=1, how="all")).empty:
        return {}
    weights, common = patient_weights(task, whole.patients.tolist()), has_enough_patients(whole)
    seeds = [Samples(whole.labels, values) for values in whole.probabilities]
    overall = np.array([np.mean([class_auc(seed, column) for seed in seeds]) for column in range(len(common))])

    def score(rows: Array) -> Subgroup:
        members, auc = whole.select(rows), None
        if (varied := varied_classes(members.labels)).any():
            labels, drawn = members.labels[:, varied], weights[rows]
            auc = Estimate.mean([estimate("auc", labels, values[:, varied], drawn) for values in members.probabilities])
        # A class that is rare among all samples says nothing of this subgroup's size.
        enough = has_enough_patients(members)[common]
        return Subgroup(
            auc=auc.value if auc else None,
            interval=auc.interval if auc else None,
            overall_auc=float(overall[varied].mean()) if auc else None,
            samples=len(members.ids),
            patients=len(set(members.patients)),
            classes=int(varied.sum()),
            too_small=bool(2 * enough.sum() <= len(enough)),
        )

    found = {}
    for kind, names in known.items():
        # Bands keep their own order, and other names are sorted.
        order = [*map(str, names.astype("category").cat.categories), UNKNOWN]
        groups = names.astype(str).fillna(UNKNOWN).to_numpy(str)
        found[str(kind)] = {name: score(rows) for name in order if (rows := groups == name).any()}
    return found
