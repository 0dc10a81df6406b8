import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from harness.records.experiment import Limits
from harness.replication.benchmark import is_of_benchmark
from harness.tasks import get_track


def claims_of(made):
    return {(claim.track, claim.subject): claim for claim in filter(is_of_benchmark, made.claims)}


def test_the_42_results_are_claims(board):
    claims = claims_of(board([]))
    assert len(claims) == 42
    assert {claim.verdict for claim in claims.values()} == {"not run"}
    assert (claims["ecg-rhythm", "xresnet1d101"].published, claims["ecg-form", "inception1d"].tolerance) == (
        0.957,
        0.022,
    )


@pytest.mark.parametrize(("shift", "verdict"), [(3, "higher"), (2.09, "reproduced"), (1, "lower")])
def test_wang_is_judged_by_its_mean_over_seeds(board, make_result, noisy, shift, verdict):
    results = [make_result("ecg", "wang", noisy(shift, seed), seed=seed) for seed in (0, 1)]
    claims = claims_of(board(results))
    labels = get_track("ecg").scored_samples["official"].array()
    expected = np.mean([roc_auc_score(labels, result.evaluation[0].predictions["test"].array()) for result in results])
    claim = claims.pop(("ecg", "resnet1d_wang"))
    assert (claim.measured, claim.verdict) == (pytest.approx(expected, abs=1e-6), verdict)
    assert {other.verdict for other in claims.values()} == {"not run"}


def test_a_shortened_run_is_not_judged(board, make_result, noisy):
    shortened = make_result("ecg-form", "wang", noisy(0.6), limits=Limits(epochs=1))
    claim = claims_of(board([shortened]))["ecg-form", "resnet1d_wang"]
    assert (claim.measured, claim.verdict) == (None, "not comparable")
