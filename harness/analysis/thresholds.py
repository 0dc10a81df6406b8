"""Sensitivity at a fixed specificity, with thresholds that were chosen without the test samples."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

import numpy as np

from harness.core.interface import Array
from harness.metrics.bootstrap import ALPHA, Interval
from harness.scoring.predictions import Predictions, pooled


@dataclass(frozen=True)
class ClassOperatingPoint:
    # Of the test samples of all folds. Each is None if there is no positive, or no negative, to measure it on.
    sensitivity: float | None
    sensitivity_interval: Interval | None
    specificity: float | None
    specificity_interval: Interval | None
    # By fold, one for each seed. A probability above it counts as positive.
    thresholds: dict[str, list[float]]


@dataclass(frozen=True)
class OperatingPoint:
    target_specificity: float
    # The means over the classes that have one.
    sensitivity: float | None
    specificity: float | None
    classes: dict[str, ClassOperatingPoint]


def operating_point(
    validation: Mapping[str, Predictions], test: Mapping[str, Predictions], classes: Sequence[str], specificity: float
) -> OperatingPoint:
    """Both parts are by fold. Each fold and seed is another model, and so has thresholds of its own."""
    chosen = {fold: thresholds_for(predictions, specificity) for fold, predictions in validation.items()}
    # By fold, samples × classes: the share of the seeds that call the class.
    called = [(part.probabilities > chosen[fold][:, None]).mean(axis=0) for fold, part in test.items()]
    # A validation part without negatives gives no threshold, so that fold does not count for the class.
    usable = np.concatenate([np.tile(chosen[fold][0] <= 1, (len(part.ids), 1)) for fold, part in test.items()])
    whole, calls = pooled(test.values()), np.concatenate(called)
    positives, negatives = whole.labels & usable, ~whole.labels & usable
    with_class, without = whole.count_patients(positives), whole.count_patients(negatives)
    found = {
        name: ClassOperatingPoint(
            *_share(calls[positives[:, column], column], with_class[column]),
            *_share(1 - calls[negatives[:, column], column], without[column]),
            {fold: values[:, column].tolist() for fold, values in chosen.items() if values[0, column] <= 1},
        )
        for column, name in enumerate(classes)
    }
    return OperatingPoint(
        target_specificity=specificity,
        sensitivity=_mean([point.sensitivity for point in found.values()]),
        specificity=_mean([point.specificity for point in found.values()]),
        classes=found,
    )


def thresholds_for(predictions: Predictions, specificity: float) -> Array:
    """Seeds × classes: the lowest threshold that has at least that specificity. It is infinite without negatives."""
    ordered = np.sort(np.where(predictions.labels, np.inf, predictions.probabilities), axis=1)
    negatives = np.count_nonzero(~predictions.labels, axis=0)
    # Shares are compared, since a product such as 0.55 × 100 can round to more than a whole number.
    places = [np.searchsorted(np.arange(1, count + 1) / count, specificity) for count in negatives]
    return ordered[:, places, np.arange(len(places))]


def wilson_interval(share: float, count: int) -> Interval:
    """Unlike a bootstrap's, it stays wide when all of a few samples are right."""
    allowance = NormalDist().inv_cdf(1 - ALPHA / 2) ** 2 / count
    middle, half = share + allowance / 2, math.sqrt(allowance * share * (1 - share) + allowance**2 / 4)
    return round(max(middle - half, 0) / (1 + allowance), 6), round((middle + half) / (1 + allowance), 6)


def _share(right: Array, patients: int) -> tuple[float | None, Interval | None]:
    """The interval counts patients, since one patient's samples are not independent."""
    if not patients:
        return None, None
    return float(right.mean()), wilson_interval(float(right.mean()), int(patients))


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
