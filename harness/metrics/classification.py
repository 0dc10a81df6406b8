"""The built-in metrics."""

import math
from functools import lru_cache, partial
from itertools import product

import numpy as np

from harness.core.interface import Array
from harness.metrics import mlcm
from harness.metrics.rare_classes import has_rare_class, macro_draws
from harness.metrics.registry import BLOCK, Metric, Samples, blocks, divide_or_draw, register, varied_classes


def accuracy(samples: Samples) -> Array:
    return samples.mean(samples.labels == samples.predicted)


def sensitivity(samples: Samples) -> Array:
    return samples.ratio(samples.labels & samples.predicted, samples.labels)


def specificity(samples: Samples) -> Array:
    return samples.ratio(~samples.labels & ~samples.predicted, ~samples.labels)


def f1(samples: Samples) -> Array:
    return samples.ratio(*_f1_terms(samples))


def _f1_terms(samples: Samples) -> tuple[Array, Array]:
    """What each sample adds to the numerator and the denominator of each class's F1."""
    return (samples.labels & samples.predicted) * np.uint8(2), samples.labels.astype(np.uint8) + samples.predicted


@lru_cache(maxsize=1)
def _mlcm_averages(samples: Samples) -> dict[str, Array]:
    """Cached, since nine metrics come from one matrix."""
    return mlcm.averages(*samples.total(mlcm.margins_by_record(samples.labels, samples.predicted)).swapaxes(0, 1))


def mlcm_average(key: str, samples: Samples) -> Array:
    return _mlcm_averages(samples)[key]


def macro_f1(samples: Samples) -> Array:
    """As in scikit-learn, a class that is neither present nor predicted scores 0."""
    numerators, denominators = samples.total(np.stack(_f1_terms(samples), axis=1)).swapaxes(0, 1)
    return (numerators / np.maximum(denominators, 1)).mean(axis=-1)


def auc(samples: Samples) -> Array:
    """The macro AUROC. It is defined only if every class has one, since a mean over fewer is another quantity."""
    if samples.is_resampled and varied_classes(samples.labels).all() and has_rare_class(samples):
        return macro_draws(samples)
    by_class = np.transpose([class_auc(samples, column) for column in range(samples.labels.shape[1])])
    # Summed exactly, as published scores are given to the last digit.
    return np.array(list(map(math.fsum, by_class.tolist()))) / by_class.shape[1]


def class_auc(samples: Samples, column: int) -> Array:
    """The chance that a positive sample outranks a negative one, with ties counting half."""
    (labels, probabilities), weights = samples.by_class[column], samples.weights
    values, ordered = probabilities[labels], np.sort(probabilities[~labels])
    if not (support := min(len(values), len(ordered))):
        return np.full(weights.shape[1], np.nan)
    # A positive wins half a pair for each negative before its left place, and half for each before its right place.
    places = np.concatenate([ordered.searchsorted(values, "left"), ordered.searchsorted(values, "right")])
    area = places.sum() / (2 * len(values) * len(ordered))
    if not samples.is_resampled:
        return np.array([area])
    positives, negatives = np.flatnonzero(labels), np.flatnonzero(~labels)
    negatives = negatives[np.argsort(probabilities[negatives])]
    order, start = np.argsort(places), 0
    places, owners = places[order], np.tile(positives, 2)[order]
    below, half_wins = np.zeros((BLOCK + 1, weights.shape[1]), np.int32), np.zeros(weights.shape[1], np.int64)
    for block in blocks(negatives):
        # Row by row this is vectorised, and `cumsum` along the first axis is not.
        for place, row in enumerate(weights[block].astype(np.int32)):
            np.add(below[place], row, out=below[place + 1])
        for here in blocks(np.arange(*np.searchsorted(places, [start, start + len(block)], "right"))):
            half_wins += (below[places[here] - start] * weights[owners[here]]).sum(axis=0, dtype=np.int64)
        below[0], start = below[len(block)], start + len(block)
    drawn = sum(weights[rows].sum(axis=0, dtype=np.int32) for rows in blocks(positives))
    return divide_or_draw(half_wins, 2.0 * drawn * below[0], area, support, seed=column)


_ordinal = partial(Metric, ordinal=True)
# Scores are listed in this order.
register(_ordinal("accuracy", "Accuracy", accuracy, ["binary"]))
register(_ordinal("sensitivity", "Sensitivity", sensitivity, ["binary"]))
register(_ordinal("specificity", "Specificity", specificity, ["binary"]))
register(_ordinal("f1", "F1", f1, ["binary"], tolerance=0.02))
for measure, average in product(("precision", "recall", "F1"), ("", "_micro", "_weighted")):
    key, name = measure.lower() + average, f"MLCM {measure}" + (f" ({average[1:]})" if average else "")
    register(_ordinal(key, name, partial(mlcm_average, key), ["multi-label"], tolerance=0.02, shown_with="f1_macro"))
register(_ordinal("f1_macro", "Macro F1", macro_f1, ["multi-label"], tolerance=0.02))
register(_ordinal("auc", "AUC", auc, bounds=(0, 1)))
