import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import harness
from harness.bundle import write_result
from harness.tasks import get_track


def delong(labels, first, second):
    """The standard error of the difference between two AUCs, from all pairs of a positive and a negative."""
    wins = np.subtract(*(np.sign(values[labels, None] - values[~labels]) / 2 for values in (first, second)))
    return np.sqrt(stats.sem(wins.mean(axis=0)) ** 2 + stats.sem(wins.mean(axis=1)) ** 2)


def test_differences_are_scikit_learns_and_their_errors_delongs(make_result, noisy, command, tmp_path):
    track = get_track("ecg-form")
    results = [make_result(track.name, entry, noisy(1, seed)) for seed, entry in enumerate(["one", "other"])]
    for folder, result in zip("ab", results, strict=True):
        write_result(tmp_path / folder, result)
    found = command("compare", "ecg-form/one", "ecg-form/other", "--in", "a", "--in", "b")
    labels = track.scored_samples["official"].array()
    first, second = (result.evaluation[0].predictions["test"].array() for result in results)
    expected = roc_auc_score(labels, first, average=None) - roc_auc_score(labels, second, average=None)

    assert found["difference"] == pytest.approx(expected.mean())
    assert found["interval"][0] < found["difference"] < found["interval"][1]
    assert list(found["classes"]) == list(track.classes)
    for column, of_class in enumerate(found["classes"].values()):
        assert of_class["difference"] == pytest.approx(expected[column])
        assert of_class["positives"] == labels[:, column].sum()
        if of_class["positives"] > 100:
            error = delong(labels[:, column], first[:, column], second[:, column])
            assert np.ptp(of_class["interval"]) == pytest.approx(3.92 * error, rel=0.15)
            assert of_class["p"] == pytest.approx(2 * stats.norm.sf(abs(expected[column]) / error), abs=0.05)
        elif of_class["positives"] <= 2:
            assert of_class["p"] > 0.05
    smallest = min(found["classes"].values(), key=lambda of_class: of_class["p"])
    assert smallest["p_holm"] == pytest.approx(min(1, smallest["p"] * len(track.classes)))


def test_it_gives_the_leaderboards_lead_over_the_baseline(make_result, noisy, board, tmp_path):
    results = [make_result("lung", entry, noisy(shift, shift)) for entry, shift in [("area", 1), ("rnc1", 2)]]
    for result in results:
        write_result(tmp_path, result)
    lead, found = board(results).rows[0].over_baseline, harness.compare("lung/rnc1", "lung/area", tmp_path)
    assert (found.difference, found.interval) == (pytest.approx(lead.value), lead.interval)
    assert found.classes["malignant"].interval == lead.interval
    assert "The first row is better" in str(found)
    same = harness.compare("lung/area", "lung/area", tmp_path)
    assert (same.difference, same.interval, same.p) == (0, (0, 0), 1)


def test_rows_that_do_not_pair_are_refused(make_result, noisy, tmp_path):
    whole = make_result("lung", "area", noisy(1))
    fewer = make_result("lung", "prior", noisy(1))
    fewer = fewer.model_copy(update={"evaluation": fewer.evaluation[:2]})
    for result in (whole, fewer, make_result("lung-thesis", "area", noisy(1))):
        write_result(tmp_path, result)
    for other, cause in [("lung/prior", "not scored on the same samples"), ("lung-thesis/area", "different tracks")]:
        with pytest.raises(harness.InputError, match=cause):
            harness.compare("lung/area", other, tmp_path)
