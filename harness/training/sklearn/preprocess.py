"""Fits, applies and saves the transformer of a recipe's `preprocess`."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from harness.core.inputs import as_rows, shaped_like
from harness.core.interface import Array, Inputs
from harness.training.sklearn import estimators
from harness.training.sklearn.estimator_files import EstimatorFile


class Preprocess:
    """A transformer that gets each input as a row. Rows that keep their length get their shape back."""

    def __init__(self, transformer: Any) -> None:
        self.transformer, self._file = transformer, EstimatorFile("preprocess.skops", transformer)

    def fit(self, inputs: Inputs, labels: Array) -> Inputs:
        self.transformer.fit(_float_rows(inputs), estimators.targets(labels))
        return self.apply(inputs)

    def apply(self, inputs: Inputs) -> Inputs:
        rows = self.transformer.transform(given := _float_rows(inputs))
        rows = rows.toarray() if sparse.issparse(rows) else np.asarray(rows)
        return shaped_like(inputs, rows) if rows.shape == given.shape else rows

    def save(self, folder: Path) -> None:
        self._file.save(self.transformer, folder)

    def load(self, folder: Path) -> None:
        self.transformer = self._file.load(folder)


def _float_rows(inputs: Inputs) -> Array:
    """scikit-learn would turn pixels into float64, which takes twice the memory."""
    rows = as_rows(inputs)
    return rows.astype(np.result_type(rows, np.float32), copy=False)
