"""Each class's AUC and AUPRC. Like a row's score, both are means over the seeds and then over the folds."""

from collections.abc import Collection
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from harness.core.interface import Array
from harness.metrics.bootstrap import Interval
from harness.metrics.registry import varied_classes
from harness.report.rows import ScoredRow
from harness.scoring.predictions import Predictions, pooled

# Below this many patients with a class, or without it, one patient can move its AUC by more than 0.1.
FEWEST_PATIENTS = 10


@dataclass(frozen=True)
class ClassScore:
    # These three are None if no fold has both positives and negatives.
    auc: float | None
    interval: Interval | None
    auprc: float | None
    positives: int
    # The share of positives, which is the AUPRC of a constant prediction.
    prevalence: float
    too_small: bool


def class_scores(scored: ScoredRow, folds: Collection[Predictions]) -> dict[str, ClassScore]:
    aucs, whole = scored.class_estimates(), pooled(folds)
    enough, varied = has_enough_patients(whole), [varied_classes(fold.labels) for fold in folds]
    found = {}
    for column, name in enumerate(scored.seeds[0].track.classes):
        auprcs = [
            fmean(average_precision(fold.labels[:, column], values[:, column]) for values in fold.probabilities)
            for fold, has_both in zip(folds, varied, strict=True)
            if has_both[column]
        ]
        auc, positives = aucs.get(name), int(whole.labels[:, column].sum())
        found[name] = ClassScore(
            auc=auc.value if auc else None,
            interval=auc.interval if auc else None,
            auprc=fmean(auprcs) if auprcs else None,
            positives=positives,
            prevalence=positives / len(whole.ids),
            too_small=not enough[column],
        )
    return found


def has_enough_patients(predictions: Predictions) -> Array:
    """By class."""
    labels = predictions.labels
    return np.minimum(predictions.count_patients(labels), predictions.count_patients(~labels)) >= FEWEST_PATIENTS


def average_precision(labels: Array, probabilities: Array) -> float:
    """The mean, over the positives, of the precision with that positive's probability as the threshold."""
    positives = np.sort(probabilities[labels])
    true, called = (len(values) - values.searchsorted(positives) for values in (positives, np.sort(probabilities)))
    return float(np.mean(true / called))
