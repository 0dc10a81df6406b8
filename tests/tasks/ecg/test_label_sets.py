import ast

import numpy as np
import pandas as pd
import pytest

import harness
from harness.core.errors import InputError
from harness.data.prepared import Prepared
from harness.experiments import data as track_data
from harness.tasks import get_task, get_track
from harness.tasks.preparation import prepare_synthetic

# Classes, records, and records in fold 10, in PTB-XL 1.0.3.
COUNTS = {
    "ecg-all": (71, 21799, 2198),
    "ecg-diagnostic": (44, 21388, 2158),
    "ecg-subdiagnostic": (23, 21388, 2158),
    "ecg": (5, 21388, 2158),
    "ecg-form": (19, 8978, 880),
    "ecg-rhythm": (12, 21030, 2098),
}
NEW = [name for name in COUNTS if name != "ecg"]


@pytest.mark.parametrize("name", COUNTS)
def test_a_label_set_has_the_benchmarks_counts(name):
    track = get_track(name)
    folds = track.folds()
    assert (len(track.classes), len(folds), (folds["fold"] == 10).sum()) == COUNTS[name]
    assert track.ranked
    assert folds.groupby("fold")[list(track.classes)].sum().loc[[9, 10]].to_numpy().min() >= 1


def test_the_labels_are_those_of_the_real_tables(real):
    statements = pd.read_csv(real("ptbxl") / "scp_statements.csv", index_col=0)
    codes = pd.read_csv(real("ptbxl") / "ptbxl_database.csv", index_col="ecg_id")["scp_codes"].map(ast.literal_eval)
    codes, names = codes.map(list).explode().rename(index=str), statements.index.to_series()
    classes = {"ecg-all": names, "ecg-subdiagnostic": statements["diagnostic_subclass"]}
    classes |= {f"ecg-{flag}": names[statements[flag] == 1] for flag in ("diagnostic", "form", "rhythm")}
    for name, class_of in classes.items():
        labels = get_track(name).folds()[list(get_track(name).classes)]
        rows, columns = labels.to_numpy().nonzero()
        found = set(zip(labels.index[rows], labels.columns[columns], strict=True))
        assert found == set(codes.map(class_of).dropna().items())


def test_every_class_has_a_score_on_synthetic_data():
    for name in NEW:
        [fold] = harness.load(name, synthetic=True)
        assert fold.validation.y.any(axis=0).all()
        assert not fold.validation.y.all(axis=0).any()


def test_the_data_of_an_earlier_release_serves_the_tracks_that_it_holds(monkeypatch):
    task, superclasses = get_task("ecg"), get_track("ecg")
    earlier, whole = Prepared("ecg", "434f0d902dddc235ae4f1072e0ad5435"), Prepared("ecg", task.fingerprint)
    vars(earlier)["ids"], vars(whole)["ids"] = superclasses.folds().index, get_track("ecg-all").folds().index
    for prepared in (whole, earlier):
        monkeypatch.setattr(track_data, "find_prepared", lambda *_, prepared=prepared: prepared)
        opened = track_data.open_track(superclasses, False, None, may_read=False)
        assert opened == track_data.TrackData(earlier.fingerprint, superclasses.fixed_search_folds)
    with pytest.raises(InputError, match=r"earlier release.*harness data prepare ecg"):
        track_data.open_track(get_track("ecg-form"), False, None, may_read=False)


def test_the_whole_data_set_stands_in_for_a_part(monkeypatch):
    task = get_task("ecg")
    whole, _ = prepare_synthetic(task)
    [part] = task.part_fingerprints
    monkeypatch.setattr(task, "fingerprint", whole.fingerprint)
    assert np.array_equal(task.prepared(part).arrays()["signals"], whole.arrays()["signals"])
    assert not task.prepared("0" * 32).exists
