"""The multi-label confusion matrix of Heydarian, Doyle and Samavi (2022)."""

import numpy as np

from harness.interface import Array


def confusion_matrix(true: Array, predicted: Array) -> Array:
    """Rows are true labels then "no true label"; columns are predicted labels then "no predicted label"."""
    true, predicted = _with_none_label(true), _with_none_label(predicted)
    hits = true & predicted
    missed, false = true & ~predicted, predicted & ~true
    missed[:, -1] = false[:, -1] = False
    # False predictions are charged to the missed labels or, where nothing was missed, to every true label.
    charged = np.where(missed.any(axis=1, keepdims=True), missed, true)
    matrix = np.diag(hits.sum(axis=0)) + charged.T.astype(int) @ false
    matrix[:, -1] += missed[~false.any(axis=1)].sum(axis=0)
    return np.asarray(matrix)


def averages(matrix: Array) -> dict[str, float]:
    """Macro precision, recall and F1 under their plain names, and the micro and weighted ones."""
    hits, rows, columns = np.diag(matrix), matrix.sum(axis=1), matrix.sum(axis=0)
    counted = slice(None) if rows[-1] else slice(-1)
    by_label = {
        "precision": hits / np.maximum(columns, 1),
        "recall": hits / np.maximum(rows, 1),
        "f1": 2 * hits / np.maximum(rows + columns, 1),
    }
    scores = {}
    for name, values in by_label.items():
        scores[name] = float(values[counted].mean())
        scores[f"{name}_micro"] = float(hits.sum() / matrix.sum())
        scores[f"{name}_weighted"] = float(np.average(values, weights=rows))
    return scores


def _with_none_label(labels: Array) -> Array:
    return np.column_stack([labels.astype(bool), ~labels.any(axis=1)])
