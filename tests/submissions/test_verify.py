import json
from pathlib import Path

import pytest

import harness
from harness.bundle import Result, read_bundle, write_result
from harness.core.files import BENCHMARKS
from harness.records.store import Store, write_record
from harness.records.trial import Probabilities
from harness.scoring.results import with_scores
from harness.submissions.verify import Verifier
from harness.tasks import get_track


@pytest.fixture
def honest(make_result, noisy):
    return with_scores(make_result("lung", "area", noisy(1)))


@pytest.fixture
def problems(tmp_path):
    """Of a result with these changes and a checksum to match, as a careful forger would write it."""

    def verify(result, **changes):
        write_record(tmp_path / "result.json", result.model_copy(update=changes))
        return " ".join(Verifier(False, BENCHMARKS, None).verify([tmp_path / "result.json"])[0].problems)

    return verify


def test_a_score_edited_by_hand_fails(command, honest, tmp_path):
    write_result(tmp_path / "bundle", honest)
    assert [report["status"] for report in command("verify", "bundle")["results"]] == ["re-scored"]
    path = tmp_path / "bundle" / honest.file_name
    path.write_text(path.read_text().replace(str(honest.scores["auc"]), "0.99"))
    assert "edited" in command("verify", "bundle", code=1)["results"][0]["problems"][0]


def test_an_edited_score_fails_even_with_a_new_checksum(problems, honest):
    assert problems(honest) == ""
    assert "auc 0.99 against 0.7" in problems(honest, scores=honest.scores | {"auc": 0.99})


def test_altered_folds_fail(problems, honest):
    name, truth = next((name, parts["test"]) for name, parts in honest.truth.items())
    flipped = truth.model_copy(update={"labels": [str(1 - int(truth.labels[0])), *truth.labels[1:]]})
    swapped = truth.model_copy(update={"ids": truth.ids[::-1]})
    first, *rest = honest.evaluation
    other_training = first.model_copy(update={"spec": first.spec.model_copy(update={"split_digest": "0"})})
    for change in [
        *({"truth": honest.truth | {name: honest.truth[name] | {"test": part}}} for part in (flipped, swapped)),
        {"evaluation": rest},
        {"evaluation": [rest[0], *rest]},
        {"evaluation": [other_training, *rest]},
    ]:
        assert "folds are not those of track lung" in problems(with_scores(honest.model_copy(update=change)))
    assert "partial or altered data" in problems(honest, data="0123")


def test_a_winner_chosen_on_test_data_or_past_the_budget_fails(problems, make_result, noisy):
    assert get_track("ecg").fixed_search_folds[0].evaluation == [get_track("ecg").fixed_search_folds[0].search]
    worse, better = (make_result("ecg", "prior", noisy(shift), {"shift": shift}) for shift in (1, 2))
    search = worse.evaluation + better.evaluation
    assert problems(better, search=search) == ""
    assert "not the one that won on validation" in problems(worse, search=search)
    assert "tuning budget of 50" in problems(better, search=search * 26)


def test_a_submitter_cannot_state_a_status(honest):
    with pytest.raises(ValueError, match="Extra inputs"):
        Result.model_validate(honest.model_dump() | {"verification": "re-trained"})


def test_only_what_passes_is_recorded_and_it_does_not_travel(command, honest, make_result, noisy, tmp_path):
    write_result(tmp_path / "bundle", honest)
    write_result(
        tmp_path / "bundle", make_result("lung", "prior", noisy(0)).model_copy(update={"scores": {"auc": 1.0}})
    )
    command("leaderboard", "bundle")
    command("verify", "bundle", "--record", "leaderboard", code=1)
    rows = json.loads((tmp_path / "leaderboard" / "leaderboard.json").read_text())["rows"]
    assert [row["verification"] for row in rows] == ["re-scored", "self-reported"]
    assert {row["verification"] for row in command("leaderboard", "leaderboard", "--out", "other")["rows"]} == {
        "self-reported"
    }


@pytest.mark.slow
def test_only_retraining_finds_invented_predictions_and_a_run_is_set_against_them(command, write, tmp_path):
    command("entry", "new", "mine", "--task", "lung", "--kind", "sklearn")
    write("mine.yaml", "synthetic: true\ntracks: lung\nentries: mine\nsearch: grid\nlimits: {folds: 2}")
    harness.run("mine.yaml")
    (result,) = read_bundle(tmp_path / "runs/mine/bundle")
    assert str(tmp_path) not in result.model_dump_json()
    (report,) = command("verify", "runs/mine", "--retrain")["results"]
    assert (report["status"], report["retrained"]) == ("re-trained", pytest.approx(report["value"], abs=1e-6))

    assert report["retraining"]["agrees"]

    def invented(trial):
        test = Probabilities.of(1 - trial.predictions["test"].array())
        return trial.model_copy(update={"predictions": trial.predictions | {"test": test}})

    forged = with_scores(result.model_copy(update={"evaluation": list(map(invented, result.evaluation))}))
    write_result(tmp_path / "forged", forged)
    assert command("verify", "forged")["passed"]
    assert "Trained again" in command("verify", "forged", "--retrain", code=1)["results"][0]["problems"][0]
    (kept,) = command("leaderboard", "forged")["rows"]
    better = harness.run("mine.yaml", against="leaderboard")
    assert (better.regressions, [change.verdict for change in better.comparison.changes]) == ([], ["better"])
    merged = command("leaderboard", "forged", "--out", "merged", "--against", "runs/mine", code=1)
    (worse,) = merged["regressions"]
    assert (worse["id"], worse["before"], worse["after"]) == (kept["id"], report["value"], kept["value"])
    assert "{:+.3f} to {:+.3f}".format(*worse["interval"]) in (tmp_path / "merged/changes.md").read_text()
    # From these stored trials, the entry comes out worse without any training.
    write_result(tmp_path / "honest", result)
    for trial in forged.evaluation:
        Store(tmp_path / "runs/mine/trials").put(trial)
    assert command("run", "mine.yaml", "--against", "honest", code=1)["regressions"] == [worse]
    for options, code in [(["--retrain"], 1), ([], 0)]:
        command("verify", "forged", "--record", "leaderboard", *options, code=code)
        assert [row["verification"] for row in command("leaderboard")["rows"]] == ["failed"]
    write("entries/mine/model.py", "")
    assert "does not hold the code" in command("verify", "runs/mine", "--retrain", code=1)["results"][0]["problems"][0]


def test_weights_that_cannot_be_fetched_are_not_held_against_a_result():
    """It also shows that an entry with declarations keeps the hash that it was stored under."""
    home = Path(__file__).parents[1] / "stored/format-4"
    [report] = Verifier(True, home, None).verify(list(home.glob("bundle/*.json")))
    assert "needs pretrained weights" in report.problems[0] and report.verification() is None
