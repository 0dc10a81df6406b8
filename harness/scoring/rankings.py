"""What a result keeps of the points that its search tried. The run's own trials keep all of their predictions."""

import numpy as np

from harness.bundle import Result
from harness.core.interface import Array
from harness.metrics.registry import THRESHOLD
from harness.metrics.scores import track_metric
from harness.records.trial import Rankings, Trial
from harness.tasks import track_of

# Searches on up to this many classes are small enough to keep whole, and their results' seals must stay as they are.
_MOST_CLASSES_KEPT_WHOLE = 5


def as_searched(trial: Trial, result: Result) -> Trial:
    """Without test predictions, which would only tempt a choice by them. With many classes, it has only rankings."""
    track, values = track_of(result.experiment), trial.predictions.get("validation")
    only_chooses = track.scored == "test" and track_metric(track, track.objective).ordinal
    if values and only_chooses and values.columns > _MOST_CLASSES_KEPT_WHOLE and not isinstance(values, Rankings):
        values = rankings_of(result.truth[trial.spec.split]["validation"].array(), values.array())
    return trial.model_copy(update={"predictions": {"validation": values} if values else {}})


def rankings_of(labels: Array, probabilities: Array) -> Rankings:
    """They give exactly the same AUC and average precision, and predict the same classes for each sample."""
    predicted = probabilities > THRESHOLD
    levels = np.transpose([_levels(*columns) for columns in zip(labels.T, probabilities.T, predicted.T, strict=True)])
    # Only the predictions of a trial that predicts nothing stay 0.
    return Rankings.of(levels + probabilities.any() + predicted * 2**31)


def _levels(labels: Array, probabilities: Array, predicted: Array) -> Array:
    """One class's ranks, in which negatives tie unless a positive or the threshold lies between them."""
    distinct, places = np.unique(probabilities, return_inverse=True)
    has_positive = np.bincount(places, labels) > 0
    rises = has_positive[1:] | has_positive[:-1] | np.diff(distinct > THRESHOLD)
    levels = np.append(0, rises.cumsum())[places]
    # Samples with the same label and decision can trade levels, and sorted levels compress to almost nothing.
    kinds = 2 * labels + predicted
    levels[np.argsort(kinds, kind="stable")] = levels[np.lexsort((levels, kinds))]
    return levels
