"""Whether predicted probabilities are as high as the rates that they predict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.core.interface import Array
from harness.scoring.predictions import Predictions

BINS = 10


@dataclass(frozen=True)
class Bin:
    """A point of a reliability plot."""

    predicted: float
    observed: float
    # How many predictions a seed has in it, on average.
    samples: float


@dataclass(frozen=True)
class ClassCalibration:
    brier: float
    ece: float
    # The Brier score of always predicting the share of positives.
    constant_brier: float
    reliability: list[Bin]


@dataclass(frozen=True)
class Calibration(ClassCalibration):
    """The scores are means over the classes, so that one class's excess cannot cancel another's shortfall."""

    classes: dict[str, ClassCalibration]


def calibration(predictions: Predictions, classes: Sequence[str]) -> Calibration:
    """Each seed is scored alone, since their mean probability is that of an ensemble."""
    labels, probabilities = predictions.labels, predictions.probabilities
    brier, constant = np.square(probabilities - labels).mean(axis=(0, 1)), labels.var(axis=0)
    totals = np.array([_bin_totals(labels, values) for values in probabilities])
    ece = np.abs(totals[..., 0] - totals[..., 1]).sum(axis=2).mean(axis=0) / len(labels)
    by_class = totals.mean(axis=0)
    each = map(ClassCalibration, brier.tolist(), ece.tolist(), constant.tolist(), map(_bins, by_class))
    return Calibration(
        brier=float(brier.mean()),
        ece=float(ece.mean()),
        constant_brier=float(constant.mean()),
        reliability=_bins(by_class.sum(axis=0)),
        classes=dict(zip(classes, each, strict=True)),
    )


def _bin_totals(labels: Array, probabilities: Array) -> Array:
    """Classes × bins × (sum of probabilities, positives, samples). A bin includes its upper edge."""
    classes = labels.shape[1]
    cells = np.linspace(0, 1, BINS + 1)[1:-1].searchsorted(probabilities) + BINS * np.arange(classes)
    sums = [
        np.bincount(cells.ravel(), terms, classes * BINS) for terms in (probabilities.ravel(), labels.ravel(), None)
    ]
    return np.stack(sums, axis=-1).reshape(classes, BINS, -1)


def _bins(totals: Array) -> list[Bin]:
    return [Bin(total / count, positives / count, count) for total, positives, count in totals.tolist() if count]
