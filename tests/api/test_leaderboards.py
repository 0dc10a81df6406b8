import json
from pathlib import Path

import pandas as pd
import pytest

import harness
from harness.bundle import write_result

PUBLISHED = Path(__file__).parents[2] / "leaderboard"


@pytest.fixture(scope="module")
def published():
    return harness.results(PUBLISHED)


def test_rows_are_those_of_leaderboard_json(published):
    expected = json.loads((PUBLISHED / "leaderboard.json").read_text())["rows"]
    assert published.rows().columns.is_unique
    for row, stored in zip(published.rows().to_dict("records"), expected, strict=True):
        for key in ("id", "value", "rank", "seeds", "verification", "caveats", "hyperparameters"):
            assert row[key] == stored[key]
        assert ([row["low"], row["high"]], row["dtype"]) == (stored["interval"], stored["precision"])
        assert stored["metrics"].items() <= row.items()


def test_trials_are_those_of_trials_csv(published):
    expected, trials = pd.read_csv(PUBLISHED / "trials.csv"), published.trials()
    assert trials.pop("hyperparameters").tolist() == list(map(json.loads, expected.pop("hyperparameters")))
    pd.testing.assert_frame_equal(
        trials.drop(columns=["caveats", "error"]), expected.drop(columns=["caveats", "error"])
    )


def test_scoring_a_rows_predictions_gives_its_metrics(published):
    rows = published.rows()
    assert rows["seeds"].map(len).max() > 1
    for row in rows.to_dict("records"):
        metrics = harness.score(row["track"], published.predictions(row["id"])).metrics
        assert metrics == pytest.approx({key: row[key] for key in metrics}, abs=1e-12)


def test_that_also_holds_for_variants_with_different_seeds(make_result, noisy, tmp_path):
    for number, (name, seed) in enumerate([("a", 0), ("b", 0), ("b", 1)]):
        axes = {"strategy": "first", "slices": 5 if name == "a" else 6}
        result = make_result("lung", "area", noisy(1, number), id=f"lung/area/{name}", seed=seed, axes=axes)
        write_result(tmp_path, result)
    opened = harness.results(tmp_path)
    frame = opened.predictions("lung/area")
    assert frame["seed"].value_counts().nunique() == 2
    assert harness.score("lung", frame).metrics["auc"] == pytest.approx(opened.rows()["value"].item(), abs=1e-12)


def test_a_local_leaderboard_comes_before_the_published_one(make_result, noisy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert harness.results("leaderboard").path == PUBLISHED
    assert not list(tmp_path.iterdir())
    write_result(tmp_path / "leaderboard/results", make_result("ecg", "wang", noisy(1)))
    assert harness.results("leaderboard").rows()["id"].tolist() == ["ecg/wang"]


def test_rows_of_one_id_are_not_mixed(make_result, noisy, tmp_path):
    real = make_result("ecg", "wang", noisy(1))
    write_result(tmp_path, real)
    write_result(tmp_path, make_result("ecg", "wang", noisy(1, 1), synthetic=True))
    first_value = harness.results(tmp_path).predictions("ecg/wang")["NORM"][0]
    assert first_value == real.evaluation[0].predictions["test"].array()[0, 0]

    write_result(tmp_path, make_result("ecg", "wang", noisy(1, 2), entry_source="other"))
    with pytest.raises(harness.InputError, match="Several rows have the id ecg/wang"):
        harness.results(tmp_path).predictions("ecg/wang")


def test_bad_input_is_told_in_a_sentence(published, tmp_path):
    with pytest.raises(harness.InputError, match="holds no results"):
        harness.results(tmp_path / "leaderboard")
    with pytest.raises(harness.InputError, match="Did you mean 'ecg/beatnet'"):
        published.predictions("ecg/beetnet")
    with pytest.raises(harness.InputError, match="unknown seed '99'"):
        published.predictions("ecg/beatnet", seed=99)
