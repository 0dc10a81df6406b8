"""Draws of the AUC that stay sound where a class rests on few patients.

A plain resample loses a class with one positive 37% of the time, and never sees that positive vary. So here a resample
moves each class's AUC by the first-order effect of the patients that it draws, which needs none of them to be present.
That has DeLong's variance, which from n patients falls short by σ²/n², where σ² is the variance between positives.
The rank of a random sample makes that up. It is the same sample for every model, so differences stay paired.

The draws are centred on the value, so that they can be averaged over classes, folds and seeds. They may leave 0 to 1.
"""

import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from harness.core.interface import Array
from harness.metrics.registry import Samples

# A class is rare if fewer patients than this have it, or lack it. Above 19, published lung intervals would move.
FEW_PATIENTS = 15
# Added to σ², as a few positives can look alike by luck. It is half a sample that is wholly misplaced.
_UNSEEN_VARIANCE = 0.5


def has_rare_class(samples: Samples) -> bool:
    return bool(_patients_behind(samples).min() < FEW_PATIENTS)


def class_draws(samples: Samples) -> tuple[Array, Array]:
    """Each class's AUC, and its draws as resamples × classes. All need both positives and negatives."""
    parts = _Parts.of(samples)
    spread = parts.variances + _UNSEEN_VARIANCE
    return parts.areas, parts.areas + samples.total(parts.influence) + parts.noise * np.sqrt(spread)


def macro_draws(samples: Samples) -> Array:
    """For samples with a rare class. The classes pool their σ², and the rare ones share one allowance beyond it."""
    parts = _Parts.of(samples)
    known = parts.patients > 1
    # The rarest count most: it is their σ² that is needed, and models often know them least.
    shown = np.average(parts.variances[known], weights=parts.patients[known] ** -2.0) if known.any() else 0
    spread = shown + _UNSEEN_VARIANCE / np.count_nonzero(parts.patients < FEW_PATIENTS)
    return parts.areas.mean() + samples.total(parts.influence.mean(axis=1)) + parts.noise.mean(axis=1) * np.sqrt(spread)


@dataclass(frozen=True)
class _Parts:
    # By class: its AUC, n, and σ², which is 0 if it rests on one patient.
    areas: Array
    patients: Array
    variances: Array
    # Samples × classes: how far one more draw of the sample moves the AUC.
    influence: Array
    # Resamples × classes, with mean 0 and, unless all predictions are equal, variance 1/n².
    noise: Array

    @classmethod
    def of(cls, samples: Samples) -> Self:
        (count, classes), patients = samples.labels.shape, _patients_behind(samples)
        areas, variances = np.empty(classes), np.zeros(classes)
        influence, ranks = np.empty((classes, count)), np.zeros((classes, count))
        evenly_spread = (np.arange(count) - (count - 1) / 2) / count * np.sqrt(12)
        for column, (labels, values) in enumerate(samples.by_class):
            order = np.argsort(values, kind="stable")
            # Tied samples get different ranks, or a model that says 0 for nearly all of them would look certain.
            if values[order[0]] < values[order[-1]]:
                ranks[column, order] = evenly_spread
            positives, negatives = order[labels[order]], order[~labels[order]]
            beaten = _count_below(values[negatives], values[positives])
            area = areas[column] = beaten.sum() / (len(positives) * len(negatives))
            # The share of its pairs that each sample has in the right order, less that share for all of them.
            above = beaten / len(negatives) - area
            below = 1 - _count_below(values[positives], values[negatives]) / len(positives) - area
            influence[column, positives], influence[column, negatives] = above / len(above), below / len(below)
            if patients[column] > 1:
                fewer = min(above, below, key=len)
                variances[column] = fewer @ fewer / (len(fewer) - 1)
        # The seed is the same for all models on these samples, and differs between folds.
        seed = zlib.crc32(samples.labels.tobytes() + samples.weights[:, 0].tobytes())
        drawn = np.random.RandomState(seed).randint(count, size=(samples.weights.shape[1], classes))
        noise = ranks[np.arange(classes), drawn] / patients
        return cls(areas, patients, variances, influence.T, noise)


def _count_below(ordered: Array, values: Array) -> Array:
    """A tie counts half."""
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2


@lru_cache(maxsize=1)
def _patients_behind(samples: Samples) -> Array:
    """By class, the patients who have it, or those who lack it if they are fewer."""
    # A patient's samples are drawn together, and no two patients are drawn alike 64 times over.
    start = np.ascontiguousarray(samples.weights[:, :64])
    patients = np.unique(start.view(f"V{start[0].nbytes}").ravel(), return_inverse=True)[1]
    sizes = np.bincount(patients)
    positives = (np.bincount(patients[labels], minlength=len(sizes)) for labels, _ in samples.by_class)
    return np.array([min(np.count_nonzero(found), np.count_nonzero(found < sizes)) for found in positives])
