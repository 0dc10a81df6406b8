"""Bootstrap intervals and paired tests, from resamples of the patients that all tracks of a task share."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from statistics import fmean
from typing import Self, TypeAlias

import numpy as np
import pandas as pd

from harness.core.interface import Array
from harness.metrics.rare_classes import class_draws
from harness.metrics.registry import Samples, get_metric, varied_classes
from harness.tasks import get_track

ALPHA = 0.05
RESAMPLES = 2000
# The scored patients of these tracks are drawn together, by task. Another name here would move published intervals.
_POOLED_TRACKS = ("lung", "lung-thesis", "ecg", "ecg-paper")
_COLUMNS_AT_ONCE = 64

Interval: TypeAlias = tuple[float, float]


@dataclass(frozen=True)
class Estimate:
    """A value, and the same quantity on each resample."""

    value: float
    draws: Array
    # What the quantity cannot exceed, though its draws may.
    bounds: Interval = (-math.inf, math.inf)

    @classmethod
    def mean(cls, estimates: Sequence[Self]) -> Self:
        draws = [estimate.draws for estimate in estimates]
        return cls(fmean(estimate.value for estimate in estimates), np.mean(draws, axis=0), estimates[0].bounds)

    def __sub__(self, other: Self) -> "Estimate":
        bounds = self.bounds[0] - other.bounds[1], self.bounds[1] - other.bounds[0]
        return Estimate(self.value - other.value, self.draws - other.draws, bounds)

    @property
    def interval(self) -> Interval:
        low, high = np.quantile(self.draws, [ALPHA / 2, 1 - ALPHA / 2]).clip(*self.bounds).round(6).tolist()
        return low, high

    @property
    def p_value(self) -> float:
        """Two-sided, against 0, by the normal approximation: counting draws gives no p small enough for Holm's test."""
        error = self.draws.std(ddof=1)
        return math.erfc(abs(self.value) / error / math.sqrt(2)) if error else float(self.value == 0)


def separated(estimates: Sequence[Estimate]) -> Array:
    """Which pairs differ, by Holm's method: the chance of any false separation among them all is at most ALPHA."""
    pairs = list(combinations(range(len(estimates)), 2))
    differ = np.zeros((len(estimates), len(estimates)), bool)
    for (a, b), p_value in zip(pairs, holm([(estimates[a] - estimates[b]).p_value for a, b in pairs]), strict=True):
        differ[a, b] = differ[b, a] = p_value <= ALPHA
    return differ


def holm(p_values: Sequence[float]) -> list[float]:
    """Each p-value, corrected for the others by Holm's method."""
    order, corrected = np.argsort(p_values), np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return corrected.clip(max=1).tolist()


def resampled(metric: str, labels: Array, probabilities: Array, weights: Array) -> Array:
    """A metric's value on each resample. `weights` is samples × resamples."""
    return get_metric(metric, labels.shape[1]).function(Samples(labels, probabilities, weights))


def estimate(metric: str, labels: Array, probabilities: Array, weights: Array) -> Estimate:
    """A metric with its resamples, on any samples: for a subgroup, give its rows of all three arrays.

    The macro AUC is NaN unless all classes are among `varied_classes`.
    """
    chosen = get_metric(metric, labels.shape[1])
    value = float(chosen.function(Samples(labels, probabilities))[0])
    return Estimate(value, resampled(metric, labels, probabilities, weights), chosen.bounds)


def class_estimates(labels: Array, probabilities: Array, weights: Array) -> dict[int, Estimate]:
    """The AUC of each class that has both positives and negatives, by its column."""
    columns = np.flatnonzero(varied_classes(labels)).tolist()
    if labels.shape[1] == 1 or not columns:
        # A track's only class has the interval of its row.
        return {column: estimate("auc", labels, probabilities, weights) for column in columns}
    areas, draws = class_draws(Samples(labels[:, columns], probabilities[:, columns], weights))
    bounds = get_metric("auc", len(columns)).bounds
    return {column: Estimate(float(areas[place]), draws[:, place], bounds) for place, column in enumerate(columns)}


@cache
def weights_of(track: str, split: str) -> Array:
    """Samples × resamples, for the scored part of one of the fixed splits."""
    return patient_weights(get_track(track).task, get_track(track).scored_samples[split].patients)


def patient_weights(task: str, patients: Sequence[str]) -> Array:
    """How often each of these patients is drawn in each resample. That does not depend on the other patients given."""
    pool, counts = _pool(task)
    weights = np.empty((len(patients), RESAMPLES), np.uint8)
    for row, (patient, place) in enumerate(zip(patients, pool.get_indexer(pd.Index(patients)), strict=True)):
        weights[row] = counts[place] if place >= 0 else _poisson_counts(f"{task}/{patient}")
    return weights


def patient_counts(patients: int, resamples: int = RESAMPLES, seed: int = 0) -> Array:
    """Patients × resamples: how often each is drawn. NumPy keeps RandomState's numbers the same across releases."""
    draw, counts = np.random.RandomState(seed).randint, np.empty((patients, resamples), np.uint8)
    for start in range(0, resamples, _COLUMNS_AT_ONCE):
        block = counts[:, start : start + _COLUMNS_AT_ONCE]
        drawn = [np.bincount(draw(patients, size=patients), minlength=patients).astype(np.uint8) for _ in block.T]
        block[:] = np.transpose(drawn)
    return counts


@cache
def _pool(task: str) -> tuple["pd.Index[str]", Array]:
    tracks = [get_track(name) for name in _POOLED_TRACKS if get_track(name).task == task]
    truths = (truth for track in tracks for truth in track.scored_samples.values())
    patients = pd.Index(sorted({patient for truth in truths for patient in truth.patients}))
    return patients, patient_counts(len(patients))


def _poisson_counts(name: str) -> Array:
    """The counts of one patient in a large pool are Poisson(1). A hash draws them faster than seeding a generator."""
    return _poisson_quantiles().take(np.frombuffer(hashlib.shake_128(name.encode()).digest(2 * RESAMPLES), "<u2"))


@cache
def _poisson_quantiles() -> Array:
    cumulative = np.cumsum([1 / (math.e * math.factorial(count)) for count in range(12)])
    return np.searchsorted(cumulative, (np.arange(2**16) + 0.5) / 2**16).astype(np.uint8)
