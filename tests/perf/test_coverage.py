"""How often 95% intervals hold the true AUC, in simulations with rare classes."""

import numpy as np
import pytest
from scipy import stats

from harness.metrics.bootstrap import ALPHA, class_estimates, estimate, patient_counts
from harness.tasks import get_track

SAMPLES, RESAMPLES = 300, 400
# How far a positive lies above the negatives, in standard deviations, in a rare and in a common class; and the share
# of positives that look like negatives.
MODELS = {
    "AUC 0.76": (1, 1, 0),
    "AUC 0.95": (2.33, 2.33, 0),
    "AUC 0.94, blind to a tenth": (3.5, 3.5, 0.1),
    "AUC 0.76 below 5 positives, else 0.97": (1, 2.6, 0),
}
every_model = pytest.mark.parametrize("model", MODELS)


def simulate(model, positives, rng):
    """Labels, the predictions of two equally good models, and each class's true AUC."""
    rare, common, blind = MODELS[model]
    shift, labels = np.where(positives < 5, rare, common), rng.random((SAMPLES, len(positives))).argsort(0) < positives
    shared = labels * shift * (rng.random(labels.shape) >= blind) + 0.8 * rng.normal(size=labels.shape)
    first, second = shared + 0.6 * rng.normal(size=(2, *labels.shape))
    return labels, first, second, (1 - blind) * stats.norm.cdf(shift / np.sqrt(2)) + blind / 2


@every_model
def test_macro_auc(model, note, tiny):
    """The positives are those of `ecg-all`, up to half the samples."""
    positives = get_track("ecg-all").scored_samples["official"].array().sum(axis=0).clip(max=SAMPLES // 2)
    rng, weights, outcomes = np.random.default_rng(0), patient_counts(SAMPLES, RESAMPLES), []
    for _ in range(2 if tiny else 200):
        labels, *predictions, truth = simulate(model, positives, rng)
        first, second = (estimate("auc", labels, values, weights) for values in predictions)
        low, high = first.interval
        outcomes.append((low <= truth.mean() <= high, (first - second).p_value < ALPHA))
    covered, separated = np.mean(outcomes, axis=0)
    note(model=model, positives="ecg-all", covered=covered, falsely_separated=separated)
    assert tiny or covered >= 0.9


@every_model
def test_one_class(model, note, tiny):
    rng, weights = np.random.default_rng(0), patient_counts(SAMPLES, RESAMPLES)
    for positives in (1, 2, 3, 5, 10, 20, 50):
        labels, *predictions, truth = simulate(model, np.full(2 if tiny else 400, positives), rng)
        first, second = (class_estimates(labels, values, weights) for values in predictions)
        covered = np.mean([low <= truth[0] <= high for low, high in (found.interval for found in first.values())])
        separated = np.mean([(first[column] - second[column]).p_value < ALPHA for column in first])
        note(model=model, positives=positives, covered=covered, falsely_separated=separated)
        assert tiny or covered >= 0.9
