"""The samples on which a row was most sure, and wrong."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.metrics.registry import THRESHOLD
from harness.scoring.predictions import Predictions

_LISTED = 10


@dataclass(frozen=True)
class Mistake:
    id: str
    # The class that it is most wrong about, and the mean of the seeds' probabilities of that class.
    label: str
    probability: float
    true_labels: list[str]


def worst_mistakes(predictions: Predictions, classes: Sequence[str]) -> dict[str, list[Mistake]]:
    """The worst first. A sample is in each list once at most."""
    labels, probabilities = predictions.labels, predictions.probabilities.mean(axis=0)
    predicted, names = probabilities > THRESHOLD, np.array(classes)
    found = {}
    for kind, wrong, badness in (
        ("false_negatives", labels & ~predicted, -probabilities),
        ("false_positives", ~labels & predicted, probabilities),
    ):
        errors = np.where(wrong, badness, -np.inf)
        rows = np.argsort(-errors.max(axis=1), kind="stable")[:_LISTED]
        found[kind] = [
            Mistake(
                str(predictions.ids[row]),
                classes[column],
                float(probabilities[row, column]),
                names[labels[row]].tolist(),
            )
            for row, column in zip(rows, errors[rows].argmax(axis=1), strict=True)
            if wrong[row, column]
        ]
    return found
