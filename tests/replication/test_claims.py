from dataclasses import replace

import numpy as np
import pytest

from harness.experiments.published import publication, published_rows
from harness.records.experiment import Limits, Search
from harness.records.trial import Probabilities
from harness.replication.claims import claims, judge, misses, signed_differences
from harness.replication.matching import match_runs
from harness.scoring.results import current_sources
from harness.scoring.validity import check_results
from harness.tasks import get_track

BEST = {"conv1": 48, "dense1": 128, "dropout1": 0.258, "dense2": 16, "dropout2": 0.213}


def perfect(labels):
    return labels * 1.0


def by_id(track, results):
    scored = check_results({str(place): result for place, result in enumerate(results)}, current_sources())
    track, about = get_track(track), publication(track)
    return {claim.id: claim for claim in claims(track, about, match_runs(track, about, scored))}


@pytest.mark.parametrize(
    ("measured", "verdict"), [(0.87, "reproduced"), (0.91, "reproduced"), (0.8699, "lower"), (0.9101, "higher")]
)
def test_the_tolerance_is_inclusive(measured, verdict):
    assert judge(-0.02, measured - 0.89, 0.02) == verdict


def test_the_published_headlines():
    found = {**by_id("lung-thesis", []), **by_id("ecg-paper", [])}
    assert len(found) == 18 * 5 * 2 + 90 + 2 + 4
    assert {claim.verdict for claim in found.values()} == {"not run"}
    assert {name: (claim.published, claim.tolerance) for name, claim in found.items() if claim.headline} == {
        "rnc1/first-5/auc": (0.89, 0.02),
        "rnc1/first-5/accuracy": (0.8137, 0.03),
        "rnc1/first-5/sensitivity": (0.8483, 0.07),
        "rnc1/first-5/specificity": (0.7791, 0.07),
        "rnc1/first-5/f1": (0.8165, 0.03),
        "rajpurkar/best/f1": (0.71, 0.02),
        "ribeiro/best/f1": (0.70, 0.02),
    }


def test_a_full_run_is_judged_on_its_own_row_with_seeds_averaged(make_result):
    results = [
        make_result("lung-thesis", "rnc1", perfect, BEST),
        make_result("lung-thesis", "rnc1", np.zeros_like, BEST, seed=1),
        make_result("lung-thesis", "rnc1", perfect, BEST | {"conv1": 32}, seed=2),
    ]
    found = by_id("lung-thesis", results)
    assert (found["rnc1/first-5/auc"].measured, found["rnc1/first-5/auc"].verdict) == (0.75, "lower")
    assert {claim.subject for claim in found.values() if claim.verdict != "not run"} == {"rnc1/first-5"}
    assert found["rnc1/first-5/auc"].seeds == 2
    differences = signed_differences("lung-thesis", list(found.values()))
    assert differences["auc"] + differences["specificity"] == pytest.approx([0.75 - 0.89, 1 - 0.7791])


@pytest.mark.parametrize(
    "change", [{"synthetic": True}, {"limits": Limits(epochs=2)}, {"data": "0123"}, {"entry_source": "edited"}]
)
def test_other_runs_are_never_compared(make_result, change):
    claim = by_id("lung-thesis", [make_result("lung-thesis", "rnc1", perfect, BEST, **change)])["rnc1/first-5/auc"]
    assert (claim.measured, claim.verdict) == (None, "not comparable")


def test_missing_or_altered_folds_are_never_compared(make_result):
    result = make_result("lung-thesis", "rnc1", perfect, BEST)
    tested = result.truth["fold-1"]["test"]
    reordered = {"fold-1": {"test": tested.model_copy(update={"ids": tested.ids[::-1]})}}
    for change in [{"evaluation": result.evaluation[:9]}, {"truth": result.truth | reordered}]:
        assert by_id("lung-thesis", [result.model_copy(update=change)])["rnc1/first-5/auc"].verdict == "not comparable"


@pytest.mark.parametrize(("trials", "verdict"), [(30, "higher"), (5, "not comparable")])
def test_a_found_topology_counts_after_a_search_as_long_as_the_thesis(make_result, trials, verdict):
    result = make_result("lung-thesis", "rnc1", perfect, {"conv1": 96}, search=Search(method="tpe", trials=trials))
    holdout, first = get_track("lung-thesis").fixed_search_folds[0].search, result.evaluation[0]
    spec = first.spec.model_copy(update={"split": holdout.name, "split_digest": holdout.digest})
    predictions = {"validation": Probabilities.of(perfect(holdout.held_out["validation"].array()))}
    search = [first.model_copy(update={"spec": spec, "predictions": predictions})] * trials
    result = result.model_copy(update={"search": search, "truth": result.truth | {holdout.name: holdout.held_out}})
    assert by_id("lung-thesis", [result])["rnc1/first-5/searched/auc"].verdict == verdict


def test_a_networks_best_needs_its_whole_grid_and_low_cells_are_only_shown(make_result):
    cells = [row.hyperparameters for row in published_rows("ecg-paper") if row.entry == "ribeiro"]
    results = [
        make_result("ecg-paper", "ribeiro", np.zeros_like if index else perfect, cell)
        for index, cell in enumerate(cells)
    ]
    assert by_id("ecg-paper", results[:-1])["ribeiro/best/f1"].verdict == "not run"
    found = by_id("ecg-paper", results)
    assert (found["ribeiro/best/f1"].measured, found["ribeiro/best/f1"].verdict) == (1, "higher")
    assert (found["ribeiro/16-adam-0.1/f1"].measured, found["ribeiro/16-adam-0.1/f1"].verdict) == (0, "not comparable")
    assert found["ribeiro/16-adam-0.01/f1"].verdict == "lower"


def test_the_check_needs_every_headline_and_three_claims_in_four():
    unrun = list(by_id("ecg-paper", []).values())
    held, missed = (replace(unrun[0], measured=0.5, verdict=verdict) for verdict in ("reproduced", "lower"))
    assert misses([held] * 3 + [missed] + unrun) == []
    assert "Only 2 of 3" in misses([held] * 2 + [missed])[0]
    assert "Headline" in misses([held] * 9 + [replace(missed, headline=True)])[0]
    assert "No claim" in misses([*unrun, replace(held, tolerance=None)])[0]
