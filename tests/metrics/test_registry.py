"""The contract that every metric meets, and what a new one gets by being registered."""

import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from sklearn import metrics as sk

import harness
from harness.core.errors import InputError
from harness.metrics import classification, mlcm
from harness.metrics.bootstrap import patient_counts, resampled, weights_of
from harness.metrics.registry import METRICS, Metric, Samples, register
from harness.metrics.scores import score
from harness.report import write_leaderboard
from harness.scoring.unfinished import Unfinished


def brier(samples):
    return samples.mean(np.square(samples.probabilities - samples.labels))


BRIER = Metric("brier", "Brier score", brier, higher_is_better=False)
CLASSES = {"binary": 1, "multi-label": 3}


def thresholded(function, **options):
    return lambda labels, probabilities: function(labels, probabilities > 0.5, **options)


def of_mlcm(measure, average, labels, probabilities):
    """scikit-learn's average over one pair of labels for each count in the matrix."""
    matrix = mlcm.confusion_matrix(labels, probabilities > 0.5)
    true, predicted = np.indices(matrix.shape).reshape(2, -1)
    # The macro average leaves out an empty row of no true label.
    rows = range(len(matrix) - (average == "macro" and not matrix[-1].any()))
    return measure(true, predicted, labels=rows, average=average, sample_weight=matrix.ravel(), zero_division=0)


SCIKIT_LEARN = {
    ("binary", "accuracy"): thresholded(sk.accuracy_score),
    ("binary", "sensitivity"): thresholded(sk.recall_score),
    ("binary", "specificity"): thresholded(sk.recall_score, pos_label=0),
    ("binary", "f1"): thresholded(sk.f1_score),
    ("binary", "auc"): sk.roc_auc_score,
    ("binary", "brier"): sk.brier_score_loss,
    ("multi-label", "auc"): sk.roc_auc_score,
    ("multi-label", "brier"): sk.mean_squared_error,
    ("multi-label", "f1_macro"): thresholded(sk.f1_score, average="macro", zero_division=0),
} | {
    ("multi-label", key + suffix): partial(of_mlcm, measure, average)
    for key, measure in [("precision", sk.precision_score), ("recall", sk.recall_score), ("f1", sk.f1_score)]
    for suffix, average in [("", "macro"), ("_micro", "micro"), ("_weighted", "weighted")]
}


def cases(keep=lambda shape, key: True):
    return pytest.mark.parametrize(
        ("shape", "metric"),
        [
            pytest.param(shape, metric, id=f"{shape}-{key}")
            for shape, metrics in METRICS.items()
            for key, metric in ({BRIER.key: BRIER} | metrics).items()
            if keep(shape, key)
        ],
    )


every_metric, in_scikit_learn = cases(), cases(lambda *case: case in SCIKIT_LEARN)


def random_predictions(shape, samples, seed=0, decimals=1):
    """Better than chance, with both labels in each class. They are rounded, for ties."""
    rng = np.random.default_rng(seed)
    labels = rng.random((samples, CLASSES[shape])) < 0.4
    labels[0], labels[1] = True, False
    return labels, special.expit(labels + rng.normal(size=labels.shape) - 0.5).round(decimals)


def value_of(metric, labels, probabilities):
    return score(labels, probabilities, [metric]).get(metric.key)


def repeated_rows(weights):
    return [np.repeat(np.arange(len(column)), column) for column in weights.T]


@in_scikit_learn
@settings(max_examples=20)
@given(seed=st.integers(0, 2**32 - 1))
def test_a_score_is_scikit_learns(shape, metric, seed):
    labels, probabilities = random_predictions(shape, 40, seed)
    expected = SCIKIT_LEARN[shape, metric.key](labels, probabilities)
    assert value_of(metric, labels, probabilities) == pytest.approx(expected, abs=1e-12)


@cases(lambda *case: case in SCIKIT_LEARN and case[1] != "auc" and case[0] == "multi-label")
def test_a_class_that_is_neither_present_nor_predicted_counts_as_in_scikit_learn(shape, metric):
    labels, probabilities = random_predictions(shape, 40)
    labels[:, 2], probabilities[:, 2] = False, 0
    expected = SCIKIT_LEARN[shape, metric.key](labels, probabilities)
    assert value_of(metric, labels, probabilities) == pytest.approx(expected, abs=1e-12)


@every_metric
def test_a_weighted_resample_scores_as_its_repeated_rows(shape, metric):
    # More samples than one block holds.
    (labels, probabilities), weights = random_predictions(shape, 1500), patient_counts(1500, 5)
    expected = [value_of(metric, labels[rows], probabilities[rows]) for rows in repeated_rows(weights)]
    assert metric.function(Samples(labels, probabilities, weights)) == pytest.approx(expected, abs=1e-12)


@pytest.mark.slow
@in_scikit_learn
def test_resamples_of_200_000_samples_score_as_in_scikit_learn(shape, metric):
    (labels, probabilities), weights = random_predictions(shape, 200_000, decimals=4), patient_counts(200_000, 2)
    expected = [SCIKIT_LEARN[shape, metric.key](labels[rows], probabilities[rows]) for rows in repeated_rows(weights)]
    assert metric.function(Samples(labels, probabilities, weights)) == pytest.approx(expected, abs=1e-12)


@cases(lambda _, key: key != "auc")
@pytest.mark.filterwarnings("error")
def test_a_rare_class_leaves_every_resample_a_score(shape, metric):
    (labels, probabilities), weights = random_predictions(shape, 60), patient_counts(60, 30)
    for rare, rare_label in [(1, True), (2, True), (1, False), (2, False)]:
        labels[:, 0] = (np.arange(60) < rare) == rare_label
        assert not weights[:rare].any(axis=0).all()
        draws = metric.function(Samples(labels, probabilities, weights))
        for draw, rows in zip(draws, repeated_rows(weights), strict=True):
            expected = value_of(metric, labels[rows], probabilities[rows])
            assert 0 <= draw <= 1 if expected is None else draw == pytest.approx(expected)


@every_metric
def test_perfect_predictions_score_better_in_the_metrics_direction(shape, metric):
    labels, probabilities = random_predictions(shape, 200)
    assert metric.sign * (value_of(metric, labels, labels * 1.0) - value_of(metric, labels, probabilities)) > 0


@pytest.mark.parametrize(("classes", "key"), [(1, "no-such-metric"), (1, "precision"), (3, "accuracy")])
def test_an_unknown_metric_is_refused(classes, key):
    with pytest.raises(InputError, match=f"unknown metric '{key}'"):
        resampled(key, np.eye(4, classes, dtype=bool), np.eye(4, classes), patient_counts(4, 3))


def test_a_key_is_registered_once():
    with pytest.raises(ValueError, match="'auc' is registered already"):
        register(replace(BRIER, key="auc"))


@pytest.fixture
def brier_track(monkeypatch, registry, documented, tmp_path):
    """The lung track, ranked and searched by the manual's new metric, for which lower is better."""
    for shape, metrics in METRICS.items():
        monkeypatch.setitem(METRICS, shape, {key: metric for key, metric in metrics.items() if key != BRIER.key})
    exec(documented("A new metric"), dict(vars(classification)))
    lung = registry.get_track("lung")
    shutil.copy(lung.folds_folder / "lung.csv", tmp_path / "lung-brier.csv")
    registry.register_track(replace(lung, name="lung-brier", metric="brier", objective="brier", folds_folder=tmp_path))
    return "lung-brier"


def folds_of(result, part="test"):
    return {
        trial.spec.split: (result.truth[trial.spec.split][part].array(), trial.predictions[part].array().astype(float))
        for trial in result.evaluation
    }


def mean_brier(result, part="test"):
    return np.mean([sk.brier_score_loss(*fold) for fold in folds_of(result, part).values()])


def test_a_new_metric_is_scored_and_shown(brier_track, registry, noisy):
    folds = registry.get_track("lung").folds()
    predictions = noisy(1)(folds[["malignant"]])
    by_fold = [sk.brier_score_loss(fold["malignant"], predictions.loc[fold.index]) for _, fold in folds.groupby("fold")]
    found = harness.score("lung", predictions)
    assert found.metrics["brier"] == pytest.approx(np.mean(by_fold))
    assert f"Brier score {np.mean(by_fold):.4f}" in " ".join(str(found).split())


def test_a_new_metric_ranks_lowest_first_with_intervals(brier_track, make_result, noisy, tmp_path):
    worse, better = (make_result(brier_track, entry, noisy(shift)) for entry, shift in [("area", 1), ("rnc1", 3)])
    write_leaderboard({result.file_name: result for result in (worse, better)}, tmp_path / "board", {})
    first, second = json.loads((tmp_path / "board/leaderboard.json").read_text())["rows"]
    assert [(row["entry"], row["rank"]) for row in (first, second)] == [("rnc1", 1), ("area", 2)]
    assert [first["value"], second["value"]] == pytest.approx([mean_brier(better), mean_brier(worse)])
    draws = [
        [np.average((values - labels)[:, 0] ** 2, weights=column) for column in weights_of(brier_track, fold).T]
        for fold, (labels, values) in folds_of(better).items()
    ]
    assert first["interval"] == pytest.approx(np.quantile(np.mean(draws, axis=0), [0.025, 0.975]), abs=1e-6)
    assert first["over_baseline"]["separated"]
    assert f"Brier score {first['value']:.3f}" in (tmp_path / "board/README.md").read_text()


def test_a_new_metric_chooses_winners_and_variants_lowest_first(brier_track, make_result, noisy, board):
    worse, better = (
        make_result(brier_track, "area", noisy(shift), {"shift": shift}, hyperparameters={"shift": [shift]})
        for shift in (1, 3)
    )
    (row,) = board([worse, better]).rows
    assert (row.variants, row.value) == (2, pytest.approx(mean_brier(better)))
    search = worse.evaluation + better.evaluation
    for winner, caveats in [(better, []), (worse, ["not chosen on validation data"])]:
        assert board([winner.model_copy(update={"search": search})]).rows[0].caveats == caveats
    progress = Unfinished.of(worse.experiment, 30, search, worse.truth)
    assert progress.best == pytest.approx(mean_brier(better, "validation"))
    assert progress.best_hyperparameters == {"shift": 3}
