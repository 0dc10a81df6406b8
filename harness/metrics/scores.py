"""Scores predictions with the registered metrics, picks a search's winner, and summarises folds or seeds."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import TypeAlias

from harness.core.interface import Array
from harness.metrics.registry import Metric, Samples, get_metric, metrics_for, varied_classes
from harness.records.trial import LabelledIds, Part, Rankings, Trial
from harness.tasks import get_track
from harness.tasks.base import Track

# By the metric's key. A metric that the labels leave undefined is left out.
Scores: TypeAlias = dict[str, float]


def track_metric(track: Track, key: str) -> Metric:
    return get_metric(key, len(track.classes))


def metric_name(track: str, key: str) -> str:
    """The key `f1`, for example, is "F1" on a track with one class, and "MLCM F1" on a track with several."""
    return track_metric(get_track(track), key).name


def score(labels: Array, probabilities: Array, metrics: Iterable[Metric] | None = None) -> Scores:
    """Scores boolean labels and probabilities, both samples × classes, with `metrics` or all that apply."""
    samples = Samples(labels, probabilities)
    chosen = metrics_for(labels.shape[1]).values() if metrics is None else metrics
    values = {metric.key: float(metric.function(samples)[0]) for metric in chosen}
    return {key: value for key, value in values.items() if not math.isnan(value)}


def score_trial(trial: Trial, truth: dict[Part, LabelledIds], part: Part, only: Metric | None = None) -> Scores:
    """Validation scores only compare trials on the same labels, so an undefined one uses the classes that vary."""
    if part not in trial.predictions:
        return {}
    labels, probabilities = truth[part].array(), trial.predictions[part].array()
    metrics = [only] if only else list(metrics_for(labels.shape[1]).values())
    if isinstance(trial.predictions[part], Rankings):
        metrics = [metric for metric in metrics if metric.ordinal]
    scores = score(labels, probabilities, metrics)
    undefined = [metric for metric in metrics if metric.key not in scores]
    if undefined and part == "validation" and (varied := varied_classes(labels)).any():
        scores |= score(labels[:, varied], probabilities[:, varied], undefined)
    return scores


def objective(track: Track, validation: Scores) -> float | None:
    """What a search maximises: the track's objective metric, negated if lower is better."""
    metric = track_metric(track, track.objective)
    return metric.sign * validation[metric.key] if metric.key in validation else None


def best_trial(trials: Sequence[Trial], objectives: Sequence[float | None]) -> Trial | None:
    """A search's winner: the first on a tie, and none if every trial failed."""
    finished = [row for row, trial in enumerate(trials) if trial.status != "failed"]
    return trials[max(finished, key=lambda row: merit(trials[row], objectives[row]))] if finished else None


def merit(trial: Trial, objective: float | None) -> tuple[bool, float]:
    """Of two trials in a search, the one with the higher is the better."""
    return not _predicts_nothing(trial), -math.inf if objective is None else objective


def mean(folds: Sequence[Scores]) -> Scores:
    """Leaves out a metric that any fold or seed lacks: a mean over the others would pass for the mean over all."""
    return {key: fmean(values) for key, values in _by_metric(folds).items()}


def deviation(folds: Sequence[Scores]) -> Scores:
    """The sample standard deviation of the metrics that have a `mean`, given two folds or seeds or more."""
    return {key: stdev(values) for key, values in _by_metric(folds).items() if len(values) > 1}


def _by_metric(folds: Sequence[Scores]) -> dict[str, list[float]]:
    shared = set.intersection(*map(set, folds)) if folds else set()
    return {key: [scores[key] for scores in folds] for key in sorted(shared)}


def _predicts_nothing(trial: Trial) -> bool:
    """NaN outputs are stored as zeros, whose accuracy or AUC could beat that of a weak model."""
    return trial.status == "diverged" and not any(values.array().any() for values in trial.predictions.values())
