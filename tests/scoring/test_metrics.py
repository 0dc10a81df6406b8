from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from harness.scoring import mlcm
from harness.scoring.metrics import deviation, mean, score

seeds = st.integers(0, 2**32 - 1)


def bits(text):
    return np.array([[digit == "1" for digit in word] for word in text.split()])


def tied_predictions(seed, classes):
    rng = np.random.default_rng(seed)
    labels = rng.random((40, classes)) < 0.4
    labels[0], labels[1] = True, False
    return labels, rng.integers(0, 11, labels.shape) / 10


@given(seeds)
def test_binary_metrics_equal_scikit_learns(seed):
    labels, probabilities = tied_predictions(seed, 1)
    true, predicted = labels[:, 0], probabilities[:, 0] > 0.5
    assert score(labels, probabilities) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(true, predicted),
            "sensitivity": reference.recall_score(true, predicted),
            "specificity": reference.recall_score(~true, ~predicted),
            "f1": reference.f1_score(true, predicted),
            "auc": reference.roc_auc_score(true, probabilities[:, 0]),
        }
    )


@given(seeds)
def test_macro_auroc_equals_scikit_learns(seed):
    labels, probabilities = tied_predictions(seed, 5)
    assert score(labels, probabilities)["auc"] == pytest.approx(reference.roc_auc_score(labels, probabilities))


def test_the_mlcm_papers_example():
    matrix = mlcm.confusion_matrix(
        bits("110 111 000 100 110 000 100 110 110"), bits("110 101 000 111 111 011 011 101 001")
    )
    assert matrix.tolist() == [[5, 2, 4, 0], [0, 2, 3, 1], [0, 0, 1, 0], [0, 1, 1, 1]]
    scores = mlcm.averages(matrix)
    by_label = [10 / 16, 4 / 11, 2 / 10, 2 / 5]
    assert scores["f1"] == pytest.approx(np.mean(by_label))
    assert scores["f1_weighted"] == pytest.approx(np.average(by_label, weights=[11, 6, 1, 3]))
    assert scores["f1_micro"] == scores["precision_micro"] == scores["recall_micro"] == 9 / 21


def test_mlcm_follows_the_four_rules_on_every_pair_of_label_sets():
    for true, predicted in product(product([False, True], repeat=4), repeat=2):
        truths, guesses = set(np.flatnonzero(true)), set(np.flatnonzero(predicted))
        missed, false = truths - guesses, guesses - truths
        cells = [(label, label) for label in truths & guesses]
        if not truths and not guesses:
            cells += [(4, 4)]
        elif not false:
            cells += product(missed, [4])
        else:
            cells += product(missed or truths or [4], false)
        expected = np.zeros((5, 5), int)
        for cell in cells:
            expected[cell] += 1
        assert np.array_equal(mlcm.confusion_matrix(np.array([true]), np.array([predicted])), expected)


@given(seeds)
def test_mlcm_is_the_usual_matrix_when_each_record_has_one_label(seed):
    true, predicted = np.random.default_rng(seed).integers(0, 5, (2, 30))
    scores = score(np.eye(5, dtype=bool)[true], np.eye(5)[predicted])
    for average, suffix in [("macro", ""), ("micro", "_micro"), ("weighted", "_weighted")]:
        expected = reference.precision_recall_fscore_support(
            true, predicted, labels=range(5), average=average, zero_division=0
        )
        assert [scores[name + suffix] for name in ("precision", "recall", "f1")] == pytest.approx(expected[:3])


def test_undefined_metrics_are_left_out():
    assert score(bits("0 0"), np.array([[0.1], [0.2]])) == {"accuracy": 1, "specificity": 1}


def test_summary_over_folds():
    folds = [{"auc": 0.7}, {"auc": 0.8}, {"auc": 0.9}]
    assert (mean(folds), deviation(folds)) == (pytest.approx({"auc": 0.8}), pytest.approx({"auc": 0.1}))
    assert deviation(folds[:1]) == {}
