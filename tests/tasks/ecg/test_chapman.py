import re
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat
from scipy.signal import resample
from sklearn.metrics import roc_auc_score

import harness
from harness.tasks import get_task, get_track
from harness.tasks.preparation import prepare, prepare_synthetic

TASK, TRACK = get_task("ecg-chapman"), get_track("ecg-chapman")


def test_the_folds_have_the_counts_of_the_published_headers():
    folds = TRACK.folds()
    counts = [460, 177, 174, 142, 46, 35, 33, 23, 21, 19]
    assert TRACK.classes == ("SBRAD", "AFIB", "SR", "STACH", "AFLT", "CRBBB", "1AVB", "PAC", "IVCD", "CLBBB")
    assert folds[list(TRACK.classes)].sum().tolist() == counts
    assert len(TRACK.scored_samples["all"].ids) == 999 and "JS01052" not in folds.index
    pd.testing.assert_frame_equal(folds, TRACK.draw_folds(TASK.read_sample_table()))


def test_the_real_records_give_the_fingerprint_and_the_committed_table(real, empty_cache):
    prepared, table = prepare(TASK, real("chapman")), TASK.read_sample_table()
    assert prepared.fingerprint == TASK.fingerprint
    headers = {path.stem: path for path in real("chapman").glob("WFDBRecords/01/*/*.hea")}
    for name, row in table.iterrows():
        said = dict(re.findall(r"#(\w+): (.*)", headers[name].read_text()))
        assert (int(said["Age"]), said["Sex"].lower(), said["Dx"].replace(",", " ")) == (row.age, row.sex, row.codes)
    expected = resample(loadmat(headers["JS00001"].with_suffix(".mat"))["val"].T / 1000, 1000)
    assert np.abs(prepared.arrays()["signals"][0] - expected).mean() < 0.01


def test_a_folder_that_lacks_or_damages_records_is_told_and_a_part_can_be_packed(command, tmp_path, monkeypatch):
    source = shutil.copytree(prepare_synthetic(TASK)[1].with_name("chapman"), tmp_path / "data/chapman")
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    first, *others = sorted(source.rglob("*.dat"))
    first.write_bytes(bytes(first.stat().st_size))
    error = command("data", "prepare", "ecg-chapman", "--data", "data", code=2)["error"]
    assert f"{first.stem}.hea or .mat: lead I" in error and "`harness data fetch ecg-chapman`" in error
    first.with_suffix(".hea").unlink()
    found = command("data", "prepare", "ecg-chapman", "--data", "data", "--partial")
    assert (found["samples"], found["comparable"]) == (len(others), False)
    command("data", "pack", "ecg-chapman", "--to", "packs")
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "elsewhere"))
    assert command("data", "unpack", "packs")["fingerprint"] == found["fingerprint"]
    [fold] = harness.load("ecg-chapman")
    assert (len(fold.train), fold.test.x.shape) == (0, (len(others), 1000, 12))
    assert list(fold.test.meta) == ["patient", "age", "sex"]


@pytest.mark.parametrize("classes", [list(TRACK.classes), ["SR", "AFIB"], ["PAC"]])
def test_a_file_is_scored_on_the_classes_that_it_has(classes, command, noisy, tmp_path):
    labels = TRACK.folds()[classes]
    frame = noisy(1)(labels).assign(NORM=0.5)
    frame.to_csv(tmp_path / "mine.csv")
    answer = command("score", "ecg-chapman", "mine.csv")
    assert answer["metrics"]["auc"] == pytest.approx(roc_auc_score(labels, frame[classes]))
    assert set(answer["classes"]) == set(classes) and bool(answer["notes"]) == (len(classes) < 10)
    assert "AUC" in str(harness.score("ecg-chapman", frame))
    command("score", "ecg-chapman", "mine.csv", "--bundle", "b", "--name", "mine", code=2 if answer["notes"] else 0)


def test_a_matrix_cannot_train_on_it(command, write):
    error = command("plan", write("m.yaml", "tracks: ecg-chapman\nentries: prior"), code=2)["error"]
    assert "harness evaluate" in error


@pytest.mark.parametrize(
    ("name", "includes"),
    [("Chapman-Shaoxing", True), ("CinC 2021", True), ("PhysioNet Challenge 2020", False), ("PTB-XL", False)],
)
def test_pretraining_data_that_holds_these_records_is_recognised(name, includes):
    assert TASK.includes_held_out(name, TRACK) == includes
