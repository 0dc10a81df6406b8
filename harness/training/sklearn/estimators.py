"""Fits any scikit-learn classifier to any track's labels, and reads probabilities from it."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.dummy import DummyClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from harness.core.interface import Array

NO_PROBABILITIES = "The estimator has no predict_proba or decision_function. Choose a classifier, or define predict."


class OnePerClass:
    """A fitted copy of an estimator for each column of the labels. An entry's own `predict` gets it as the model."""

    def __init__(self, estimators: list[Any]) -> None:
        self.estimators_ = estimators

    def predict_proba(self, rows: Array) -> Array:
        return np.column_stack([probabilities(estimator, rows, 1) for estimator in self.estimators_])


def targets(labels: Array) -> Array:
    return labels[:, 0].astype(int) if labels.shape[1] == 1 else labels.astype(int)


def fit(estimator: Any, rows: Array, labels: Array, weights: Array | None, needed_columns: int) -> Any:
    """The fitted estimator, or a `OnePerClass` for the first columns if it takes one label at a time."""
    if labels.shape[1] == 1:
        return _fitted(estimator, rows, labels, weights)
    if not _says_one_label(estimator):
        # Tags are silent on an entry's own classes, on wrappers, and on the earlier steps of a pipeline.
        try:
            return _fitted(estimator, rows, labels, weights)
        except (ValueError, IndexError, TypeError, NotImplementedError) as error:
            print(f"The estimator does not take several labels at once, so each class gets a copy of it: {error}")
    estimator = _unwrapped(estimator)

    def for_class(column: Array) -> Any:
        # Most estimators refuse labels that are all alike.
        return _fitted(clone(estimator, safe=False) if np.ptp(column) else DummyClassifier(), rows, column, weights)

    return OnePerClass([for_class(labels[:, [column]]) for column in range(needed_columns)])


def _fitted(estimator: Any, rows: Array, labels: Array, weights: Array | None) -> Any:
    estimator.fit(rows, targets(labels), **{} if weights is None else {weight_parameter(estimator): weights})
    return estimator


def _unwrapped(estimator: Any) -> Any:
    """Without scikit-learn's own wrapper for one model a class, which has failed on the weights or on a class."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        estimator.steps = [*estimator.steps[:-1], (name, _unwrapped(last))]
    return estimator.estimator if type(estimator) in (OneVsRestClassifier, MultiOutputClassifier) else estimator


def _says_one_label(estimator: Any) -> bool:
    while isinstance(estimator, Pipeline):
        estimator = estimator.steps[-1][1]
    if not type(estimator).__module__.startswith("sklearn.") or isinstance(estimator, MetaEstimatorMixin):
        return False
    tags = get_tags(estimator)
    return bool(tags.classifier_tags) and not (tags.classifier_tags.multi_label or tags.target_tags.multi_output)


def weight_parameter(estimator: Any) -> str:
    """The argument of `fit` that takes sample weights to the last step of a pipeline, or through a search."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{weight_parameter(last)}"
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    # These hand further arguments on to the estimators in them.
    if isinstance(estimator, MetaEstimatorMixin) and isinstance(getattr(estimator, "estimator", None), BaseEstimator):
        return weight_parameter(estimator.estimator)
    if isinstance(estimator, MetaEstimatorMixin) and hasattr(estimator, "estimators"):
        members = {weight_parameter(member) for _, member in estimator.estimators if member != "drop"}
        if members == {"sample_weight"}:
            return "sample_weight"
    raise TypeError(
        f"{type(estimator).__name__} cannot be given sample weights, so the recipe's weights would be ignored. "
        "Remove them, or choose another estimator."
    )


def probabilities(estimator: Any, rows: Array, columns: int) -> Array:
    """For an estimator that was fitted to labels with so many columns."""
    if not hasattr(estimator, "predict_proba"):
        if not hasattr(estimator, "decision_function"):
            raise TypeError(NO_PROBABILITIES)
        return _squashed(estimator.decision_function(rows))
    # scikit-learn gives one table for a binary target, and a list of them or one column a class for several.
    output = estimator.predict_proba(rows)
    if isinstance(output, list):
        return np.column_stack([_positive(*pair) for pair in zip(output, estimator.classes_, strict=True)])
    if columns > 1 or np.ndim(output) == 1:
        return np.asarray(output)
    return _positive(output, getattr(estimator, "classes_", np.arange(2)[-output.shape[1] :]))


def _squashed(scores: Array) -> Array:
    """Keeps their order, and puts the boundary at 0.5. In float32, a sigmoid would tie all scores above 17."""
    return 0.5 + 0.5 * scores / (1 + np.abs(scores))


def _positive(table: Array, classes: Array) -> Array:
    return np.asarray(table)[:, np.asarray(classes) == 1].sum(axis=1)
