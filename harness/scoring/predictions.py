"""A row's stored predictions as arrays, by fold or with the folds joined."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness.core.interface import Array
from harness.records.trial import Part
from harness.scoring.results import ScoredResult


@dataclass(frozen=True)
class Predictions:
    ids: Array
    patients: Array
    # Samples × classes.
    labels: Array
    # Seeds × samples × classes.
    probabilities: Array

    def select(self, rows: Array) -> "Predictions":
        return Predictions(self.ids[rows], self.patients[rows], self.labels[rows], self.probabilities[:, rows])

    def count_patients(self, marked: Array) -> Array:
        """For each class, how many patients have a sample that is marked. `marked` is samples × classes."""
        patients, (rows, columns) = pd.factorize(self.patients)[0], np.nonzero(marked)
        found = np.zeros(marked.shape, bool)
        found[patients[rows], columns] = True
        return np.count_nonzero(found, axis=0)


def by_fold(seeds: Sequence[ScoredResult], part: Part) -> dict[str, Predictions]:
    """It leaves out a fold unless every seed has predicted that part of it."""
    stored, truths = defaultdict(list), {}
    for seed in seeds:
        for trial in seed.result.evaluation:
            stored[trial.spec.split].append(trial.predictions.get(part))
            truths[trial.spec.split] = seed.result.truth[trial.spec.split].get(part)
    folds = {}
    for name, truth in truths.items():
        if truth and all(stored[name]):
            probabilities = np.array([values.array() for values in stored[name] if values], float)
            ids, patients = np.array(truth.ids, object), np.array(truth.patients, object)
            folds[name] = Predictions(ids, patients, truth.array(), probabilities)
    return folds


def pooled(folds: Collection[Predictions]) -> Predictions:
    """Folds that come from variants with fewer seeds repeat those, so that each fold's seeds count equally."""
    seeds = math.lcm(*(len(fold.probabilities) for fold in folds))
    repeated = [np.tile(fold.probabilities, (seeds // len(fold.probabilities), 1, 1)) for fold in folds]
    return Predictions(
        np.concatenate([fold.ids for fold in folds]),
        np.concatenate([fold.patients for fold in folds]),
        np.concatenate([fold.labels for fold in folds]),
        np.concatenate(repeated, axis=1),
    )
