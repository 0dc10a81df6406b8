"""From a user's folder to a track."""

import logging
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest

import harness
from harness.core.errors import InputError
from harness.tasks import find_track
from harness.tasks.own.folds import draw


def test_each_record_is_tested_once_with_its_own_signal_labels_and_age(ward, labels):
    folder = ward(labels.assign(age=["", "91", *[""] * 18]))
    folds, truth = harness.load(folder), labels.set_index("id")
    assert len(folds) == 5 and sorted(name for fold in folds for name in fold.test.ids) == list(truth.index)
    for fold in folds:
        patients = [set(truth["patient"][part.ids]) for part in (fold.train, fold.validation, fold.test)]
        assert sum(map(len, patients)) == 10
        assert np.array_equal(fold.train.y, truth.loc[fold.train.ids, ["TALL", "LATE"]])
        for name, signal in zip(fold.test.ids, fold.test.x, strict=True):
            waves = np.sin(np.arange(1000)[:, None] / 100 * (5 + int(name) / 9) + np.arange(12)) * (2 - int(name) % 2)
            assert np.abs(signal - waves)[20:].max() < 0.01
    meta = pd.concat(fold.test.meta for fold in folds)
    assert meta.loc[["0002", "0003"], ["age", "sex"]].to_numpy().tolist() == [[90, "female"], [33, "male"]]


def test_folds_are_as_even_as_patients_allow_and_ignore_the_order_of_rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame((rng.random((1000, 4)) < [0.5, 0.1, 0.02, 0.008]) * 1, columns=list("abcd"))
    table["patient"] = rng.integers(600, size=1000).astype(str)
    folds = draw(table, "abcd", 5, {})
    assert folds == draw(table[::-1], "abcd", 5, {})
    counts = table.assign(size=1).groupby(table["patient"].map(folds))[[*"abcd", "size"]].sum()
    assert (counts.max() - counts.min() <= [5, 2, 1, 1, 5]).all() and counts["d"].min() > 0


def test_no_sample_moves_when_rows_come_and_go_or_labels_are_corrected(ward, labels, caplog):
    first = find_track(folder := ward())
    assert find_track(ward(labels[::-1])) is first
    more = pd.DataFrame({"id": ["0021", "0022"], "patient": ["P3", "P10"], "TALL": [0, 1], "LATE": 1})
    labels.loc[0, "LATE"] = 1
    with caplog.at_level(logging.INFO, "harness"):
        second = find_track(ward(pd.concat([labels.drop(5), more])))
    assert "Reading 2 of the records" in caplog.text and "no other sample moved: 0021, 0022" in caplog.text
    before, after = first.folds()["fold"], second.folds()["fold"]
    assert after[:19].equals(before.drop("0006")) and after["0021"] == before["0007"]
    third = find_track(ward(labels))
    assert third.folds()["fold"].equals(before) and len({first.version, second.version, third.version}) == 3

    wfdb_file = folder / "records/0002.dat"
    wfdb_file.write_bytes(wfdb_file.read_bytes()[:100])
    with pytest.raises(InputError, match=r"cannot be read.*0002"):
        find_track(folder)
    with pytest.raises(InputError, match="has 5 folds, not 3"):
        find_track(ward(folds=3))
    other = before.index[before != before["0001"]][0]
    with pytest.raises(InputError, match=r"now has patients in two folds.*P0 \(0001 in"):
        find_track(ward(labels.assign(patient=labels["patient"].mask(labels["id"] == other, "P0"))))


def test_a_file_s_own_folds_are_used(ward, labels):
    folder = ward(labels.assign(fold=[0, 0, 1, 1, 2, 2, 10, 10, 1, 1] * 2))
    folds = harness.load(folder)
    assert [fold.name for fold in folds] == ["fold-0", "fold-1", "fold-2", "fold-10"]
    assert list(folds[3].validation.ids) == list(folds[0].test.ids) == ["0001", "0002", "0011", "0012"]
    assert not (folder / "harness-folds.csv").exists()
    [fold] = harness.load(ward(labels.assign(split=["Test", "test", *["train"] * 8] * 2)))
    assert list(fold.test.ids) == ["0001", "0002", "0011", "0012"] and len(fold.validation) in (2, 4)
    assert find_track(ward(labels.assign(fold="test"))).test_only


def workbook(path, rows):
    def cell(value):
        is_text = isinstance(value, str)
        return f'<c t="inlineStr"><is><t>{value}</t></is></c>' if is_text else f"<c><v>{value}</v></c>"

    links = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    relation = '<Relationships><Relationship Id="r1" Type="{}" Target="{}"/></Relationships>'
    lines = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("_rels/.rels", relation.format(f"{links}/officeDocument", "xl/workbook.xml"))
        book.writestr("xl/_rels/workbook.xml.rels", relation.format(f"{links}/worksheet", "worksheets/sheet1.xml"))
        sheets = '<sheets><sheet name="Labels" sheetId="1" r:id="r1"/></sheets>'
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{links}">{sheets}</workbook>')
        book.writestr("xl/worksheets/sheet1.xml", f"<worksheet><sheetData>{lines}</sheetData></worksheet>")


def test_labels_as_spreadsheets_save_them_make_the_same_track(ward, labels):
    expected, numbered = find_track(folder := ward()), labels.astype({"id": int})
    for text in (
        "\ufeffsep=;\r\n" + numbered.astype({"TALL": float}).to_csv(sep=";", decimal=",", lineterminator="\r\n"),
        "Ward 3, 2026\n\n" + labels.astype({"LATE": bool}).rename(columns={"patient": "Patient ID"}).to_csv(sep="\t"),
        labels.assign(id="records\\" + labels["id"] + ".hea").rename(columns=str.title).to_csv() + ",,,,\n",
    ):
        (folder / "labels.csv").write_text(text)
        assert find_track(folder / "dataset.yaml") is expected
    workbook(folder / "labels.xlsx", [["Ward 3"], list(labels), *numbered.to_numpy().tolist()])
    assert find_track(ward(labels="labels.xlsx")) is expected
    (folder / "labels.xlsx").write_text("id,TALL,LATE")
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        find_track(folder)


def test_each_fault_is_told_before_training_and_keeps_no_folds(ward, labels, write, tmp_path):
    matrix = write("m.yaml", "{tracks: ./ward, entries: prior}")
    for change, keys, words in [
        (lambda table: table.replace({"0003": "0099"}), {}, r"missing from \S*ward: 0099\."),
        (lambda table: table.replace({"0003": "4"}), {}, r"repeated ids: 0004 \(line 4 and line 5\)"),
        (lambda table: table.assign(fold=[1, 2, 3, 3] * 5), {}, r"two folds.*P0 \(0001 in 1, 0002 in 2\)"),
        (lambda table: table.assign(LATE=0), {}, "Class LATE has no positives"),
        (lambda table: table.assign(LATE=[1] * 4 + [0] * 16), {}, "LATE has positives from 2 of the patients"),
        (lambda table: table.assign(fold=np.arange(20) // 8), {}, "LATE has no positives in fold 0"),
        (lambda table: table.assign(fold=np.arange(20) // 10), {}, "has only the folds 0, 1"),
        (lambda table: table.assign(TALL=["", "2"] + [1] * 18), {}, "TALL has an empty cell on line 2, '2' on line 3"),
        (lambda table: table.replace({"P1": ""}), {}, "patient has an empty cell on line 4"),
        (lambda table: table.assign(sex=1), {}, "Give female or male"),
        (lambda table: table.drop(columns="LATE"), {}, "It lacks LATE, and has id, patient, tall"),
        (lambda table: table, {"folds": 6}, "LATE has no positives in fold"),
        (lambda table: table, {"name": "ECG"}, "name: 'ECG' is taken"),
        (lambda table: table, {"name": "README"}, "name: 'README' is taken"),
        (lambda table: table, {"task": "eeg"}, "task: give lung or ecg"),
        (lambda table: table, {"task": "lung"}, "holds no lung records. It holds WFDB records"),
        (lambda table: table, {"labels": "absent.csv"}, "labels: there is no file"),
        (lambda table: table, {"classes": "[TALL, tall]"}, "tall is listed twice"),
    ]:
        folder = ward(change(labels), **keys)
        with pytest.raises(InputError, match=words):
            harness.run(matrix, out=tmp_path / "run")
        assert not (folder / "harness-folds.csv").exists() and not (tmp_path / "run").exists()


def test_a_corrupt_header_matters_only_if_it_has_a_row_and_namesakes_go_by_path(ward, labels):
    folder = ward()
    (folder / "records/0003.hea").write_text("0003 12 500 500000/mV 16")
    with pytest.raises(InputError, match=r"cannot be read.*0003.hea: its header is not valid WFDB"):
        find_track(folder)
    assert "0003" not in find_track(ward(labels.drop(2))).folds().index
    (folder / "more").mkdir()
    for path in folder.glob("records/0004.*"):
        shutil.copy(path, folder / "more")
    with pytest.raises(InputError, match=r"fit several records: 0004 \(more/0004 or records/0004\)"):
        find_track(folder)


def test_a_matrix_that_cannot_run_on_it_is_told(ward, labels, write, entry, command):
    ward()
    ward(labels[2:], "other")
    entry("more", "", "ecg", "targets: [statements]")
    for matrix, words in [
        ("{tracks: [./ward, ./other], entries: prior}", "two data sets are named ward"),
        ("{tracks: ./ward, entries: prior, synthetic: true}", "no synthetic form"),
        ("{tracks: ./ward, entries: area}", "area is for lung, not for ward"),
        ("{tracks: ./ward, entries: more}", "more also trains on the benchmark's statements"),
        ("{tracks: ./wart, entries: prior}", "There is no folder"),
        ("{tracks: ./entries, entries: prior}", "has no dataset.yaml"),
    ]:
        assert words in command("plan", write("m.yaml", matrix), code=2)["error"]


def test_a_public_run_reads_nothing(ward, monkeypatch):
    monkeypatch.setenv("HARNESS_PUBLIC", "1")
    with pytest.raises(InputError, match="HARNESS_PUBLIC"):
        find_track(ward())
