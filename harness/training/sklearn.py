"""Trains scikit-learn estimators, and fits the transformer of a recipe's `preprocess`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from harness.core.inputs import as_rows, shaped_like
from harness.core.interface import Array, Inputs, Recipe
from harness.training.trainer import Description, History, Trainer

if TYPE_CHECKING:
    from harness.training.worker import TrialContext


class SklearnTrainer(Trainer):
    models = "a scikit-learn estimator"

    @staticmethod
    def takes(model: Any, engine: str) -> bool:
        return hasattr(model, "fit")

    @staticmethod
    def check(model: Any, recipe: Recipe, augments: bool) -> None:
        if augments:
            raise TypeError("augment acts on Keras batches, so it would do nothing for an estimator. Remove it.")

    def fit(self, context: "TrialContext") -> History:
        inputs, labels = context.training_data()
        context.validation_data()  # A leak is refused before the time to train is spent.
        self.model.fit(as_rows(inputs), _targets(labels))
        return {}

    def predict(self, inputs: Inputs) -> Array:
        """scikit-learn gives one table for a binary target, and a list of them or one column a class for several."""
        output = self.model.predict_proba(as_rows(inputs))
        if isinstance(output, list):
            return np.column_stack([_positive(*pair) for pair in zip(output, self.model.classes_, strict=True)])
        return _positive(output, self.model.classes_) if output.shape[1] <= 2 else np.asarray(output)

    def model_inputs(self, inputs: Inputs) -> Array:
        return as_rows(inputs)

    def save(self, folder: Path) -> None:
        _dump(self.model, folder / "model.skops")

    def load(self, folder: Path) -> None:
        self.model = _load(folder / "model.skops")

    def describe(self) -> Description:
        return Description("scikit-learn", "float64", {"balance": self.recipe.balance})

    def find_mistake(self, context: "TrialContext") -> str | None:
        predicts = context.own_predict or hasattr(self.model, "predict_proba")
        return None if predicts else "The estimator has no predict_proba. Choose one that has, or define predict."


TRAINERS = [SklearnTrainer]


class Preprocess:
    """A transformer that gets each input as a row. Rows that keep their length get their shape back."""

    def __init__(self, transformer: Any) -> None:
        self.transformer = transformer

    def fit(self, inputs: Inputs, labels: Array) -> Inputs:
        self.transformer.fit(_float_rows(inputs), _targets(labels))
        return self.apply(inputs)

    def apply(self, inputs: Inputs) -> Inputs:
        rows = self.transformer.transform(given := _float_rows(inputs))
        rows = rows.toarray() if sparse.issparse(rows) else np.asarray(rows)
        return shaped_like(inputs, rows) if rows.shape == given.shape else rows

    def save(self, folder: Path) -> None:
        _dump(self.transformer, folder / "preprocess.skops")

    def load(self, folder: Path) -> None:
        self.transformer = _load(folder / "preprocess.skops")


def _dump(estimator: Any, path: Path) -> None:
    import skops.io

    skops.io.dump(estimator, path)


def _load(path: Path) -> Any:
    import skops.io

    # A forged tree could crash `predict`, but runs no code. The entry's own code has been run already.
    return skops.io.load(path, trusted=["sklearn.tree._tree.Tree"])


def _float_rows(inputs: Inputs) -> Array:
    """scikit-learn would turn pixels into float64, which takes twice the memory."""
    rows = as_rows(inputs)
    return rows.astype(np.result_type(rows, np.float32), copy=False)


def _targets(labels: Array) -> Array:
    return labels[:, 0].astype(int) if labels.shape[1] == 1 else labels.astype(int)


def _positive(table: Array, classes: Array) -> Array:
    return np.asarray(table[:, classes == 1].sum(axis=1))
