import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from harness.core.errors import InputError
from harness.scoring.predictions_file import read_predictions, scores_of
from harness.tasks import get_track

LUNG, ECG = get_track("lung"), get_track("ecg")


def score_file(track, path):
    return scores_of(track, read_predictions(track, path))


def noisy(track):
    labels = track.folds()[list(track.classes)]
    return (labels * 0.2 + np.random.default_rng(0).random(labels.shape) * 0.8).round(4)


def test_lung_is_scored_by_fold(command, tmp_path):
    predictions, folds = noisy(LUNG), LUNG.folds()
    predictions.sample(frac=1, random_state=0).to_csv(tmp_path / "mine.csv")
    by_fold = [roc_auc_score(fold["malignant"], predictions.loc[fold.index]) for _, fold in folds.groupby("fold")]
    assert command("score", "lung", "mine.csv")["metrics"]["auc"] == pytest.approx(np.mean(by_fold))


@pytest.mark.parametrize(("name", "fold"), [("ecg", 10), ("ecg-paper", 9)])
def test_ecg_is_scored_on_its_tracks_fold(tmp_path, name, fold):
    track = get_track(name)
    labels = track.folds().query(f"fold == {fold}")[list(get_track("ecg").classes)]
    predictions = noisy(track).loc[labels.index]
    predictions.iloc[:, ::-1].to_csv(tmp_path / "mine.csv", index_label="ecg_id")
    assert score_file(track, tmp_path / "mine.csv")["metrics"]["auc"] == pytest.approx(
        roc_auc_score(labels, predictions)
    )


@pytest.mark.parametrize("name", ["all", "diagnostic", "subdiagnostic", "form", "rhythm"])
def test_each_label_set_takes_its_columns_in_any_order_and_as_r_names_them(tmp_path, name):
    track = get_track(f"ecg-{name}")
    labels = track.folds().query("fold == 10")[list(track.classes)]
    predictions = (labels * 0.2 + np.random.default_rng(0).random(labels.shape) * 0.8).round(3)
    # The last record of PTB-XL has no label on some of the tracks.
    saved = predictions.reindex(predictions.index.union(["21837"]), fill_value=0).sample(frac=1, axis=1, random_state=0)
    saved.rename(columns={"LAO/LAE": "LAO.LAE", "1AVB": "X1AVB"}).to_csv(tmp_path / "mine.csv", index_label="id")
    found = score_file(track, tmp_path / "mine.csv")["metrics"]["auc"]
    assert found == pytest.approx(roc_auc_score(labels, predictions))


@pytest.mark.parametrize(
    "save",
    [
        lambda table: table.to_csv(sep=";", decimal=",", lineterminator="\r\n"),
        lambda table: "\ufeff" + table.to_csv(sep="\t"),
        lambda table: table.reset_index().to_csv(),
        lambda table: table.rename(index=str.lower).to_csv(),
        lambda table: table.to_csv(float_format="{:.2%}".format),
        lambda table: "My model\n\n" + table.to_csv().replace("id,malignant", "ID, Malignant") + ",\n\n",
    ],
)
def test_files_as_people_save_them(write, save):
    table = noisy(LUNG)
    assert score_file(LUNG, write("saved.csv", save(table))) == score_file(LUNG, write("clean.csv", table.to_csv()))


@pytest.mark.parametrize(
    ("last_line", "words"),
    [
        ("", "no row for some ids (LIDC-IDRI-0003-1)"),
        ("LIDC-IDRI-0003-9,0.5", "unknown ids (LIDC-IDRI-0003-9)"),
        ("LIDC-IDRI-0003-2,0.5", "LIDC-IDRI-0003-2 is repeated"),
        ("LIDC-IDRI-0003-1,1.5", "line 1007: '1.5' is not a probability"),
        ("LIDC-IDRI-0003-1,nan", "'nan' is not a probability"),
        ("LIDC-IDRI-0003-1,0,5", "the header has 2 cells, but this has 3"),
    ],
)
def test_mistakes_are_named(write, last_line, words):
    with pytest.raises(InputError) as caught:
        score_file(LUNG, write("bad.csv", noisy(LUNG)[1:].to_csv() + last_line))
    assert words in str(caught.value)


def test_a_label_column_left_in_is_not_taken_for_the_predictions(write):
    with pytest.raises(InputError, match=r"has the labels in malignant.* not in mine"):
        score_file(LUNG, write("both.csv", LUNG.folds().assign(mine=0.3).to_csv()))


@pytest.fixture(scope="module")
def fold_10():
    """Predictions, and scikit-learn's AUC for them."""
    labels = ECG.folds().query("fold == 10")[list(get_track("ecg").classes)]
    predictions = noisy(ECG).loc[labels.index].rename(index=int)
    return predictions, pytest.approx(roc_auc_score(labels, predictions))


@pytest.mark.parametrize(
    "spelling",
    [
        *("{:05d}", "{:.4f}", "{:.3f}", "{},0", "{}e0", "{:.6E}", "{:,}"),
        *("{:05d}_lr", "records500/00000/{:05d}_hr", r"C:\ptbxl\{:05d}_lr.hea", "HR{:05d}.mat"),
    ],
)
def test_record_numbers_in_any_spelling(write, fold_10, spelling):
    predictions, auc = fold_10
    path = write("mine.csv", predictions.rename(index=spelling.format).to_csv(index_label="ECG ID"))
    assert score_file(ECG, path)["metrics"]["auc"] == auc


@pytest.mark.parametrize("delimiter", [",", " "])
def test_a_file_from_numpy(tmp_path, fold_10, delimiter):
    table = fold_10[0].reset_index()
    np.savetxt(tmp_path / "mine.csv", table, delimiter=delimiter, header=delimiter.join(table.columns))
    assert score_file(ECG, tmp_path / "mine.csv")["metrics"]["auc"] == fold_10[1]


@pytest.mark.parametrize(
    ("name", "words"),
    [("00009", "id 9 is repeated"), *((name, f"unknown ids ({name})") for name in ("9.5", "-9", "0", "21838", "JS9"))],
)
def test_what_is_no_further_record_is_refused(write, fold_10, name, words):
    with pytest.raises(InputError) as caught:
        score_file(ECG, write("bad.csv", f"{fold_10[0].to_csv()}{name},0,0,0,0,0"))
    assert words in str(caught.value)


def test_records_without_a_label_are_ignored(write, fold_10):
    assert "17" not in ECG.folds().index
    assert score_file(ECG, write("all.csv", f"{fold_10[0].to_csv()}17,0,0,0,0,0"))["metrics"]["auc"] == fold_10[1]


def test_decisions_in_place_of_probabilities_are_pointed_out(command, write, fold_10):
    predictions = fold_10[0]
    assert score_file(ECG, write("soft.csv", predictions.to_csv()))["notes"] == []
    (note,) = score_file(ECG, write("mixed.csv", predictions.round({"MI": 0}).to_csv()))["notes"]
    assert note.startswith("The predictions of MI are all 0 or 1.")
    answer = command("score", "ecg", write("hard.csv", predictions.round().to_csv()))
    assert "The predictions are all 0 or 1." in answer["notes"][0]
    assert answer["notes"][0] in answer["stderr"]


def test_only_the_wanted_cells_have_to_be_utf8(tmp_path, fold_10):
    table = fold_10[0].assign(comment="café")
    table.to_csv(tmp_path / "excel.csv", encoding="cp1252")
    assert score_file(ECG, tmp_path / "excel.csv")["metrics"]["auc"] == fold_10[1]
    table.to_csv(tmp_path / "wide.csv", encoding="utf-16")
    with pytest.raises(InputError, match="Save it as CSV UTF-8"):
        score_file(ECG, tmp_path / "wide.csv")
