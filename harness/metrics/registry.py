"""The metric registry. A metric is one function of `Samples`, which gives both its score and its bootstrap draws."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from harness.core.errors import InputError, unknown
from harness.core.interface import Array

# A class is predicted where its probability is above this.
THRESHOLD = 0.5
# Samples are taken this many at a time, so that working memory does not grow with samples × resamples.
BLOCK = 128

LabelShape = Literal["binary", "multi-label"]


class Samples:
    """Labels and probabilities, both samples × classes, and how often each sample is drawn in each resample.

    Without `weights` there is one resample, which holds each sample once.
    """

    def __init__(self, labels: Array, probabilities: Array, weights: Array | None = None) -> None:
        self.labels, self.probabilities, self.predicted = labels, probabilities, probabilities > THRESHOLD
        self.is_resampled = weights is not None
        self.weights = np.ones((len(labels), 1), np.uint8) if weights is None else weights

    @cached_property
    def by_class(self) -> list[tuple[Array, Array]]:
        """Each class's labels and probabilities, copied so that they are quick to read."""
        return list(zip(np.ascontiguousarray(self.labels.T), np.ascontiguousarray(self.probabilities.T), strict=True))

    def total(self, terms: Array) -> Array:
        """Sums samples × … into resamples × …. Sums of whole numbers are exact, and so the same on every machine."""
        if not self.is_resampled:
            return terms.sum(axis=0, keepdims=True)
        flat = terms.reshape(len(terms), -1)
        totals = np.zeros((self.weights.shape[1], flat.shape[1]))
        for rows in blocks(np.arange(len(flat))):
            totals += self.weights[rows].astype(float).T @ flat[rows].astype(float)
        return totals.reshape(-1, *terms.shape[1:])

    def mean(self, values: Array) -> Array:
        """The mean of one value a sample, or of one a sample and class, on each resample."""
        return self.ratio(values.reshape(len(values), -1).mean(axis=1, dtype=float), np.ones(len(values), bool))

    def ratio(self, numerators: Array, denominators: Array) -> Array:
        """The ratio of two totals, of one term a sample each. It is NaN if no sample adds to the denominator."""
        if not (support := int(np.count_nonzero(denominators))):
            return np.full(self.weights.shape[1], np.nan)
        above, below = self.total(np.column_stack([numerators, denominators])).T
        return divide_or_draw(above, below, numerators.sum() / denominators.sum(), support)


@dataclass(frozen=True)
class Metric:
    # The key is for JSON, CSV and tracks, and the name for pages and messages.
    key: str
    name: str
    # It gives one value a resample, or NaNs if the labels leave the metric undefined.
    function: Callable[[Samples], Array]
    shapes: Sequence[LabelShape] = ("binary", "multi-label")
    higher_is_better: bool = True
    # How far a repeat may lie from the kept result and still agree. docs/leaderboard.md has the reason for each value.
    tolerance: float = 0.01
    # The key of a more familiar metric, to show beside this one where a track is scored by it.
    shown_with: str | None = None
    # Whether it reads only which classes are predicted, and how each class's positives rank. `Rankings` keep that.
    ordinal: bool = False
    # Its intervals are cut to these, if its draws can leave its range.
    bounds: tuple[float, float] = (-math.inf, math.inf)

    @property
    def sign(self) -> int:
        """Multiply a value or a difference by this, and higher is better."""
        return 1 if self.higher_is_better else -1


METRICS: dict[LabelShape, dict[str, Metric]] = {"binary": {}, "multi-label": {}}


def register(metric: Metric) -> None:
    """From now on it is scored and has intervals, and a track can rank or search by it."""
    if any(metric.key in METRICS[shape] for shape in metric.shapes):
        raise ValueError(f"A metric '{metric.key}' is registered already. Choose another key.")
    for shape in metric.shapes:
        METRICS[shape][metric.key] = metric


def metrics_for(classes: int) -> dict[str, Metric]:
    """The metrics for labels with this many classes, by key, in the order of their registration."""
    return METRICS["binary" if classes == 1 else "multi-label"]


def get_metric(key: str, classes: int) -> Metric:
    if key not in (metrics := metrics_for(classes)):
        raise InputError(unknown("metric", key, metrics))
    return metrics[key]


def varied_classes(labels: Array) -> Array:
    """Which classes have both positives and negatives, and so an AUC."""
    return np.asarray(labels.any(axis=0) & ~labels.all(axis=0))


def divide_or_draw(numerators: Array, denominators: Array, value: float, support: int, seed: int = 0) -> Array:
    """Divides on each resample. One that misses all the `support` samples behind `value` gets 0 or 1 at random.

    Skipping it, or repeating the value, would make the interval narrowest where least is known. The chance of 1 is
    the value under Jeffreys' prior, and every model gets the same random numbers, so that differences stay paired.
    """
    if denominators.all():
        return numerators / denominators
    drawn = np.random.RandomState(seed).random_sample(len(numerators)) < (support * value + 0.5) / (support + 1)
    return np.divide(numerators, denominators, out=drawn.astype(float), where=denominators > 0)


def blocks(rows: Array) -> Iterator[Array]:
    return (rows[start : start + BLOCK] for start in range(0, len(rows), BLOCK))
