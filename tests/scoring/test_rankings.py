import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from harness.bundle import Result, read_bundle, write_result
from harness.metrics.scores import score
from harness.records.experiment import Search
from harness.records.trial import Rankings
from harness.scoring.partial import concluded
from harness.scoring.rankings import rankings_of


@settings(max_examples=20)
@given(seed=st.integers(0, 2**32 - 1), decimals=st.sampled_from([0, 1, 7]))
def test_rankings_score_as_their_predictions(seed, decimals):
    rng = np.random.default_rng(seed)
    labels = rng.random((80, 3)) < [0.02, 0.3, 0.9]
    labels[0], labels[1] = True, False
    values = (0.7 * rng.random(labels.shape) + 0.3 * labels).round(decimals).astype(np.float32)
    kept = rankings_of(labels, values).array()
    assert score(labels, kept) == score(labels, values)
    for measure in (roc_auc_score, average_precision_score):
        assert measure(labels, kept, average=None) == pytest.approx(measure(labels, values, average=None), abs=1e-12)
    assert not rankings_of(labels, 0 * values).array().any()


@pytest.fixture
def searched(make_result, noisy):
    """Gives a result of three points, the last of which is the best, and the trials that it was made of."""

    def make(track, winner):
        search = Search(method="random", trials=3)
        results = [make_result(track, "mine", noisy(shift), {"shift": shift}, search=search) for shift in (1, 2, 3)]
        tried = [result.evaluation[0] for result in results]
        return concluded(results[0], [(tried, [tried[winner]])]), tried

    return make


def test_a_search_on_many_classes_is_small_and_can_still_be_checked(searched, checked, tmp_path):
    result, tried = searched("ecg-form", 2)
    write_result(tmp_path, result)
    (scored,) = checked(read_bundle(tmp_path))
    assert (scored.caveats, scored.result.seal, scored.result.evaluation) == ([], result.seal, tried[2:])
    for kept, whole in zip(scored.result.search, tried, strict=True):
        assert scored.scores(kept, "validation") == scored.scores(whole, "validation")
        assert len(kept.model_dump_json()) < len(whole.predictions["validation"].float32) / 5

    assert checked([searched("ecg-form", 1)[0]])[0].caveats == ["not chosen on validation data"]
    swapped = tried[2].model_copy(update={"predictions": tried[2].predictions | tried[1].predictions})
    assert "not chosen on validation data" in checked([result.model_copy(update={"evaluation": [swapped]})])[0].caveats
    with pytest.raises(ValueError, match="rankings in place of its predictions"):
        Result.model_validate(dict(result) | {"evaluation": result.search})
    with pytest.raises(ValueError, match="cannot be unpacked"):
        Rankings(columns=1, zlib="AAAA").array()


def test_a_search_on_five_classes_is_kept_whole(searched):
    result, tried = searched("ecg", 2)
    assert [trial.predictions for trial in result.search] == [
        {"validation": trial.predictions["validation"]} for trial in tried
    ]
