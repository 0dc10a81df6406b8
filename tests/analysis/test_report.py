import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

import harness
from harness.analysis.figures import Point, forest_plot
from harness.bundle import write_result
from harness.records.experiment import Limits
from harness.report import write_leaderboard
from harness.tasks.base import FOLDS

COMMITTED = Path(__file__).parents[2] / "leaderboard"


def predictions(row, within=COMMITTED):
    """Each seed's predictions beside the track's labels, whose columns end in `_true`."""
    frame = pd.concat([harness.results(path).predictions(row) for path in within.rglob(f"{row.replace('/', '_')}_*")])
    folds = pd.read_csv(FOLDS / f"{row.partition('/')[0]}.csv", dtype={"id": str}, index_col="id")
    return frame.merge(folds, on="id", suffixes=("", "_true"))


def mean_of(frame, by, score, name):
    return np.mean([score(part[f"{name}_true"], part[name]) for _, part in frame.groupby(by)])


def test_an_ecg_row_is_reported_by_class_and_subgroup_with_its_figures(command, tmp_path):
    answer, frame = command("report", "ecg/wang", "--in", COMMITTED), predictions("ecg/wang")
    for name, found in answer["classes"].items():
        assert found["auc"] == pytest.approx(mean_of(frame, "seed", roc_auc_score, name))
        assert found["interval"][0] < found["auc"] < found["interval"][1]
    briers = [mean_of(frame, "seed", brier_score_loss, name) for name in answer["classes"]]
    assert answer["calibration"]["brier"] == pytest.approx(np.mean(briers))
    records = pd.read_csv(FOLDS / "ecg-records.csv", dtype={"id": str}, index_col="id").loc[frame["id"]]
    for kind, name, rows in (
        ("sex", "female", records["sex"] == "female"),
        ("age", "75 and over", records["age"] >= 75),
        ("device", "CS-12", records["device"] == "CS-12"),
        ("signal_quality", "clean", records.filter(regex="noise|drift|problems").sum(axis=1) == 0),
    ):
        members, group = frame[rows.to_numpy()], answer["subgroups"][kind][name]
        aucs = [mean_of(members, "seed", roc_auc_score, label) for label in answer["classes"]]
        assert (group["auc"], group["samples"]) == (pytest.approx(np.mean(aucs)), members["id"].nunique())
    page = (tmp_path / answer["page"]).read_text()
    assert re.search(r"AT-6 C 5.3 +\| 7 .*too small to judge", page)
    figures = re.findall(r"\]\((\w+\.svg)\)", page)
    assert len(figures) == 4
    for figure in figures:
        assert ElementTree.parse(tmp_path / "reports/ecg_wang" / figure).find("{*}circle") is not None


def test_folds_and_seeds_are_averaged_as_on_the_leaderboard(make_result, board, noisy, tmp_path):
    results = [make_result("lung", "area", noisy(1 + seed, seed), seed=seed) for seed in range(2)]
    for result in results:
        write_result(tmp_path, result)
    found, frame, (row,) = (
        harness.make_report("lung/area", tmp_path),
        predictions("lung/area", tmp_path),
        board(results).rows,
    )
    malignant = found.classes["malignant"]
    assert (found.auc, malignant.auc) == pytest.approx([row.value] * 2)
    assert (found.interval, malignant.interval, found.diagnoses) == (row.interval, row.interval, row.diagnoses)
    assert found.auprc == pytest.approx(mean_of(frame, ["seed", "fold"], average_precision_score, "malignant"))
    sizes = pd.read_csv(FOLDS / "lung-cohort.csv", index_col="id")["extent_mm"]
    middle = frame[frame["id"].map(sizes).between(8, 15, inclusive="left")]
    group = found.subgroups["size"]["8 to under 15 mm"]
    assert group.auc == pytest.approx(mean_of(middle, "seed", roc_auc_score, "malignant"))
    assert found.subgroups["size"]["under 6 mm"].too_small
    assert found.page is None


@pytest.mark.parametrize(("entry", "checked_value"), [("area", 0.751), ("radiomics", 0.731)])
def test_a_patient_with_a_diagnosis_is_scored_by_their_highest_prediction(entry, checked_value):
    found = harness.make_report(f"lung/{entry}", COMMITTED).diagnoses
    assert (round(found.auc, 3), found.patients, found.positives) == (checked_value, 75, 55)
    codes = pd.read_csv(FOLDS / "lung-diagnosis.csv", index_col="patient")["diagnosis"].loc[lambda code: code > 0]
    highest = predictions(f"lung/{entry}").groupby("patient")["malignant"].max()[codes.index].to_numpy()
    cancer = codes.to_numpy() > 1
    assert found.auc == pytest.approx(roc_auc_score(cancer, highest))

    def auc(labels, values, axis):
        positives = labels.sum(axis)
        wins = (stats.rankdata(values, axis=axis) * labels).sum(axis) - positives * (positives + 1) / 2
        return wins / (positives * (75 - positives))

    expected = stats.bootstrap((cancer, highest), auc, paired=True, method="percentile", rng=0).confidence_interval
    # Two sets of resamples differ by about 0.005 at each end.
    assert found.interval == pytest.approx(expected, abs=0.02)


def test_the_leaderboard_shows_diagnoses_beside_the_score(make_result, noisy, tmp_path, monkeypatch):
    monkeypatch.setattr("harness.report.pages.figures.FigureSpec.svg", lambda _: "")
    result = make_result("lung", "area", noisy(1))
    (row,) = write_leaderboard({result.file_name: result}, tmp_path, {}).rows
    shown = "{:.3f} ({:.3f} to {:.3f}), 75 patients".format(row.diagnoses.auc, *row.diagnoses.interval)
    assert [(tmp_path / page).read_text().count(shown) for page in ("README.md", "lung.md")] == [2, 1]
    assert json.loads((tmp_path / "leaderboard.json").read_text())["rows"][0]["diagnoses"]["auc"] == row.diagnoses.auc


def test_a_row_without_validation_predictions_gets_the_rest_and_is_told_why(command, make_result, noisy, tmp_path):
    write_result(tmp_path / "mine", make_result("lung-thesis", "area", noisy(1)))
    harness.score("lung", predictions("lung/area")[["id", "malignant"]], bundle=tmp_path / "mine", name="elsewhere")
    for row, reason in (("lung-thesis/area", "have no validation part"), ("lung/elsewhere", "outside the harness")):
        answer = command("report", row, "--in", "mine")
        assert answer["operating_point"] is None
        assert reason in answer["notes"]["operating_point"]
        assert reason in Path(answer["page"]).read_text()
        assert all(answer[key] for key in ("auprc", "subgroups", "calibration", "diagnoses"))


def test_a_synthetic_row_is_labelled_and_never_takes_the_real_samples_subgroups(make_result, noisy, tmp_path):
    result = make_result("lung", "area", noisy(1), data="abc", synthetic=True, limits=Limits(epochs=1))
    write_result(tmp_path / "mine", result)
    found = harness.make_report("lung/area", tmp_path / "mine", out=tmp_path)
    assert not found.subgroups
    assert "not in this machine's cache" in found.notes["subgroups"]
    for path in (found.page, found.page.with_name("reliability.svg")):
        assert "Not comparable: synthetic data; shortened" in path.read_text()


def test_bad_input_is_refused_and_an_edited_page_is_kept(command):
    arguments = "report", "lung/prior", "--in", COMMITTED
    assert "such as 0.9" in command(*arguments, "--specificity", 90, code=2)["error"]
    assert "Did you mean 'lung/prior'" in command("report", "lung/prier", "--in", COMMITTED, code=2)["error"]
    command(*arguments)
    page = Path(command(*arguments, "--specificity", 0.95)["page"])
    assert "Sensitivity at 95% specificity" in page.read_text()
    page.write_text("Mine")
    assert "would be lost" in command(*arguments, code=2)["error"]
    assert page.read_text() == "Mine"


def test_names_stay_text_in_a_figure():
    name = "<b>&amp; $x$\x01"
    drawn = ElementTree.fromstring(forest_plot([Point(name, 0.7, (0.6, 0.8))], "AUC", ""))
    assert "<b>&amp; $x$ " in [element.text for element in drawn]
