import tracemalloc
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from harness.metrics import bootstrap
from harness.metrics.bootstrap import ALPHA, Estimate, patient_counts, resampled, separated, weights_of
from harness.metrics.registry import get_metric
from harness.metrics.scores import score
from harness.tasks import get_track


def estimate(labels, values, weights):
    columns = labels[:, None], values[:, None]
    return Estimate(score(*columns, [get_metric("auc", 1)])["auc"], resampled("auc", *columns, weights))


@pytest.mark.parametrize("metric", ["auc", "f1", "f1_macro"])
@pytest.mark.slow
def test_working_memory_is_far_below_samples_times_resamples(metric):
    rng = np.random.default_rng(0)
    labels, values, weights = rng.random((40_000, 2)) < 0.5, rng.random((40_000, 2)), np.ones((40_000, 1000), np.uint8)
    tracemalloc.start()
    resampled(metric, labels, values, weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weights.nbytes / 2


@pytest.mark.parametrize("classes", [1, 5])
@pytest.mark.parametrize("positives", [1, 2, 3, 148])
@pytest.mark.filterwarnings("error")
def test_intervals_cover_the_truth_although_a_class_is_rare(classes, positives):
    rng, weights, covered = np.random.default_rng(5), patient_counts(150, 400), []
    for _ in range(100):
        labels = rng.random((150, classes)) < 0.4
        labels[:, 0] = rng.permutation(150) < positives
        values = labels + rng.normal(size=labels.shape)
        found = bootstrap.estimate("auc", labels, values, weights)
        low, high = found.interval
        assert 0 <= low <= found.value <= high <= 1
        covered.append(low <= stats.norm.cdf(1 / np.sqrt(2)) <= high)
    assert np.mean(covered) >= 0.9


def test_one_patient_gives_a_wide_interval_even_if_predictions_tie_or_samples_repeat():
    patients, labels = np.r_[[0] * 5, 1:196], np.zeros((200, 3), bool)
    labels[0, 0] = labels[:5, 1] = True
    found = bootstrap.class_estimates(labels, labels * 1.0, patient_counts(196)[patients])
    assert {column: estimate.interval for column, estimate in found.items()} == {0: (0, 1), 1: (0, 1)}


def test_draws_with_a_rare_class_are_centred_and_spread_as_plain_resamples_are():
    rng, weights = np.random.default_rng(6), patient_counts(400)
    labels = np.column_stack([rng.random(400) < 0.4, np.arange(400) < 1])
    values = labels + rng.normal(size=labels.shape)
    common, plain = bootstrap.class_estimates(labels, values, weights)[0], estimate(labels[:, 0], values[:, 0], weights)
    assert common.interval == pytest.approx(plain.interval, abs=0.003)
    macro = bootstrap.estimate("auc", labels, values, weights)
    assert abs(macro.draws.mean() - macro.value) < 3 * stats.sem(macro.draws)


def test_the_interval_is_scipys():
    rng = np.random.default_rng(1)
    labels = rng.random(300) < 0.4
    values = labels + rng.normal(size=300)

    def area(labels, values, axis):
        positives = labels.sum(axis)
        ranks = (stats.rankdata(values, axis=axis) * labels).sum(axis)
        return (ranks - positives * (positives + 1) / 2) / (positives * (300 - positives))

    expected = stats.bootstrap((labels, values), area, paired=True, method="percentile", rng=rng).confidence_interval
    assert estimate(labels, values, patient_counts(300)).interval == pytest.approx(tuple(expected), abs=0.004)


@pytest.mark.slow
def test_intervals_cover_the_truth_although_a_patients_samples_are_alike():
    rng, patients, truth = np.random.default_rng(2), np.repeat(np.arange(120), 3), stats.norm.cdf(1 / np.sqrt(2))
    ways = {"patients": patient_counts(120, 500)[patients], "samples": patient_counts(360, 500)}
    covered = dict.fromkeys(ways, 0)
    for _ in range(400):
        labels = (rng.random(120) < 0.5)[patients]
        values = labels + np.sqrt(0.9) * rng.normal(size=120)[patients] + np.sqrt(0.1) * rng.normal(size=360)
        for way, weights in ways.items():
            low, high = estimate(labels, values, weights).interval
            covered[way] += (low <= truth <= high) / 400
    assert 0.92 <= covered["patients"] <= 0.98
    assert covered["samples"] < 0.85


@pytest.mark.parametrize("entries", [2, 6])
@pytest.mark.slow
def test_equally_good_entries_are_seldom_separated(entries):
    rng, weights = np.random.default_rng(3), patient_counts(200, 300)
    mistakes = 0
    for _ in range(400):
        labels = rng.random(200) < 0.5
        shared = labels + rng.normal(size=200)
        mistakes += separated(
            [estimate(labels, shared + rng.normal(size=200) / 2, weights) for _ in range(entries)]
        ).any()
    assert 0.01 <= mistakes / 400 <= stats.binom.ppf(0.99, 400, ALPHA) / 400


def test_pairing_separates_entries_whose_intervals_overlap():
    rng, weights = np.random.default_rng(4), patient_counts(300)
    labels, noise = rng.random(300) < 0.5, rng.normal(size=300)
    worse, better = (estimate(labels, labels * shift + noise, weights) for shift in (1, 1.1))
    assert better.interval[0] < worse.value
    assert separated([worse, better])[0, 1]


def test_holm_steps_down_where_bonferroni_would_stop():
    draws = np.linalg.qr(np.random.default_rng(0).normal(size=(2000, 3))).Q.T * np.sqrt(1000)
    estimates = [Estimate(value, row) for value, row in zip([0, 2.3, 4.4], draws, strict=True)]
    p_values = [(first - second).p_value for first, second in combinations(estimates, 2)]
    assert p_values == pytest.approx(2 * stats.norm.sf([2.3, 4.4, 2.1]), rel=0.05)
    assert sorted(p_values)[1] > ALPHA / 3
    assert separated(estimates).sum() == 6


@pytest.mark.parametrize("track", ["lung", "lung-thesis"])
def test_a_patient_is_drawn_with_all_their_samples_in_every_fold(track):
    drawn, samples = {}, 0
    for name, split in get_track(track).scored_splits.items():
        for patient, row in zip(split.held_out["test"].patients, weights_of(track, name), strict=True):
            assert (drawn.setdefault(patient, row) == row).all()
            samples += 1
    assert len(drawn) < samples


def test_a_new_track_moves_no_other_and_is_paired_with_it(registry, tmp_path):
    before = weights_of("ecg", "official")
    folds = get_track("ecg").folds()
    # It tests on a training fold too, whose patients no other track scores.
    folds["fold"] = folds["fold"].replace(1, 10)
    wider = replace(get_track("ecg"), name="ecg-wider", folds_folder=tmp_path)
    folds.to_csv(tmp_path / "ecg-wider.csv")
    registry.register_track(wider)
    weights_of.cache_clear()
    bootstrap._pool.cache_clear()
    added = weights_of(wider.name, "official")
    assert np.array_equal(weights_of("ecg", "official"), before)
    old, new = (get_track(name).scored_splits["official"].held_out["test"].ids for name in ("ecg", wider.name))
    assert len(new) > len(old)
    assert np.array_equal(added[np.isin(new, old)], before)


def test_a_new_patients_counts_are_poisson_and_depend_on_no_other_patient():
    names = [f"patient-{number}" for number in range(300)]
    weights = bootstrap.patient_weights("a-new-task", names)
    assert np.array_equal(bootstrap.patient_weights("a-new-task", [names[7], "other", names[7]])[::2], weights[[7, 7]])
    assert np.bincount(weights.ravel())[:6] / weights.size == pytest.approx(stats.poisson.pmf(range(6), 1), abs=0.002)
    assert np.abs(np.corrcoef(weights) - np.eye(300)).max() < 0.12
