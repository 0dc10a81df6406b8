"""Each statistic of a report against scikit-learn or SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve

from harness.analysis.calibration import calibration
from harness.analysis.classes import average_precision
from harness.analysis.mistakes import worst_mistakes
from harness.analysis.subgroups import subgroup_scores
from harness.analysis.thresholds import operating_point, thresholds_for, wilson_interval
from harness.scoring.predictions import Predictions, pooled
from harness.tasks import get_task

CLASSES = ("a", "b", "c")


def made_up(samples=200, seeds=2, seed=0):
    """Two samples a patient, and probabilities with many ties, some of them on the edges of bins."""
    rng = np.random.default_rng(seed)
    labels = rng.random((samples, 3)) < (0.5, 0.3, 0.1)
    probabilities = (0.3 * labels + rng.normal(0.35, 0.25, (seeds, samples, 3))).clip(0, 1).round(2)
    ids = np.array([f"{seed}-{row}" for row in range(samples)], object)
    return Predictions(ids, np.repeat(ids[::2], 2), labels, probabilities)


def columns(found):
    return [[(found.labels[:, column], values[:, column]) for values in found.probabilities] for column in range(3)]


def test_average_precision_is_scikit_learns_with_ties():
    pairs = [pair for by_seed in columns(made_up()) for pair in by_seed]
    for pair in [*pairs, (pairs[0][0], np.full(200, 0.3))]:
        assert average_precision(*pair) == pytest.approx(metrics.average_precision_score(*pair))


def test_calibration_scores_each_class_and_seed_alone():
    def ece(labels, values):
        observed, predicted = calibration_curve(labels, values, n_bins=10)
        counts = np.histogram(-values, -np.linspace(0, 1, 11)[::-1])[0][::-1]
        return np.average(abs(observed - predicted), weights=counts[counts > 0])

    given = made_up()
    found = calibration(given, CLASSES)
    for name, by_seed in zip(CLASSES, columns(given), strict=True):
        labels, of_class = by_seed[0][0], found.classes[name]
        assert of_class.brier == pytest.approx(np.mean([metrics.brier_score_loss(*pair) for pair in by_seed]))
        assert of_class.ece == pytest.approx(np.mean([ece(*pair) for pair in by_seed]))
        assert of_class.constant_brier == pytest.approx(metrics.brier_score_loss(labels, np.full(200, labels.mean())))
    assert found.ece == pytest.approx(np.mean([of_class.ece for of_class in found.classes.values()]))
    everything = np.tile(given.labels.ravel(), 2), given.probabilities.ravel()
    assert found.brier == pytest.approx(metrics.brier_score_loss(*everything))
    curve = np.array([(point.observed, point.predicted) for point in found.reliability]).T
    assert curve == pytest.approx(np.array(calibration_curve(*everything, n_bins=10)))
    assert sum(point.samples for point in found.reliability) == 600


@pytest.mark.parametrize("specificity", [0.01, 0.55, 0.9, 1])
def test_a_threshold_is_the_most_sensitive_point_of_the_roc_curve_that_has_the_specificity(specificity):
    given = made_up()
    for thresholds, by_seed in zip(thresholds_for(given, specificity).T, columns(given), strict=True):
        for threshold, (labels, values) in zip(thresholds, by_seed, strict=True):
            false, true, _ = metrics.roc_curve(labels, values, drop_intermediate=False)
            assert metrics.recall_score(labels, values > threshold) == true[false <= 1 - specificity + 1e-12].max()
            assert metrics.recall_score(~labels, values <= threshold) >= specificity


def test_each_fold_and_seed_is_tested_at_its_own_threshold():
    validation, test = {"x": made_up(seed=1), "y": made_up(seeds=3, seed=2)}, {"x": made_up(), "y": made_up(60, 3, 3)}
    validation["y"].labels[:, 2] = True
    found = operating_point(validation, test, CLASSES, 0.8)
    for column, (name, point) in enumerate(found.classes.items()):
        assert list(point.thresholds) == (["x"] if name == "c" else ["x", "y"])
        labels, calls, weights = [], [], []
        for fold in point.thresholds:
            by_seed = zip(columns(validation[fold])[column], columns(test[fold])[column], strict=True)
            for (known, chosen_on), (truth, values) in by_seed:
                labels += list(truth)
                calls += list(values > np.quantile(chosen_on[~known], 0.8, method="inverted_cdf"))
                weights += [1 / len(test[fold].probabilities)] * len(truth)
        expected = metrics.recall_score(labels, calls, average=None, sample_weight=weights)
        assert [point.specificity, point.sensitivity] == pytest.approx(expected)
    patients = len(set(test["x"].patients[test["x"].labels[:, 2]]))
    assert point.sensitivity_interval == wilson_interval(point.sensitivity, patients)


@pytest.mark.parametrize(("right", "count"), [(0, 1), (2, 2), (7, 10), (812, 963)])
def test_wilsons_interval_is_scipys(right, count):
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert wilson_interval(right / count, count) == pytest.approx(expected, abs=1e-6)


def test_a_subgroup_is_scored_on_the_classes_that_it_has_and_is_told_to_be_too_small():
    whole = pooled([made_up(), made_up(100, seed=1)])
    lacks_c = ~whole.labels[:, 2] & (np.arange(300) < 150)
    device = np.where(lacks_c, "old", "new").astype(object)
    device[-5:-1], device[-1] = None, "once"
    table = pd.DataFrame({"device": device, "sex": None}, whole.ids)
    found = subgroup_scores(whole, table.iloc[::-1], "own")
    assert {kind: list(groups) for kind, groups in found.items()} == {"device": ["new", "old", "once", "unknown"]}
    new, old, once, unknown = found["device"].values()

    def auc(rows):
        return np.mean([metrics.roc_auc_score(whole.labels[rows, :2], seed[rows, :2]) for seed in whole.probabilities])

    assert (old.auc, old.overall_auc) == pytest.approx((auc(lacks_c), auc(slice(None))))
    assert (old.classes, old.samples, old.patients) == (2, lacks_c.sum(), len(set(whole.patients[lacks_c])))
    assert [group.too_small for group in (new, old, once, unknown)] == [False, False, True, True]
    assert (once.auc, once.interval, unknown.samples) == (None, None, 4)


def test_a_band_holds_its_lower_limit_and_any_fault_makes_a_signal_noisy():
    table = pd.DataFrame({"age": [39.9, 40, 75, None], "burst_noise": [0, 1, 0, 0], "static_noise": [0, 0, 0, 1]})
    groups = get_task("ecg").subgroups(table)
    assert groups["age"].dropna().tolist() == ["under 40", "40 to under 60", "75 and over"]
    assert groups["signal_quality"].tolist() == ["clean", "noisy", "clean", "noisy"]


def test_the_worst_mistakes_are_wrong_and_name_each_sample_once():
    labels = np.array([[1, 1, 0], [1, 0, 0], [0, 0, 1], [0, 1, 0]], bool)
    mean = np.array([[0.3, 0.2, 0.1], [0.9, 0.5, 0.1], [0.7, 0.9, 0.1], [0.1, 0.5, 0.6]])
    ids = np.array(list("wxyz"), object)
    found = worst_mistakes(Predictions(ids, ids, labels, np.array([mean - 0.0625, mean + 0.0625])), CLASSES)
    listed = {kind: [(mistake.id, mistake.label) for mistake in mistakes] for kind, mistakes in found.items()}
    assert listed["false_negatives"] == [("y", "c"), ("w", "b"), ("z", "b")]
    assert listed["false_positives"] == [("y", "b"), ("z", "c")]
    assert (found["false_negatives"][1].probability, found["false_negatives"][1].true_labels) == (0.2, ["a", "b"])
