"""What `--against` compares, and when that is a regression."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from harness.bundle import write_result
from harness.metrics.bootstrap import weights_of
from harness.records.experiment import Limits
from harness.report.changes import Reference
from harness.scoring.merging import merge
from harness.submissions.verifications import Verification


@pytest.fixture
def ran(make_result, noisy):
    return lambda shift, noise=0, track="lung", **changes: make_result(track, "area", noisy(shift, noise), **changes)


def compare(kept, new, awaited=(), verifications=None):
    return Reference(Path(), merge({}, kept), verifications or {}).compare(merge({}, new), awaited)


def verdicts(*arguments, **options):
    return [change.verdict for change in compare(*arguments, **options).changes]


def test_the_difference_and_its_interval_are_scikit_learns(ran):
    def resampled(result):
        ((name, truth),), (trial,) = result.truth.items(), result.evaluation
        pair, weights = (truth["test"].array(), trial.predictions["test"].array()), weights_of("ecg", name)
        return np.array([roc_auc_score(*pair, sample_weight=weights[:, draw]) for draw in range(25)])

    before, after = ran(1.5, track="ecg"), ran(1, 1, track="ecg", entry_source="changed")
    (change,) = compare([before], [after]).regressions
    differences = resampled(after) - resampled(before)
    assert change.after - change.before == pytest.approx(change.difference)
    assert change.difference == pytest.approx(differences.mean(), abs=differences.std())
    assert np.ptp(change.interval) == pytest.approx(2 * 1.96 * differences.std(), rel=0.3)


def test_a_loss_must_exceed_both_chance_and_the_tolerance(ran):
    def change(*arguments):
        (found,) = compare([ran(1)], [ran(*arguments, entry_source="changed")]).changes
        return found

    certain_but_small, large_but_uncertain = change(0.97), change(1.05, 1)
    assert -0.01 < certain_but_small.difference < certain_but_small.interval[1] < 0
    assert large_but_uncertain.difference < -0.01 < large_but_uncertain.interval[1]
    assert certain_but_small.verdict == large_but_uncertain.verdict == "no clear change"
    assert (change(0.8).verdict, change(1.2).verdict) == ("worse", "better")


def test_changed_settings_meet_their_kept_row_and_a_further_variant_is_new(ran):
    weak = {"shift": 0.3, "point": {"n": 1}, "hyperparameters": {"n": [1]}}
    kept, renamed = [ran(1)], ran(id="lung/area/weak", **weak)
    assert verdicts(kept, [ran(**weak)]) == verdicts(kept, [renamed]) == ["worse"]
    assert verdicts(kept, [renamed], awaited=["lung/area"]) == ["new"]
    assert verdicts(kept, [ran(1), renamed]) == ["no clear change", "new"]
    assert verdicts([*kept, renamed], [renamed]) == ["no clear change"]


def test_unchanged_code_is_judged_on_the_same_seeds_and_against_the_first_result(ran):
    found = compare([ran(1), ran(3), ran(3, seed=1)], [ran(1.01), ran(0, seed=2)])
    assert ([repeat.agrees for repeat in found.repeats], found.regressions) == ([True], [])
    assert found.summary.startswith("lung/area agrees: AUC 0.7")
    assert found.summary.count("lung/area") == 1
    found = compare([ran(1)], [ran(0.5)])
    assert ([repeat.agrees for repeat in found.repeats], len(found.regressions)) == ([False], 1)
    assert verdicts([ran(1)], [ran(0.5, seed=1)]) == ["not comparable"]
    assert not compare([ran(1)], [ran(1)]).repeats


def test_of_several_versions_it_meets_its_own_or_the_last(ran):
    kept = [ran(2, entry_source="first"), ran(1, entry_source="second")]
    for shift, source in [(2, "first"), (1, "third")]:
        assert verdicts(kept, [ran(shift, entry_source=source)]) == ["no clear change"]


def test_only_sound_runs_of_the_same_kind_are_compared(ran):
    full = ran(2)
    for kind in ({"limits": Limits(epochs=1)}, {"synthetic": True}, {"data": "0123"}):
        assert verdicts([full], [ran(0, **kind)]) == ["not comparable"]
        assert verdicts([ran(2, **kind)], [ran(0)]) == ["new"]
    failed = full.model_copy(update={"error": "it broke", "evaluation": []})
    assert verdicts([full], [failed]) == ["not comparable"]
    assert verdicts([full.model_copy(update={"scores": {"auc": 1}})], [ran(0)]) == ["not comparable"]
    assert verdicts([full], [ran(0)], verifications={full.seal: Verification(status="failed")}) == ["not comparable"]


def test_a_bad_folder_is_refused_before_any_training(command, ran, write, tmp_path):
    write_result(tmp_path / "own/bundle", result := ran(1))
    write(f"cut/results/{result.file_name}", "{")
    (tmp_path / "stopped/bundle").mkdir(parents=True)
    causes = {"": "empty", "nowhere": "there is no", "stopped": "no results", "cut": "cut short", "own": "replace"}
    for folder, cause in causes.items():
        assert cause in command("run", "smoke", "--out", "own", "--against", folder, code=2)["error"]
    assert [path.name for path in (tmp_path / "own").iterdir()] == ["bundle"]
