"""How much each training sample counts in the loss."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from harness.core.errors import unknown
from harness.core.interface import Array


def by_class(class_weight: str | Mapping[Any, float], labels: Array, classes: Sequence[str]) -> Array:
    """Each sample's weight: the largest of its classes' weights. Having no class counts as a class of its own."""
    members = np.column_stack([labels > 0.5, ~(labels > 0.5).any(axis=1)])
    if isinstance(class_weight, str):
        if class_weight != "balanced":
            raise ValueError(f'class_weight must be "balanced" or a dict, not "{class_weight}".')
        counts = members.sum(axis=0)
        return (members * (counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1))).max(axis=1)
    # As in Keras and scikit-learn, the numbers of a binary task are its labels, and those of any other its columns.
    numbers: dict[Any, int] = {1: 0, 0: 1} if len(classes) == 1 else {column: column for column in range(len(classes))}
    columns, weights = {name: column for column, name in enumerate(classes)} | numbers, np.ones(len(classes) + 1)
    for name, weight in class_weight.items():
        if name not in columns:
            raise ValueError(f"class_weight: {unknown('class', name, classes)}")
        weights[columns[name]] = weight
    return (members * checked(weights, len(weights), "class_weight")).max(axis=1)


def checked(weights: Any, samples: int, source: str) -> Array:
    values = np.asarray(weights, np.float32)
    if values.size != samples:
        raise ValueError(f"{source} must give one weight for each of the {samples} samples, not shape {values.shape}.")
    if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise ValueError(f"The weights of {source} must be finite and not negative, and not all 0.")
    return values.reshape(samples)
