"""Draws of the AUC that stay sound where a class rests on few patients.

A plain resample loses a class with one positive 37% of the time, and never sees that positive vary. So here a resample
moves each class's AUC by the first-order effect of the patients that it draws, which needs none of them to be present.
That has DeLong's variance, which from n patients falls short by σ²/n², where σ² is the variance between positives.
The rank of a random sample makes that up. It is the same sample for every model, so differences stay paired.

The draws are centred on the value, so that they can be averaged over classes, folds and seeds. They may leave 0 to 1.
"""

import zlib
from dataclasses import dataclass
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


def class_draws(samples: Samples) -> Array:
    """Resamples × classes, each class by itself. All need both positives and negatives."""
    parts = _Parts.of(samples)
    spread = parts.variances + _UNSEEN_VARIANCE
    return parts.areas + samples.total(parts.influence) + parts.noise * np.sqrt(spread)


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
        # All classes are done at once, each in a row: a report does this for every subgroup and seed.
        labels = np.ascontiguousarray(samples.labels.T)
        positives = np.count_nonzero(labels, axis=1, keepdims=True)
        won, order, is_constant = _pairs_won(labels, np.ascontiguousarray(samples.probabilities.T), positives)
        areas = (won * labels).sum(axis=1, keepdims=True) / positives
        excess, is_fewer = won - areas, labels == (2 * positives <= count)
        squares = np.einsum("ij,ij->i", excess * is_fewer, excess)
        fewer = np.count_nonzero(is_fewer, axis=1)
        variances = np.where(patients > 1, squares / np.maximum(fewer - 1, 1), 0)
        influence = excess / np.where(labels, positives, count - positives)
        # Ties are broken, or a model that says 0 for nearly every sample would look certain.
        ranks = np.empty((classes, count))
        np.put_along_axis(ranks, order, (np.arange(count) - (count - 1) / 2) / count * np.sqrt(12), axis=1)
        ranks[is_constant] = 0
        # The seed is the same for all models on these samples, and differs between folds.
        seed = zlib.crc32(samples.labels.tobytes() + samples.weights[:, 0].tobytes())
        drawn = np.random.RandomState(seed).randint(count, size=(samples.weights.shape[1], classes))
        noise = ranks.take(drawn + count * np.arange(classes)) / patients
        return cls(areas[:, 0], patients, variances, influence.T, noise)


def _pairs_won(labels: Array, values: Array, positives: Array) -> tuple[Array, Array, Array]:
    """For classes × samples: the share of its pairs that each sample has in the right order, a tie counting half.

    Also each class's samples from the lowest value up, with ties in their given order, and whether all of them tie.
    """
    count, order = labels.shape[1], np.argsort(values, axis=1)
    starts = count * np.arange(len(labels))[:, None]
    ordered, is_first = values.take(order + starts), np.ones(labels.shape, bool)
    is_first[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    # Runs of equal values are numbered on through all the classes.
    runs = is_first.cumsum().reshape(labels.shape) - 1
    order = np.sort(runs * count + order, axis=1) - runs * count
    is_positive = labels.take(order + starts)

    def below(counts: Array) -> Array:
        totals = counts.cumsum()
        return (totals - counts / 2).take(runs) - (totals - counts)[runs[:, :1]]

    positives_below = below(np.bincount(runs.ravel(), is_positive.ravel()))
    negatives_below = below(np.bincount(runs.ravel())) - positives_below
    won = np.empty(labels.shape)
    won.put(
        order + starts, np.where(is_positive, negatives_below / (count - positives), 1 - positives_below / positives)
    )
    return won, order, runs[:, 0] == runs[:, -1]


def _patients_behind(samples: Samples) -> Array:
    """By class, the patients who have it, or those who lack it if they are fewer."""
    # A patient's samples are drawn together, and no two patients are drawn alike 64 times over.
    start = np.ascontiguousarray(samples.weights[:, :64])
    patients = np.unique(start.view(f"V{start[0].nbytes}").ravel(), return_inverse=True)[1]
    classes, totals = samples.labels.shape[1], np.bincount(patients)[:, None]
    rows, columns = np.divmod(np.flatnonzero(samples.labels), classes)
    positives = np.bincount(patients[rows] * classes + columns, minlength=len(totals) * classes).reshape(-1, classes)
    return np.minimum(np.count_nonzero(positives, axis=0), np.count_nonzero(positives < totals, axis=0))
