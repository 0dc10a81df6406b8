"""Scores a row against patients' confirmed diagnoses, for a task whose labels are only ratings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness.metrics.bootstrap import Estimate, Interval, estimate, patient_weights
from harness.scoring.predictions import by_fold, pooled
from harness.scoring.results import ScoredResult
from harness.tasks import get_task


@dataclass(frozen=True)
class DiagnosisScore:
    auc: float
    interval: Interval
    patients: int
    # Those of the patients who have the disease.
    positives: int


def diagnosis_score(seeds: Sequence[ScoredResult]) -> DiagnosisScore | None:
    """A diagnosis locates no sample, so a patient is scored by the highest of their out-of-fold predictions.

    It is None unless the scored patients include one with the disease and one without.
    """
    track = seeds[0].track
    if len(track.classes) > 1 or not (diagnoses := get_task(track.task).diagnoses()):
        return None
    predictions = pooled(by_fold(seeds, track.scored).values())
    by_seed = pd.DataFrame(predictions.probabilities[..., 0].T, predictions.patients)
    highest = by_seed[by_seed.index.isin(diagnoses)].groupby(level=0).max()
    labels = np.array([diagnoses[patient] for patient in highest.index], bool)[:, None]
    if labels.all() or not labels.any():
        return None
    weights = patient_weights(track.task, highest.index.tolist())
    auc = Estimate.mean([estimate("auc", labels, values[:, None], weights) for values in highest.to_numpy().T])
    return DiagnosisScore(auc.value, auc.interval, len(labels), int(labels.sum()))
