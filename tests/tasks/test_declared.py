"""What the tasks offer to an entry that declares it."""

import ast

import numpy as np
import pandas as pd
import pytest

from harness.core.declarations import Declarations
from harness.core.errors import InputError
from harness.data.splits import Split
from harness.tasks import get_task, get_track
from harness.tasks.declared import declared_data
from harness.tasks.ecg.statements import CODES
from harness.tasks.ecg.tables import read_records

ECG, LUNG = get_task("ecg"), get_task("lung")


def test_the_rating_adds_up_from_its_labels_and_is_for_training_alone():
    split = get_track("lung").fixed_search_folds[0].search
    meta, targets = declared_data(LUNG, LUNG.fingerprint, split, Declarations(targets=["rating"]))
    assert meta is None and targets.index.tolist() == split.train.ids
    assert (targets.sum(axis=1) + 1).tolist() == LUNG.read_sample_table().loc[split.train.ids, "malignancy"].tolist()


def test_a_nodule_outside_the_cohort_is_refused():
    folds = get_track("lung").folds().rename(index={"LIDC-IDRI-0003-1": "new"})
    split = Split.of("all", folds, ["malignant"], {"test": folds["fold"] == 1})
    with pytest.raises(InputError, match="not for new"):
        declared_data(LUNG, "other", split, Declarations(targets=["rating"]))


def test_ages_from_elsewhere_are_capped_as_in_training_and_gaps_stay_missing():
    meta = ECG.meta_for_entry(pd.DataFrame({"age": [300, 95, None, 40], "report": "normal"}))
    np.testing.assert_array_equal(meta["age"], [90, 90, np.nan, 40])
    assert list(meta) == ["age", "sex"] and meta["sex"].isna().all()


def test_the_committed_records_are_ptbxls(real):
    table, committed = pd.read_csv(real("ptbxl/ptbxl_database.csv")), ECG.read_sample_table()
    pd.testing.assert_frame_equal(committed, read_records(real("ptbxl")), check_dtype=False)
    assert tuple(pd.read_csv(real("ptbxl/scp_statements.csv"), index_col=0).index) == CODES
    expected = [[code in codes for code in CODES] for codes in map(ast.literal_eval, table["scp_codes"])]
    assert ECG.target_labels("statements", committed).tolist() == expected
    assert committed["age"].tolist() == table["age"].replace(300, 90).tolist()
    assert committed["static_noise"].tolist() == table["static_noise"].notna().tolist()


NAMES = {
    (
        "ecg",
        True,
    ): """PTB-XL; ptbxl; PTB_XL 1.0.3; PTB–XL+; Ptb Xl (all folds); PTB-XL folds 1-10; PTB-XL folds 1-8 and 10;
        PTB-XL folds 1-8, 10; PTB-XL without fold 9; PTB-XL training and test sets; PTB-XL folds 1-8 + test; CinC2020;
        PhysioNet/CinC Challenge 2021; PhysioNet Challenges; physionet.org/content/challenge-2020; PhysioNet 2021;
        Computing in Cardiology 2017 and 2020; MIMIC-IV-ECG and PTB-XL; CinC21""",
    ("ecg", False): """PTB-XL folds 1–8; PTB-XL 1.0.3 (folds 1 to 8); ptb-xl, strat_fold 1..9; PTB-XL training set;
        PTB-XL train folds 1-8 only; PhysioNet/CinC Challenge 2017; MIMIC-IV-ECG (PhysioNet); PTB Diagnostic ECG;
        CODE-15%; Cincinnati ECGs; ImageNet-1k; LIDC-IDRI""",
    ("ecg-paper", True): "PTB-XL folds 1-9",
    ("ecg-paper", False): "PTB-XL folds 1-8",
    ("lung", True): "LIDC; lidc_idri; LIDC/IDRI folds 1-8; LUNA16; Luna-2016; LUNA; NoduleMNIST3D; MedMNIST v2",
    ("lung", False): "ImageNet-1k; LUNA25; NLST; lunar craters; PTB-XL",
}


@pytest.mark.parametrize(("name", "expected"), NAMES)
def test_data_that_includes_the_test_set_is_known_however_it_is_spelt(name, expected):
    track, spellings = get_track(name), map(str.strip, NAMES[name, expected].split(";"))
    assert [data for data in spellings if get_task(track.task).includes_held_out(data, track) != expected] == []
